"""Hamedani, Zhou, Bai and Liu (2019): detectors of false data, against its size and the attacker's access."""

import time
from typing import Any

import numpy as np

from gridbench.core.progress import track
from gridbench.models import files
from gridbench.models.detectors.fdi.base import Scorer, State, is_attacked
from gridbench.models.detectors.fdi.spiking import DelayedFeedbackReservoir, spike_steps
from gridbench.models.detectors.fdi.statistical import InnovationTest
from gridbench.models.training.scorers import train_scorer
from gridbench.recipes.ieee14 import SCORERS, card_of, three_streams
from gridbench.recipes.ieee14_streams import AttackedStream, make_stream, scores_of
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.sim.plants.ieee14.dynamics import NOISE_PU
from gridbench.studies.study import StudySetup

SIGMAS = (0.1, 1, 3, 10, 100, 1000)
OTHERS = {"unconstrained, 10 sigma": ("unconstrained", 10 * NOISE_PU), "load-shaped, 15%": ("load_shaped", 0.15)}
DELAYS_MS = (10, 20, 40, 60, 80)
ACCESS = {"3 to 12": (3, 12), "13 to 24": (13, 24), "25 to 34": (25, 34)}
PAPERS_SECONDS = {"dfr": 16.69, "mlp": 3.2, "psd": 90}
TEN = "hidden, 10 sigma"
UNSEEN_SEEDS = 1000  # added to the seed, so that the shipped detector has met none of these streams


def _trial(scorer: type[Scorer], streams: list[AttackedStream], setup: StudySetup, **settings: Any) -> dict[str, Any]:
    train, validation, test = streams
    began_s = time.monotonic()
    detector = train_scorer(
        scorer, card_of(scorer, **settings), train.recording, validation.recording, setup.seed, setup.pick(1, 0.02)
    )
    seconds = time.monotonic() - began_s
    alarms, attacked = detector.alarms(test.recording.values[0]), is_attacked(test.recording)
    held = {name: (test.meters >= low) & (test.meters <= high) for name, (low, high) in ACCESS.items()}
    by_access = {name: scores_of(alarms[rows], attacked[rows]) for name, rows in held.items() if rows.any()}
    return scores_of(alarms, attacked) | {"training_s": seconds, "by_access": by_access}


def _pair(scores: dict[str, Any]) -> str:
    return f"{100 * scores['accuracy']:.1f} / {100 * scores['f1']:.0f}"


def run(setup: StudySetup) -> Findings:
    findings = Findings(
        "False-data injection",
        "The experiments of Hamedani, Zhou, Bai and Liu (2019), on three separate synthetic streams for each attack. "
        "The available text lacks its equations, so the attacks and the neurons are reconstructed. Sigma is the "
        "meters' noise, 0.01 pu. Each detector is trained, and its threshold chosen, on the attack of its test.",
    )
    attacks = {f"hidden, {size:g} sigma": ("hidden", size * NOISE_PU) for size in setup.pick(SIGMAS, (1, 10))} | OTHERS
    streams = {
        name: three_streams(setup.seed, kind, [size], setup.pick(1, 0.15)) for name, (kind, size) in attacks.items()
    }
    results: dict[str, dict[str, Any]] = {name: {} for name in attacks}
    for name, scorer in track([(name, scorer) for name in attacks for scorer in SCORERS], "Detectors"):
        settings = {"project": False} if scorer is InnovationTest and attacks[name][0] == "unconstrained" else {}
        results[name][scorer.kind] = _trial(scorer, streams[name], setup, **settings)
    findings.data["attacks"] = results
    kinds = list(results[TEN])
    never = {name: 1 - is_attacked(three[2].recording).mean() for name, three in streams.items()}
    rows = [
        [name, _pair({"accuracy": never[name], "f1": 0}), *map(_pair, by_kind.values())]
        for name, by_kind in results.items()
    ]
    findings.table("Accuracy / F1, in percent", ["Attack", "never alarm", *kinds], rows)
    rows = [
        [
            kind,
            f"{results[TEN][kind]['training_s']:.1f} s",
            f"{PAPERS_SECONDS[kind]} s" if kind in PAPERS_SECONDS else "-",
        ]
        for kind in kinds
    ]
    findings.table("Training times, with the choice of the threshold", ["Detector", "Ours", "The paper"], rows)
    _plots(findings, results, never[TEN], setup.pick(SIGMAS, (1, 10)))
    _claims(findings, results)
    _reservoir(findings, results, streams, setup)
    _shipped(findings, setup)
    return findings


def _plots(findings: Findings, results: dict[str, dict[str, Any]], never: float, sigmas: tuple[float, ...]) -> None:
    with findings.plot("Hidden attacks, by size and by access", 2, 2) as axes:
        for column, measure in enumerate(("accuracy", "f1")):
            by_size, by_access = axes[column], axes[2 + column]
            for kind, scores in results[TEN].items():
                by_size.plot(
                    sigmas,
                    [results[f"hidden, {size:g} sigma"][kind][measure] for size in sigmas],
                    "o-",
                    label=None if column else kind,
                )
                by_access.plot(
                    list(scores["by_access"]), [part[measure] for part in scores["by_access"].values()], "o-"
                )
            by_size.set(xscale="log", xlabel="size, in sigma", ylabel=measure)
            by_access.set(xlabel="meters held, at 10 sigma", ylabel=measure)
        axes[0].axhline(never, color="grey", linestyle=":", label="never alarm")


