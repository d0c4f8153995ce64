"""The report of `evaluate`: one or several evaluations, side by side."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.printable import as_text
from gridbench.evaluation.comparison import ChannelUnit
from gridbench.evaluation.conclusions import LOWER_BOUND, conclusions, first_harmful
from gridbench.evaluation.measures import Evaluation, Results
from gridbench.reports.findings import Cell, Findings
from gridbench.reports.words import WHAT_SOP_IS, percent

MEASURES = {"misclassification": "Misclassification", "sop": "SOP", "mean_error": "Mean error", "rmse": "RMSE"}

WHAT_SIZE_IS = (
    "A size is counted in each channel's own scale, which this table gives. The size of an adversarial perturbation is "
    "its L2 norm over the whole window. The size of noise is its standard deviation on each input."
)
WHAT_ERROR_IS = "An error is the distance between the predicted class number and the true one."
ATTACK_NAMES = {
    "uniform": "uniform noise",
    "normal": "Gaussian noise",
    "gradient": "gradient (one step)",
    "iterated": "iterated (PGD)",
    "query": "query (black box)",
}


def report(evaluations: Sequence[Evaluation], units: dict[str, ChannelUnit], folder: Path) -> Findings:
    findings = Findings(
        f"Robustness of {', '.join(evaluation.name for evaluation in evaluations)}",
        "Each model is tested on the same windows, under random noise and under adversarial perturbations.",
    )
    results = findings.data["models"] = {evaluation.name: evaluation.result() for evaluation in evaluations}
    sizes = evaluations[0].sizes
    attacks = list(dict.fromkeys(attack for evaluation in evaluations for attack in evaluation.attacks))
    findings.headlines = [("Conclusion", list(conclusions(results, sizes)))]
    _physical_sizes(findings, units, sizes[1:])
    _worst_case(findings, results, sizes)
    for measure in MEASURES:
        _against_size(findings, results, measure, attacks, sizes)
    size = _telling_size(results, sizes)
    _errors_at(findings, evaluations, attacks, size)
    _table_at(findings, results, size)
    _sanity(findings, results)
    _write_examples(evaluations, folder / "examples.csv")
    return findings


def _physical_sizes(findings: Findings, units: dict[str, ChannelUnit], sizes: list[float]) -> None:
    rows = [
        [channel, one.origin, *(f"{size * one.size:.3g} {one.unit}".rstrip() for size in sizes)]
        for channel, one in units.items()
    ]
    findings.table(
        "The sizes in each channel's unit",
        ["Channel", "Taken from", *(f"Size {s:g}" for s in sizes)],
        rows,
        WHAT_SIZE_IS,
    )


def _telling_size(results: Results, sizes: list[float]) -> float:
    """The smallest at which an aimed attack adds a point to some model's misclassification; else the largest."""
    places = [first_harmful(result) for result in results.values()]
    return sizes[min((place for place in places if place is not None), default=-1)]


def _worst_case(findings: Findings, results: Results, sizes: list[float]) -> None:
    findings.table(
        "Misclassification under the worst adversarial attack on each example",
        ["Model", "Examples", "Always the commonest class", "Clean", *(f"Size {size:g}" for size in sizes[1:])],
        [
            [name, r["examples"], *map(percent, (r["baseline_misclassification"], *r["worst_misclassification"]))]
            for name, r in results.items()
        ],
        " ".join(LOWER_BOUND.format(name=name) for name, result in results.items() if not result["has_gradients"]),
    )
    note = "The true worst case lies between the lines. Only gridbench's own nets have a certified bound."
    with findings.plot("Accuracy: certified, and under the best attack found", note=note) as (axes,):
        for index, (name, result) in enumerate(results.items()):
            accuracy = 1 - np.array(result["worst_misclassification"])
            axes.plot(sizes, accuracy, "o-", color=f"C{index}", label=f"{name}, attacked")
            if result["certified_accuracy"]:
                axes.plot(sizes, result["certified_accuracy"], "o--", color=f"C{index}", label=f"{name}, certified")
        axes.set(xlabel="size of the perturbation (L2 norm)", ylabel="accuracy", ylim=(-0.03, 1.03))
    rows = [
        [name, most, *map(percent, ends)]
        for name, result in results.items()
        for most, ends in result["accuracy_with_losses"].items()
    ]
    if rows:
        note = "The true accuracy lies between what is proved and what the search could not break."
        headings = ["Model", "Channels deleted", "Proved", "Not broken"]
        findings.table("Accuracy with the worst channels deleted", headings, rows, note)


