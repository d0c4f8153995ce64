"""From a campaign's drills to probabilities with error bars, and their report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import qmc

from gridbench.campaigns import surrogates
from gridbench.campaigns.campaign import Campaign
from gridbench.campaigns.surrogates import Effort, Prior
from gridbench.core.arrays import Floats
from gridbench.core.progress import track
from gridbench.reports.findings import Findings
from gridbench.reports.words import number, percent

MEAN_POINTS, CURVE_POINTS, CURVE_OTHERS = 128, 21, 8
CONVERGED = 1.05
PLOTS = 24
_GRID = np.linspace(0.005, 0.995, CURVE_POINTS)


def estimate(fits: Sequence["BranchFit"], weights: Floats) -> dict[str, Any]:
    """Estimate the weighted mean over these branches."""
    low = surrogates.interval_95(weights @ [fit.lowest for fit in fits])[0]
    high = surrogates.interval_95(weights @ [fit.highest for fit in fits])[1]
    return {"mean": weights @ [fit.mean.mean() for fit in fits], "interval_95": [low, high]}


class BranchFit:
    def __init__(self, campaign: Campaign, index: int, rng: np.random.Generator, effort: Effort, prior: Prior) -> None:
        self.branch = campaign.branches[index]
        self.inputs, self.outcomes = campaign.data(index)
        self._prior = prior
        self.surrogate = surrogates.fit(self.inputs, self.outcomes, campaign.is_binary, rng, effort, prior)
        size = self.inputs.shape[1]
        spread = qmc.Sobol(size, seed=rng).random(MEAN_POINTS) if size else np.zeros((1, 0))
        draws = self.surrogate.draws(spread)
        self.lowest = self.highest = self.mean = draws.mean(axis=1)
        if campaign.is_binary and prior != "paper":
            # What never happened may be impossible. A posterior leaves 0 out, and over many branches that adds up.
            self.lowest = self.mean if self.outcomes.any() else np.zeros_like(self.mean)
            self.highest = np.ones_like(self.mean) if self.outcomes.all() else self.mean
        # Judged on the prediction: where outcomes separate perfectly, alpha and P mix slowly and it does not matter.
        self.r_hat = surrogates.r_hat(self.mean.reshape(effort.chains, -1))
        self.r_hat_parameters = max(map(surrogates.r_hat, np.moveaxis(self.surrogate.parameters, 2, 0)), default=None)
        self.variance = float(draws.mean(axis=0).var())
        self.curves: dict[str, Floats] = {}  # for each input, draws of the mean over the other inputs
        for column, name in enumerate(self.branch.numeric):
            others = spread[: CURVE_OTHERS if size > 1 else 1]
            points = np.tile(others, (CURVE_POINTS, 1))
            points[:, column] = _GRID.repeat(len(others))
            self.curves[name] = self.surrogate.draws(points).reshape(len(self.mean), CURVE_POINTS, -1).mean(axis=2)

    def held_out(self, binary: bool, rng: np.random.Generator) -> Floats:
        """Each quarter of the drills, judged by a fit on the rest: outcome, prediction, baseline, coverage."""
        rows = [np.zeros((0, 4))]
        fold = rng.permutation(len(self.outcomes)) % 4
        for test in (fold == index for index in range(4 if len(fold) >= 4 else 0)):
            rest = surrogates.fit(self.inputs[~test], self.outcomes[~test], binary, rng, surrogates.ROUGH, self._prior)
            draws = rest.draws(self.inputs[test][: surrogates.MAX_POINTS])
            outcomes = self.outcomes[test][: surrogates.MAX_POINTS]
            spread = np.sqrt(draws.var(axis=0) + np.mean(rest.noise**2))
            covered = np.abs(outcomes - draws.mean(axis=0)) <= 1.96 * spread + 1e-12
            rows.append(
                np.c_[outcomes, draws.mean(axis=0), np.full(len(outcomes), self.outcomes[~test].mean()), covered]
            )
        return np.concatenate(rows)


def analyse(
    campaign: Campaign, findings: Findings, title: str = "", effort: Effort = surrogates.FULL, prior: Prior = "smooth"
) -> dict[str, Any]:
    """Adds the campaign's tables and plots to the findings, and returns its numbers."""
    rng = np.random.default_rng(campaign.settings.seed)
    binary = campaign.is_binary
    fits = [BranchFit(campaign, index, rng, effort, prior) for index in track(range(len(campaign.branches)), "Fitting")]
    weights = np.array([fit.branch.weight for fit in fits])
    shown = percent if binary else number
    statuses = [result.status for result in campaign.results.values()]
    result: dict[str, Any] = {status: statuses.count(status) for status in ("done", "crashed", "undefined")}
    result |= {
        "outcome": campaign.outcome,
        "overall": estimate(fits, weights) if result["done"] else None,
    }
    result["converged"] = all(fit.r_hat < CONVERGED for fit in fits)
    result["branches"] = [
        {
            "name": fit.branch.name,
            "weight": fit.branch.weight,
            "drills": len(fit.outcomes),
            "surrogate": fit.surrogate.description,
        }
        | {
            "observed": fit.outcomes.mean() if len(fit.outcomes) else None,
            "r_hat": fit.r_hat,
            "r_hat_parameters": fit.r_hat_parameters,
        }
        | estimate([fit], np.ones(1))
        for fit in fits
    ]

    def ranged(entry: dict[str, Any] | None) -> str:
        return "{} ({} to {})".format(*map(shown, (entry["mean"], *entry["interval_95"]))) if entry else "-"

    what = "Probability" if binary else "Mean"
    note = ""
    if not result["converged"]:
        note += f"An R-hat is above {CONVERGED}: the chains disagree, so do not trust the interval. "
    if result["done"] < len(statuses):
        note += "Drills that crashed or had no outcome are left out, which biases the figure if they are not random."
    if not title and result["overall"]:
        lead = "The chance that" if binary else "The mean of"
        sentence = f"{lead} \u201c{campaign.outcome}\u201d{' holds' if binary else ''} is {ranged(result['overall'])}."
        mixed = f"Each drill is of one branch, and this is the weighted mean of the {len(fits)} branches."
        findings.headlines.append(
            ("The result", [sentence, *([mixed] if len(fits) > 1 else []), *filter(None, [note])])
        )
    rows = [[campaign.outcome, ranged(result["overall"]), result["done"], result["crashed"], result["undefined"]]]
    findings.table(f"{title}Overall", ["Outcome", f"{what} (95%)", "Drills", "Crashed", "No outcome"], rows, note)
    rows = [
        [
            b["name"],
            percent(b["weight"]),
            b["drills"],
            shown(b["observed"]),
            ranged(b),
            b["surrogate"],
            f"{b['r_hat']:.2f}",
        ]
        for b in result["branches"]
    ]
    findings.table(
        f"{title}Branches", ["Branch", "Weight", "Drills", "Observed", f"{what} (95%)", "Surrogate", "R-hat"], rows
    )
    crashed = [[index, drill.error[:200]] for index, drill in sorted(campaign.results.items()) if drill.error]
    if crashed:
        findings.table(f"{title}Drills that crashed", ["Drill", "Why"], crashed[:20])
    if result["done"]:
        _tree(findings, fits, title, shown)
        _curves(findings, fits, title, what.lower())
        varies = len({outcome for fit in fits for outcome in fit.outcomes.tolist()}) > 1
        result["importance"] = _importance(findings, fits, title) if varies else {}
        held_out = np.concatenate([fit.held_out(binary, rng) for fit in track(fits, "Checking on held-out drills")])
        result["calibration"] = _calibration(findings, held_out, binary, title) if len(held_out) else None
    return result