def _claims(findings: Findings, results: dict[str, dict[str, Any]]) -> None:
    ten = results[TEN]
    dfr, mlp, psd = ten["dfr"], ten["mlp"], ten["psd"]
    findings.claim(
        "The spiking reservoir's accuracy and F1, taken at 10 sigma",
        "94.6 / 78",
        _pair(dfr),
        dfr["accuracy"] >= 0.946 and dfr["f1"] >= 0.78,
    )
    for unit, sizes in (("MW", (0.1, 1, 10)), ("per unit", (10, 100, 1000))):
        names = [f"hidden, {size:g} sigma" for size in sizes]
        if all(name in results for name in names):  # a quick run has fewer sizes
            mean = {key: np.mean([results[name]["dfr"][key] for name in names]) for key in ("accuracy", "f1")}
            findings.claim(
                f"The same as a mean over the paper's sizes, read as {unit}",
                "94.6 / 78",
                _pair(mean),
                mean["accuracy"] >= 0.946 and mean["f1"] >= 0.78,
            )
    findings.claim(
        "It beats the PSD-trained net", "against 77.9 / 25", f"{_pair(dfr)} against {_pair(psd)}", dfr["f1"] > psd["f1"]
    )
    findings.claim("It beats the plain MLP", "yes", f"{_pair(dfr)} against {_pair(mlp)}", dfr["f1"] > mlp["f1"])
    findings.claim(
        "It trains faster than the PSD net",
        "16.69 s against 90 s",
        f"{dfr['training_s']:.1f} s against {psd['training_s']:.1f} s",
        dfr["training_s"] < psd["training_s"],
    )


def _reservoir(
    findings: Findings, results: dict[str, dict[str, Any]], streams: dict[str, list[AttackedStream]], setup: StudySetup
) -> None:
    delays_ms = setup.pick(DELAYS_MS, (10, 40))
    reservoir = DelayedFeedbackReservoir
    by_delay = {
        ms: results[TEN]["dfr"] if ms == 40 else _trial(reservoir, streams[TEN], setup, delay_ms=ms)
        for ms in track(delays_ms, "Delays")
    }
    cut = {
        name: _trial(reservoir, streams[name], setup, feedback=0)
        for name in track((TEN, "load-shaped, 15%"), "No feedback")
    }
    findings.data |= {"delays_ms": by_delay, "feedback_cut": cut}
    rows = [[TEN, f"{ms} ms", _pair(scores)] for ms, scores in by_delay.items()] + [
        [name, "feedback cut", _pair(s)] for name, s in cut.items()
    ]
    findings.table("The reservoir's delay", ["Attack", "Delay", "Accuracy / F1"], rows)
    ours = ", ".join(f"{100 * scores['f1']:.0f} at {ms} ms" for ms, scores in by_delay.items())
    ranked = sorted(by_delay, key=lambda ms: by_delay[ms]["f1"])
    findings.claim(
        "A delay of 40 ms is best, and 10 ms worst", "40 ms", f"F1 {ours}", (ranked[0], ranked[-1]) == (10, 40)
    )
    with_loop = results[TEN]["dfr"]
    findings.claim(
        "The delay loop is what helps",
        "its memory",
        f"{_pair(with_loop)}, and {_pair(cut[TEN])} with it cut",
        with_loop["f1"] > cut[TEN]["f1"],
    )
    values = streams[TEN][2].recording.values[0, :30]
    steps = spike_steps((values - values.mean(axis=0)) / values.std(axis=0))
    with findings.plot("Phase portraits of one neuron", len(delays_ms), sharey=True) as axes:
        for one, ms in zip(axes, delays_ms, strict=True):
            state: State = {}
            loop = reservoir(card_of(reservoir, delay_ms=ms), {"spread": np.ones(1)})
            potential = np.concatenate([loop.frame(row, state)[1][2] for row in steps])
            one.plot(potential[: -10 * ms : 2], potential[10 * ms :: 2], ".", markersize=1)
            one.set(title=f"{ms} ms", xlabel="potential, one delay earlier")


def _shipped(findings: Findings, setup: StudySetup) -> None:
    detector = files.load("ieee14-innovation")
    rng = np.random.default_rng(setup.seed + UNSEEN_SEEDS)
    scores = {}
    assert isinstance(detector, Scorer)
    for size in (0, 1, 3, 10):
        test = make_stream(rng, setup.pick(50_000, 5000), "hidden", [size * NOISE_PU]).recording
        scores[size] = scores_of(detector.alarms(test.values[0]), is_attacked(test) & (size > 0))
    findings.data["default"] = scores
    rows = [
        [f"{size} sigma" if size else "none", percent(s["accuracy"]), percent(s["f1"] if size else None)]
        for size, s in scores.items()
    ]
    findings.table(
        "The default detector as it is shipped, with one threshold for all sizes",
        ["Hidden attack", "Accuracy", "F1"],
        rows,
    )
