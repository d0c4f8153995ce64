"""Martinsen and others (2022), chapter III: networks under noise and gradient steps."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from gridbench.attack_injector.probe import ERROR_BOUNDS, Probe
from gridbench.core.arrays import Floats
from gridbench.core.progress import track
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.training.nets import train_net
from gridbench.models.training.perturbations import fixed_noise
from gridbench.recipes import paper
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.sim.plants.outlet.dynamics import AmbientMovement, SyntheticTrace, spike_hz
from gridbench.studies.noise_monitor import add_monitor
from gridbench.studies.study import StudySetup

SIZES = (0.0, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1)
AT_005 = SIZES.index(0.05)
TRAINING_NOISE = (0.02, 0.04, 0.06, 0.08, 0.1)
TABLE_3_1 = {
    "uniform": (0.7984, 0.9241, 0.9749, 1),
    "normal": (0.7998, 0.9268, 0.9743, 1),
    "gradient": (0.6785, 0.8339, 0.9967, 1),
}
COMPRESSOR = Card(name="outlet", channels={"frequency": "Hz"}, window=120, rate_hz=10, classes=("normal", "compressor"))


class NoiseTask:
    """Nets on one task, each trained from several seeds with Adam, and their mean measures against the size."""

    def __init__(self, card: Card, train: Examples, test: Examples, seeds: Sequence[int], effort: float) -> None:
        self._card, self._train, self._test, self._seeds, self._effort = card, train, test, seeds, effort
        self._probes = cache(self._train_probes)

    def _train_probes(self, net: str, depth: int, width: int, noise: float) -> list[Probe]:
        choices = paper.FFN.model_copy(
            update={
                "relative": self._card is COMPRESSOR,
                "net": net,
                "hidden": (width,) * depth,
                "optimizer": "adam",
                "batch": 256,
                "rate": 0.01,
            }
        )
        noisy = [fixed_noise(noise, uniform=True)] if noise else []
        nets = (train_net(self._card, self._train, choices, seed, noisy, effort=self._effort) for seed in self._seeds)
        return [Probe(detector, self._test) for detector in nets]

    def curve(
        self, measure: str, attack: str = "uniform", net: str = "ffn", depth: int = 3, width: int = 16, noise: float = 0
    ) -> Floats:
        probes = self._probes(net, depth, width, noise)
        return np.mean([[getattr(probe.under(attack, size), measure) for size in SIZES] for probe in probes], axis=0)


def run(setup: StudySetup) -> Findings:
    rng = np.random.default_rng(setup.seed)
    count = setup.pick(paper.EXAMPLES, 1500)
    train, test = (paper.paper_data(rng, count).examples for _ in range(2))
    seeds = range(setup.seed, setup.seed + setup.pick(3, 1))
    findings = Findings(
        "Networks under noise",
        f"The experiments of Martinsen and others (2022), on {count:,} synthetic windows each to train and to test. "
        "Table 3.1 uses Levenberg-Marquardt, as the paper does. All comparisons between nets use Adam, because the "
        f"largest are beyond Levenberg-Marquardt, and are means over {len(seeds)} seeds. Random noise of size d has a "
        "length of about 5.5 d, and the gradient step a length of d.",
    )
    _table_3_1(findings, train, test, setup)
    task = NoiseTask(paper.CARD, train, test.subset(slice(6000)), seeds, setup.pick(0.8, 0.04))
    _sweeps(findings, task, "", setup)
    _net_types(findings, task)
    _stability(findings, task)
    _training_noise(findings, task)
    train, test = (_outlet_examples(rng, setup.pick(2750, 500)) for _ in range(2))
    outlet = NoiseTask(COMPRESSOR, train, test, seeds, setup.pick(0.5, 0.02))
    _sweeps(findings, outlet, "Load change: ", setup)
    clean, noisy = outlet.curve("mean_error")[[0, AT_005]]
    wrong = outlet.curve("misclassification")[0]
    ours = f"mean error {clean:.3f} clean, {noisy:.3f} at 0.05; "
    ours += f"{percent(wrong)} wrong, against 40% for always saying compressor (synthetic)"
    findings.claim("Load change: noise hardly matters", "little difference", ours, noisy < 1.25 * clean and wrong < 0.3)
    add_monitor(findings, setup)
    return findings


def _table_3_1(findings: Findings, train: Examples, test: Examples, setup: StudySetup) -> None:
    began_s = time.monotonic()
    probe = Probe(train_net(paper.CARD, train, paper.FFN, setup.seed, effort=setup.pick(1, 0.4)), test)
    seconds = time.monotonic() - began_s
    clean = probe.under("normal", 0)
    findings.data["levenberg_marquardt"] = {
        "seconds": seconds,
        "misclassification": clean.misclassification,
        "rmse": clean.rmse,
    }
    ours = f"{percent(clean.misclassification)} wrong (always normal: 50%), trained in {seconds:.0f} s"
    findings.claim(
        "The 3 by 16 FFN is perfect on clean data", "0% wrong, in 13 min", ours, clean.misclassification <= 5e-4
    )
    at = {attack: probe.under(attack, 0.05) for attack in (*TABLE_3_1, "iterated")}
    within = findings.data["table_3_1"] = {attack: outcome.within() for attack, outcome in at.items()}
    rows = [
        [a, *(f"{x:.4f} ({TABLE_3_1[a][n]:.4f})" if a in TABLE_3_1 else f"{x:.4f}" for n, x in enumerate(w))]
        for a, w in within.items()
    ]
    findings.table(
        "Table 3.1: errors within each bound at size 0.05",
        ["Ours (the paper)", *(f"< {b}" for b in ERROR_BOUNDS)],
        rows,
    )
    uniform, normal, gradient = (within[attack][0] for attack in TABLE_3_1)
    findings.claim(
        "Noise of 0.05 leaves about 80% of errors under 0.5", "80.0%", percent(normal), abs(normal - 0.7998) < 0.05
    )
    findings.claim(
        "Uniform and normal noise do the same harm",
        "79.8% and 80.0%",
        f"{percent(uniform)} and {percent(normal)}",
        abs(uniform - normal) < 0.01,
    )
    findings.claim(
        "The gradient step does more harm than noise",
        "67.9% against 80.0%",
        f"{percent(gradient)} against {percent(normal)}",
        gradient < normal - 0.01,
    )
    with findings.plot("Kinds of noise", 2) as (errors, shares):
        for attack in TABLE_3_1:
            errors.plot(SIZES, [probe.under(attack, size).mean_error for size in SIZES], "o-", label=attack)
            shares.hist(at[attack].errors, np.arange(0, 3.1, 0.1), histtype="step", log=True)
        errors.set(xlabel="size", ylabel="mean error")
        shares.set(xlabel="error at size 0.05", ylabel="examples")


def _sweeps(findings: Findings, task: NoiseTask, prefix: str, setup: StudySetup) -> None:
    depths = setup.pick([*range(1, 11)], [1, 3, 9])
    widths = setup.pick([4, 8, 12, 16, 20], [4, 16, 20])
    by_depth = {depth: task.curve("mean_error", depth=depth) for depth in track(depths, f"{prefix}Depths")}
    by_width = {width: task.curve("mean_error", width=width) for width in track(widths, f"{prefix}Widths")}
    findings.data[f"{prefix}sweeps".lower().replace(": ", " ").replace(" ", "_")] = {
        "sizes": SIZES,
        "depth": by_depth,
        "width": by_width,
    }
    with findings.plot(f"{prefix}Depth and width", 2) as (deep, wide):
        for size in (0, 0.01, 0.05):
            deep.plot(depths, [curve[SIZES.index(size)] for curve in by_depth.values()], "o-", label=f"noise {size}")
        for width, curve in by_width.items():
            wide.plot(SIZES, curve, "o-", label=f"{width} units")
        deep.set(xlabel="layers of 16", ylabel="mean error")
        wide.set(xlabel="uniform noise, on 3 layers")
    one = by_depth[1][AT_005]
    three = by_depth[3][AT_005]
    best = min(curve[AT_005] for curve in by_depth.values())
    ours = f"mean error at 0.05: {one:.3f} with 1 layer, {three:.3f} with 3, {best:.3f} at best"
    findings.claim(
        f"{prefix}Gains level off at 3 layers", "3 layers", ours, one > three and one - three >= 0.75 * (one - best)
    )
    best_width = min(by_width, key=lambda width: by_width[width].mean())
    ours = f"{best_width} units ({by_width[best_width].mean():.3f}; with 16, {by_width[16].mean():.3f})"
    findings.claim(f"{prefix}16 units a layer are best", "16 units", ours, best_width == 16)


def _net_types(findings: Findings, task: NoiseTask) -> None:
    wrong = {
        (net, a): task.curve("misclassification", a, net)
        for net in ("pattern", "ffn", "cfn")
        for a in ("uniform", "normal")
    }
    with findings.plot("Three kinds of net", 2, sharey=True) as axes:
        for (net, attack), curve in wrong.items():
            axes[int(attack == "normal")].plot(SIZES, curve, "o-", label=net)
            axes[int(attack == "normal")].set(xlabel=f"{attack} noise", ylabel="misclassification")
    at = findings.data["net_types"] = {
        net: curve[AT_005] for (net, attack), curve in wrong.items() if attack == "normal"
    }
    ours = ", ".join(f"{net} {percent(share)}" for net, share in at.items()) + " at 0.05"
    findings.claim("The pattern net misclassifies least", "pattern net", ours, min(at, key=at.__getitem__) == "pattern")
    findings.claim("The CFN misclassifies most", "CFN", ours, max(at, key=at.__getitem__) == "cfn")


def _stability(findings: Findings, task: NoiseTask) -> None:
    nets: list[tuple[str, int]] = [(net, depth) for net in ("ffn", "cfn") for depth in (3, 9)]
    sop: dict[str, Any] = {a: {} for a in TABLE_3_1}
    for net, depth in track(nets, "Stability"):
        for attack in sop:
            sop[attack][f"{depth}-layer {net.upper()}"] = task.curve("sop", attack, net, depth)
    findings.data["sop"] = sop
    with findings.plot("Stability of prediction", 3, sharey=True) as axes:
        for one, (attack, curves) in zip(axes, sop.items(), strict=True):
            for name, curve in curves.items():
                one.plot(SIZES, curve, "o-", label=name if attack == "uniform" else None)
            one.set(title=attack, xlabel="size")
    ranked = sorted(sop["normal"], key=lambda name: sop["normal"][name][-1])
    ours = ", ".join(f"{name} {sop['normal'][name][-1]:.2f}" for name in ranked) + " at normal noise of 0.1"
    findings.claim(
        "Under strong noise the 9-layer FFN is the most stable", "9-layer FFN", ours, ranked[-1] == "9-layer FFN"
    )
    findings.claim(
        "Under strong noise the 9-layer CFN is the least stable", "9-layer CFN", ours, ranked[0] == "9-layer CFN"
    )


def _training_noise(findings: Findings, task: NoiseTask) -> None:
    errors = {noise: task.curve("mean_error", noise=noise) for noise in track((0.0, *TRAINING_NOISE), "Training noise")}
    findings.data["training_noise"] = errors
    findings.table(
        "Mean error, by noise in training and in test",
        ["Training \\ test", *map(str, SIZES)],
        [[str(n), *e.round(3)] for n, e in errors.items()],
    )
    best = {size: min(errors, key=lambda noise: errors[noise][SIZES.index(size)]) for size in (0.02, 0.04, 0.06, 0.08)}
    ours = "best training noise: " + ", ".join(f"{noise:g} for {size:g}" for size, noise in best.items())
    findings.claim(
        "Train with a little more noise than the test's",
        "0.04 for 0.03",
        ours,
        sum(n > s for s, n in best.items()) >= 3,
    )
    overall = min(errors, key=lambda noise: errors[noise].mean())
    findings.claim("Training noise of 0.08 is best overall", "0.08", f"{overall:g}", overall == 0.08)


def _outlet_examples(rng: np.random.Generator, count: int) -> Examples:
    """Synthetic, since the paper's data is not published: a compressor that runs 5 s and rests 10 s, in 60%."""
    trace = SyntheticTrace(rng, count, 10, 60.0, AmbientMovement(), grids=count)
    labels = (rng.random(count) < 0.6).astype(int)
    frequency_hz = np.stack([row[0][:, 0] for _ in range(COMPRESSOR.window) if (row := trace.next())], axis=1)
    phase = (rng.integers(150, size=(count, 1)) + np.arange(COMPRESSOR.window)) % 150
    frequency_hz += labels[:, None] * spike_hz(1500) * ((phase == 0).astype(int) - (phase == 50))
    return Examples.from_windows(frequency_hz[:, :, None], labels)