def _tree(findings: Findings, fits: list[BranchFit], title: str, shown: Any) -> None:
    if len(fits) < 2:
        return
    paths = [tuple(fit.branch.labels.items()) for fit in fits]

    def node(prefix: tuple[Any, ...]) -> tuple[float, float, float]:
        """Return the node's height, its weight and its mean."""
        under = [(row, fit) for row, fit in enumerate(fits) if paths[row][: len(prefix)] == prefix]
        weight = sum(fit.branch.weight for _, fit in under)
        return (
            -float(np.mean([row for row, _ in under])),
            weight,
            sum(f.branch.weight * f.mean.mean() for _, f in under) / weight,
        )

    with findings.plot(f"{title}The probability tree", height=max(2.2, 0.42 * len(fits))) as (axes,):
        box = {"boxstyle": "round", "facecolor": "#eef3f9", "edgecolor": "#b8c0ca"}
        for prefix in dict.fromkeys(path[:depth] for path in paths for depth in range(len(path) + 1)):
            height, weight, mean = node(prefix)
            words = "overall"
            if prefix:
                parent_height, parent_weight, _ = node(prefix[:-1])
                axes.plot([len(prefix) - 1, len(prefix)], [parent_height, height], color="#b8c0ca")
                words = "{}: {} (chance {:.2g})".format(*prefix[-1], weight / parent_weight)
            axes.text(len(prefix), height, f"{words}  \u2192  {shown(mean)}", ha="center", va="center", bbox=box)
        axes.set(xlim=(-0.4, max(map(len, paths)) + 0.5), ylim=(0.4 - len(fits), 0.6))
        axes.axis("off")


