"""Where a case's power flow passes its limits, or differs from the solution that its file stores."""

from typing import NamedTuple

import numpy as np

from gridbench.sim.plants.grid.cases.case import Case, buses_in_words
from gridbench.sim.plants.grid.cases.network import islands
from gridbench.sim.plants.grid.cases.power_flow import PowerFlow

AGREED_PU, AGREED_DEG = 1e-3, 0.1
MARGIN_PU = 1e-4  # of a limit on reactive power


class StoredDifferences(NamedTuple):
    """Our voltages less the stored ones, by bus. Both are empty if the file stores no solution."""

    size_pu: dict[int, float]
    angle_deg: dict[int, float]

    def in_words(self) -> list[str]:
        sentences = []
        for what, unit, agreed, differences in (
            ("voltages", "pu", AGREED_PU, self.size_pu),
            ("angles", "degrees", AGREED_DEG, self.angle_deg),
        ):
            if apart := [bus for bus, difference in differences.items() if abs(difference) > agreed]:
                worst = furthest(differences)
                sentences.append(
                    f"The power flow differs from the {what} stored in the file by up to "
                    f"{abs(differences[worst]):.3g} {unit}, at bus {worst}. It is over {agreed:g} {unit} off at "
                    f"{buses_in_words(apart)}."
                )
        return sentences


def furthest(differences: dict[int, float]) -> int:
    return max(differences, key=lambda bus: abs(differences[bus]))


def from_stored(case: Case, flow: PowerFlow) -> StoredDifferences:
    """Angles are counted from each island's slack."""
    island_of = islands(case).tolist()
    stored_pu = {row: bus.stored_pu for row, bus in enumerate(case.buses) if bus.stored_pu}
    turns = {row: flow.voltage_pu[row] / voltage_pu for row, voltage_pu in stored_pu.items()}
    slacks = [case.rows[generator.bus] for generator in case.generators if generator.is_slack]
    slack_turns = {island_of[row]: turns[row] for row in slacks if row in turns}
    differences = StoredDifferences({}, {})
    for row, voltage_pu in stored_pu.items():
        bus = case.buses[row].number
        differences.size_pu[bus] = float(abs(flow.voltage_pu[row]) - abs(voltage_pu))
        differences.angle_deg[bus] = float(np.angle(turns[row] / slack_turns.get(island_of[row], 1), deg=True))
    return differences


def limits_passed(case: Case, flow: PowerFlow) -> list[str]:
    beyond = []
    for generator, power_pu in zip(case.generators, flow.generated_pu, strict=True):
        least_pu, most_pu = generator.reactive_limits_pu
        if not least_pu - MARGIN_PU <= power_pu.imag <= most_pu + MARGIN_PU:
            beyond.append(generator.bus)
    return [f"Limits on reactive power, which the power flow passes at {buses_in_words(beyond)}."] if beyond else []


def remarks_for_a_run(case: Case, flow: PowerFlow) -> list[str]:
    """All that was lost of a case's files, or added to them."""
    remarks = case.remarks
    return [
        *from_stored(case, flow).in_words(),
        *(f"Assumed: {sentence}" for sentence in remarks.assumed),
        *(f"Simplified: {sentence}" for sentence in remarks.simplified),
        *(f"Ignored: {sentence}" for sentence in (*remarks.ignored, *limits_passed(case, flow))),
    ]
