"""Martinsen and others (2022), chapter IV: other starting distributions. Then shifts that the paper did not try."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import wasserstein_distance

from gridbench.attack_injector.probe import Probe, ProbeOutcome
from gridbench.core.arrays import Floats
from gridbench.core.progress import track
from gridbench.models import files
from gridbench.models.data.examples import Examples, held_out_scores
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.models.detectors.detector import Detector
from gridbench.models.training.nets import train_net
from gridbench.recipes import paper
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.sim.plants.ninebus.dynamics import PROFILES, START_SPREAD_RAD
from gridbench.sim.plants.ninebus.network import REST
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs
from gridbench.studies.study import StudySetup

WIDTHS = (2, 4, 6, 8, 10, 12)
TABLE_4_1 = {
    1: (0.2202, 0.0173, 0.0679, 0.1684, 0.1001, 0.1815),
    2: (0.2643, 0.0674, 0.1489, 0.2385, 0.1142, 0.0916),
    3: (0.1797, 0.2604, 0.1471, 0.1327, 0.2291, 0.0368),
    4: (0.0381, 0.0000, 0.0227, 0.0137, 0.1421, 0.0322),
    5: (0.2226, 0.0003, 0.1946, 0.1070, 0.0009, 0.0227),
}
TABLE_4_2 = {
    1: (0.04145, 0, 0, 0, 0, 0),
    2: (0.0982, 0, 0, 0, 0, 0),
    3: (0.0364, 0.10665, 0, 0, 0, 0),
    4: (0, 0, 0.00065, 0, 0, 0),
    5: (0.04835, 0, 0.0432, 0.01225, 0, 0),
}
# Multiples of what the detectors were trained on.
SHIFTS = {
    "start": (1, 2, 4, 8),
    "inertia": (0.5, 0.8, 0.9, 1, 1.1, 1.25, 2),
    "damping": (0, 0.5, 1, 2, 4),
    "loading": (0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3),
    "severity": (0.25, 0.5, 0.75, 1, 1.5, 2, 4),
}
BROKEN, PERFECT = 0.05, 5e-4


def starts(rng: np.random.Generator, count: int) -> dict[str, Floats]:
    """Four distributions with one mean and deviation, clipped to the same range."""
    shape, edge = (count, 3), START_SPREAD_RAD
    right, left = rng.lognormal(math.log(edge) - math.log(4 / 3) / 2, math.sqrt(math.log(4 / 3)), (2, *shape)) - edge
    drawn = {"uniform": rng.uniform(-edge, edge, shape), "normal": rng.normal(0, math.sqrt(1 / 1200), shape)}
    return {
        name: angles.clip(-edge, edge)
        for name, angles in (drawn | {"log-normal, right": right, "log-normal, left": -left}).items()
    }


def run(setup: StudySetup) -> Findings:
    rng = np.random.default_rng(setup.seed)
    count = setup.pick(20_000, 1500)
    findings = Findings(
        "Distribution shift",
        f"The experiments of Martinsen and others (2022), on {count:,} synthetic windows for each distribution, with "
        "Levenberg-Marquardt from one seed. Then shifts of the plant itself, which the paper did not try.",
    )
    train = paper.paper_data(rng, count, 0.25).examples
    initial = starts(rng, count)
    tests = {name: paper.paper_data(rng, count, 0.25, angles) for name, angles in initial.items()}
    sizes = [(depth, width) for depth in setup.pick([*TABLE_4_1], [1, 4]) for width in setup.pick(WIDTHS, (2, 8))]
    nets = {
        (depth, width): train_net(
            paper.CARD, train, paper.FFN.model_copy(update={"hidden": (width,) * depth}), setup.seed
        )
        for depth, width in track(sizes, "Depths and widths")
    }
    outcomes = {size: {name: _clean(net, test.examples) for name, test in tests.items()} for size, net in nets.items()}
    _starts(findings, outcomes[4, 8])
    _grids(findings, outcomes)
    _angles(findings, initial, {name: test.angles_rad for name, test in tests.items()})
    _harder_shifts(findings, nets[4, 8], rng, setup)
    return findings


def _clean(detector: Detector, examples: Examples) -> ProbeOutcome:
    return Probe(detector, examples).under("normal", 0)


def _starts(findings: Findings, outcomes: dict[str, ProbeOutcome]) -> None:
    papers_rmse = dict(zip(outcomes, (0.0372, 0.119, 0.117, 0.131), strict=True))
    rows = [[name, percent(o.misclassification), "0%", o.rmse, papers_rmse[name]] for name, o in outcomes.items()]
    findings.table(
        "Four layers of 8, trained on uniform starts",
        ["Start", "Wrong", "The paper", "RMSE", "The paper"],
        rows,
        "Any constant answer is 75% wrong.",
    )
    findings.data["starts"] = {
        name: {"misclassification": o.misclassification, "rmse": o.rmse} for name, o in outcomes.items()
    }
    worst = max(outcome.misclassification for outcome in outcomes.values())
    findings.claim(
        "Misclassification stays at 0 under the other starts", "0%", f"at most {percent(worst)}", worst <= PERFECT
    )
    uniform, *others = (outcome.rmse for outcome in outcomes.values())
    findings.claim(
        "The RMSE grows under the other starts",
        "0.037 to about 0.12",
        f"{uniform:.2g} to {np.mean(others):.2g}",
        np.mean(others) > 1.5 * uniform,
    )
    by_class = [float(outcomes["uniform"].errors[outcomes["uniform"].labels == label].mean()) for label in range(4)]
    ours = "mean errors " + ", ".join(f"{error:.2g}" for error in by_class)
    findings.claim(
        "Errors are larger for faults 2 and 3 than for the rest",
        "in every histogram",
        ours,
        min(by_class[2:]) > max(by_class[:2]),
    )
    with findings.plot("Error histograms", 4, sharey=True) as axes:
        for one, (name, outcome) in zip(axes, outcomes.items(), strict=True):
            one.hist(outcome.after - outcome.labels, 40, log=True)
            one.set(title=name, xlabel="prediction minus label")


def _grids(findings: Findings, outcomes: dict[tuple[int, int], dict[str, ProbeOutcome]]) -> None:
    depths, widths = (sorted(set(sizes)) for sizes in zip(*outcomes, strict=True))
    for title, measure, theirs in (
        ("Table 4.1: RMSE", "rmse", TABLE_4_1),
        ("Table 4.2: misclassification", "misclassification", TABLE_4_2),
    ):
        ours = findings.data[f"grid_{measure}"] = {
            d: {w: getattr(outcomes[d, w]["uniform"], measure) for w in widths} for d in depths
        }
        rows = [
            [depth, *(f"{ours[depth][w]:.4f} ({theirs[depth][WIDTHS.index(w)]:.4f})" for w in widths)]
            for depth in depths
        ]
        findings.table(
            title, ["Layers", *(f"{width} units" for width in widths)], rows, "Ours, and the paper's in brackets."
        )
    wrong = {size: by_start["uniform"].misclassification for size, by_start in outcomes.items()}
    narrow, wide = (
        float(np.mean([share for (_, width), share in wrong.items() if (width <= 4) == side])) for side in (True, False)
    )
    ours_text = f"{percent(narrow)} wrong up to 4 units, {percent(wide)} above"
    findings.claim("Narrow nets fail, and wide ones do not", "3.3% and 0.3%", ours_text, narrow > PERFECT >= wide)
    worst = max(
        o.misclassification for (_, width), by_start in outcomes.items() if width == 8 for o in by_start.values()
    )
    findings.claim(
        "Shallower nets of 8 units also withstand the other starts",
        "at most 0.005%",
        f"at most {percent(worst)}",
        worst <= PERFECT,
    )


def _angles(findings: Findings, initial: dict[str, Floats], later: dict[str, Floats]) -> None:
    moments = {
        "at time 0": initial,
        "at the window's start": {name: a - REST.angle_rad for name, a in later.items()},
    }
    distances: dict[str, Any] = {moment: {} for moment in moments}
    with findings.plot("Rotor angles", 3, 2) as axes:
        for row, (moment, by_start) in enumerate(moments.items()):
            for name, angles in by_start.items():
                each = [
                    wasserstein_distance(angles[:, m], by_start["uniform"][:, m]) / by_start["uniform"][:, m].std()
                    for m in range(3)
                ]
                distances[moment][name] = np.mean(each)
                for machine in range(3):
                    one = axes[3 * row + machine]
                    one.hist(angles[:, machine], 40, histtype="step", label=name if one is axes[3] else None)
                    one.set(title=f"machine {machine + 1}, {moment}", xlabel="rad from equilibrium")
    findings.data["wasserstein"] = distances
    rows = [[name, *(by_start[name] for by_start in distances.values())] for name in list(initial)[1:]]
    findings.table(
        "Wasserstein distance from the uniform start",
        ["Start", *moments],
        rows,
        "In standard deviations, as a mean over the machines.",
    )
    first, last = (max(by_start.values()) for by_start in distances.values())
    findings.claim(
        "The dynamics make the starts look alike",
        "by eye",
        f"the distance falls from {first:.3f} to {last:.3f} deviations",
        last < first / 2,
    )


def _harder_shifts(findings: Findings, paper_net: Detector, rng: np.random.Generator, setup: StudySetup) -> None:
    live = {name: files.load(name) for name in ("ninebus-plain", "ninebus-hardened")}
    wrong: dict[str, dict[str, dict[float, float]]] = {
        kind: {name: {} for name in ("paper, 4 by 8", *live)} for kind in SHIFTS
    }
    cases = [
        (kind, factor)
        for kind, factors in SHIFTS.items()
        for factor in setup.pick(factors, sorted({factors[0], 1, factors[-1]}))
    ]
    for kind, factor in track(cases, "Shifts of the plant"):
        changes: Any = {"start": {"start_spread_rad": factor * START_SPREAD_RAD}, "severity": {}}.get(
            kind, {kind: factor}
        )
        severity = 0.05 * (factor if kind == "severity" else 1)
        data = paper.paper_data(rng, setup.pick(4000, 300), 0.25, None, replace(PROFILES["paper"], **changes), severity)
        wrong[kind]["paper, 4 by 8"][factor] = _clean(paper_net, data.examples).misclassification
        runs = ninebus_runs(
            rng, setup.pick(100, 10), setup.pick(40, 15), replace(PROFILES["bench"], **changes), severity
        )
        for name, detector in live.items():
            examples = of_simulated_runs(runs, detector.card).examples
            wrong[kind][name][factor] = held_out_scores(detector, examples)["misclassification"]
    findings.data["shifts"] = wrong
    note = "Each detector on its own task: isolated `paper` windows, or continuous `bench` runs. The dotted line is 5%."
    with findings.plot("Shifts that hurt", len(SHIFTS), note=note, sharey=True) as axes:
        for one, (kind, curves) in zip(axes, wrong.items(), strict=True):
            for name, curve in curves.items():
                one.plot(list(curve), list(curve.values()), "o-", label=name if one is axes[0] else None)
            one.axhline(BROKEN, color="grey", linestyle=":")
            one.set(xlabel=f"{kind}, times")
        axes[0].set_ylabel("misclassification")
    rows = [[kind, *map(_breaks_at, curves.values())] for kind, curves in wrong.items()]
    findings.table(
        "Where each detector breaks",
        ["Shift", *wrong["start"]],
        rows,
        "The nearest multiples tried at which more than 5% is wrong.",
    )


def _breaks_at(curve: dict[float, float]) -> str:
    broken = [factor for factor, share in curve.items() if share > BROKEN]
    edges = max((f for f in broken if f < 1), default=None), min((f for f in broken if f >= 1), default=None)
    return " and ".join(f"{edge:g}" for edge in edges if edge is not None) or "never"