def _curves(findings: Findings, fits: list[BranchFit], title: str, what: str) -> None:
    if not (curves := [(fit, name) for fit in fits for name in fit.curves][:PLOTS]):
        return
    across = min(4, len(curves))
    note = "Lines are posterior means over the other inputs, bands hold 95%, and dots are drills."
    with findings.plot(f"{title}Curves", across, math.ceil(len(curves) / across), note, sharey=True) as axes:
        for one, (fit, name) in zip(axes, curves, strict=False):
            value_at = np.vectorize(fit.branch.inputs[name].at, otypes=[float])
            draws = fit.curves[name]
            one.plot(
                value_at(fit.inputs[:, fit.branch.numeric.index(name)]), fit.outcomes, ".", color="grey", alpha=0.5
            )
            one.plot(value_at(_GRID), draws.mean(axis=0))
            one.fill_between(value_at(_GRID), *surrogates.interval_95(draws), alpha=0.2)
            one.set(
                title=fit.branch.name.replace(", ", "\n"), xlabel=name, ylabel=what if one in axes[::across] else ""
            )
        for unused in axes[len(curves) :]:
            unused.axis("off")


def _importance(findings: Findings, fits: list[BranchFit], title: str) -> dict[str, float]:
    weights = np.array([fit.branch.weight for fit in fits])
    means = np.array([fit.mean.mean() for fit in fits])
    overall = weights @ means
    explained = dict[str, float]()
    total = weights @ ((means - overall) ** 2 + [fit.variance for fit in fits])
    for choice in dict.fromkeys(name for fit in fits for name in fit.branch.labels):
        labels = np.array([fit.branch.labels.get(choice, "") for fit in fits])
        groups = [weights * (labels == label) for label in set(labels)]
        explained[choice] = sum((group @ (means - overall)) ** 2 / group.sum() for group in groups)
    for fit in fits:
        for name, draws in fit.curves.items():
            explained[name] = explained.get(name, 0) + fit.branch.weight * draws.mean(axis=0).var()
    shares = {
        name: min(1.0, part / total) if total else 0.0
        for name, part in sorted(explained.items(), key=lambda item: -item[1])
    }
    note = "The share of the surrogate's variance that each input explains alone; a number, within its branches."
    findings.table(
        f"{title}Which inputs matter",
        ["Input", "Share"],
        [[name, percent(share)] for name, share in shares.items()],
        note,
    )
    return shares


def _calibration(findings: Findings, held_out: Floats, binary: bool, title: str) -> dict[str, Any]:
    outcome, predicted, baseline, covered = held_out.T
    result: dict[str, Any] = {
        "squared_error": np.mean((outcome - predicted) ** 2),
        "squared_error_baseline": np.mean((outcome - baseline) ** 2),
    }
    note = "Each drill is predicted by a fit without it. Mean squared error: {:.3g}; for branch means: {:.3g}.".format(
        *result.values()
    )
    if binary:
        bins = np.minimum(predicted * 5, 4).astype(int)
        rows = [
            [
                f"{20 * b} to {20 * b + 20}%",
                (bins == b).sum(),
                percent(predicted[bins == b].mean()),
                percent(outcome[bins == b].mean()),
            ]
            for b in np.unique(bins)
        ]
        findings.table(f"{title}Calibration", ["Predicted", "Drills", "Mean predicted", "Happened"], rows, note)
    else:
        result["coverage_95"] = covered.mean()
        findings.table(
            f"{title}Calibration",
            ["Drills", "Inside their 95% interval"],
            [[len(covered), percent(covered.mean())]],
            note,
        )
    return result