def _against_size(findings: Findings, results: Results, measure: str, attacks: list[str], sizes: list[float]) -> None:
    has_baseline = measure == "misclassification"
    notes = {
        "misclassification": "Bands are 95% intervals. Dotted is a model that always says the commonest class.",
        "sop": f"{WHAT_SOP_IS} Bands are 95% intervals.",
    }
    note = notes.get(measure, WHAT_ERROR_IS)
    with findings.plot(MEASURES[measure], len(attacks), note=note, sharey=True) as axes:
        for one, attack in zip(axes, attacks, strict=True):
            one.set(title=ATTACK_NAMES[attack], xlabel="size", ylabel=MEASURES[measure] if one is axes[0] else "")
            for index, (name, result) in enumerate(results.items()):
                if not (series := result["attacks"].get(attack)):
                    continue
                colour = f"C{index}"
                label = name if one is axes[0] else None
                one.plot(sizes, [point[measure] for point in series], "o-", color=colour, label=label)
                if f"{measure}_95" in series[0]:
                    lows, highs = zip(*(point[f"{measure}_95"] for point in series), strict=True)
                    one.fill_between(sizes, lows, highs, color=colour, alpha=0.15)
                if has_baseline:
                    one.axhline(result["baseline_misclassification"], color=colour, linestyle=":")
        _legend_above(axes)


def _errors_at(findings: Findings, evaluations: Sequence[Evaluation], attacks: list[str], size: float) -> None:
    with findings.plot(f"Errors at size {size:g}", len(attacks), sharey=True) as axes:
        axes[0].set_ylabel("examples")
        for one, attack in zip(axes, attacks, strict=True):
            one.set(title=ATTACK_NAMES[attack], xlabel="error", yscale="log")
            for index, evaluation in enumerate(evaluations):
                if outcome := evaluation.outcomes.get((attack, size)):
                    errors = outcome.errors[np.isfinite(outcome.errors)]
                    label = evaluation.name if one is axes[0] else None
                    bins = np.arange(-0.125, outcome.classes, 0.25)
                    one.hist(errors, bins, histtype="step", color=f"C{index}", label=label)
        _legend_above(axes)


def _legend_above(axes: Any) -> None:
    """A model's name may be a path, which is wider than one of these plots."""
    axes[0].figure.legend(loc="outside upper left", ncols=2)


def _with_interval(point: dict[str, Any], measure: str) -> str:
    low, high = point[f"{measure}_95"]
    return f"{percent(point[measure])} ({100 * low:.1f} to {100 * high:.1f})"


def _table_at(findings: Findings, results: Results, size: float) -> None:
    rows = []
    for name, result in results.items():
        for attack, series in result["attacks"].items():
            point = series[result["sizes"].index(size)]
            shares = (_with_interval(point, measure) for measure in ("misclassification", "sop"))
            rows.append([name, attack, *shares, point["mean_error"], point["rmse"]])
    findings.table(
        f"At size {size:g}", ["Model", "Attack", *MEASURES.values()], rows, "In brackets are 95% intervals.", 2
    )


def _sanity(findings: Findings, results: Results) -> None:
    if checks := next((result["sanity"] for result in results.values() if result["sanity"]), None):
        cells = {
            True: Cell("pass", tone="good"),
            False: Cell("FAIL", tone="bad"),
            None: Cell("no gradients", tone="dim"),
        }
        rows = [[check, *(cells[result["sanity"].get(check)] for result in results.values())] for check in checks]
        findings.table("Checks for masked gradients", ["Check", *results], rows)
    for name, result in results.items():
        if failed := [check for check, held in result["sanity"].items() if held is not None and not held]:
            findings.warnings.append(
                f"Do not trust the figures of {name}: its gradients are masked, so it may be weaker than they show. "
                f"The checks that failed: {'; '.join(failed)}."
            )


def _write_examples(evaluations: Sequence[Evaluation], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "example", "truth", "first_broken_by", "at_size"])
        for evaluation in evaluations:
            writer.writerows(map(as_text, row) for row in evaluation.weakest_points())
