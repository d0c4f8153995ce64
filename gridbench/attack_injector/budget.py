"""Holds a proposal to its budget, after the wire's rounding."""

from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.streams import Channel, Group
from gridbench.core.zones import can_be_covered, whole_sensors
from gridbench.models.robustness.search import clipped

_SLACK = 1e-9  # so that a change of exactly the budget survives floating point


class BudgetedParties(NamedTuple):
    """What a budget of losses counts in some samples: the sensors that are in no zone, and then the zones."""

    sensors: Flags  # sensors by channels
    zones: Flags  # rows by zones by channels

    @classmethod
    def of(cls, sensors: Flags, zones: Flags | None, rows: int) -> "BudgetedParties":
        if zones is None:
            return cls(sensors, np.zeros((rows, 0, sensors.shape[1]), bool))
        return cls(sensors, whole_sensors(zones, sensors))

    def touched_by(self, channels: Flags) -> Flags:
        """Rows by parties."""
        alone = channels & ~self.zones.any(axis=1)
        return np.hstack([alone @ self.sensors.T, (self.zones & channels[:, None]).any(axis=2)])

    def highest(self, candidates: Flags, priority: Floats, count: int) -> Flags:
        """In each row, the candidates of at most `count` parties, given each party's priority."""
        is_touched = self.touched_by(candidates)
        rank = np.where(is_touched, -priority, np.inf).argsort(axis=1).argsort(axis=1)
        sensors, zones = np.hsplit(is_touched & (rank < count), [len(self.sensors)])
        kept = candidates & (sensors @ self.sensors | (self.zones & zones[..., None]).any(axis=1))
        # Zones that overlap are touched together, though fewer of them may hold all the candidates.
        for row in np.flatnonzero((kept != candidates).any(axis=1) & (self.zones.sum(axis=1) > 1).any(axis=1)):
            left = count - is_touched[row, : len(self.sensors)].sum()
            if left >= 0 and can_be_covered(candidates[row] & self.zones[row].any(axis=0), self.zones[row], left):
                kept[row] = candidates[row]
        return kept


def allowed_losses(attack: Attack, wanted: Flags, parties: BudgetedParties, rng: np.random.Generator) -> Flags:
    """Where more sensors are to lose values than the budget allows, chance picks among them."""
    if attack.budget is None or wanted.sum(axis=1).max() <= attack.budget:
        return wanted
    lots = rng.random((len(wanted), len(parties.sensors) + parties.zones.shape[1]))
    return parties.highest(wanted, lots, int(attack.budget))


def allowed_stamps(attack: Attack, before_ns: Ints, proposed_ns: Ints, targeted: Flags) -> Ints:
    """All of a sample's channels share its stamp, so only an attack on all may move it: by its budget, in seconds."""
    shift_ns = np.where(targeted.all(axis=1), proposed_ns - before_ns, 0)
    if attack.budget is not None:
        most_ns = round(min(attack.budget * SECOND_NS, NEVER_NS // 2))
        shift_ns = np.clip(shift_ns, -most_ns, most_ns)
    return before_ns + shift_ns


def allowed_values(
    attack: Attack, before: Floats, proposed: Floats, acted: Flags, unit: Floats, group: Group
) -> Floats:
    """The values that are sent. What was missing stays missing."""
    change = np.where(acted & np.isfinite(proposed) & ~np.isnan(before), proposed - before, 0.0)
    if attack.budget is not None:
        change = clipped(np.clip(change / unit, -1e100, 1e100), attack.budget, attack.norm) * unit
    sent = before.copy()
    for channel, columns in group.wires:
        start, wanted = before[:, columns], change[:, columns]
        value = channel.rounded(start + wanted)
        if attack.budget is not None:
            value = _not_beyond(channel, value, start, np.abs(wanted) * (1 + _SLACK))
        sent[:, columns] = np.where(wanted == 0, start, value)
    return sent


def replaced_values(before: Floats, proposed: Floats, acted: Flags, group: Group) -> Floats:
    """The values that are sent by an attack that has no budget, and writes a sensor's readings anew."""
    sent = before.copy()
    for channel, columns in group.wires:
        sent[:, columns] = np.where(acted[:, columns], channel.rounded(proposed[:, columns]), before[:, columns])
    return sent


def _not_beyond(channel: Channel, value: Floats, start: Floats, most: Floats) -> Floats:
    """Where rounding went past what was allowed, take the wire's next value back towards the start."""
    if channel.step:
        back = channel.rounded(value - np.sign(value - start) * channel.step)
    else:
        kind = np.float32 if channel.single else np.float64
        back = np.nextafter(value.astype(kind), start.astype(kind)).astype(np.float64)
    value = np.where(np.abs(value - start) > most, back, value)
    return np.where(np.abs(value - start) > most, start, value)
