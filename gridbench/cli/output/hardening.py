"""What `harden` did, in words."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console

from gridbench.cli.output.tables import table
from gridbench.hardening.result import Addition, Figures, Hardening
from gridbench.reports.words import percent

MOST_NAMED = 6
FIGURES = {
    "misclassification": "Wrong with no attack",
    "proved_right": "Proved right against one liar",
    "misclassification_under_attack": "Wrong under the worst attack on one sensor",
}
TRAINED_THROUGH = {"gradients": "the model's own gradients", "imitation": "a net that imitates the model"}


def print_hardening(console: Console, data: dict[str, Any]) -> None:
    result = Hardening.model_validate(data)
    through = TRAINED_THROUGH[result.trained_through]
    console.print(f"The filler learnt from {result.learnt_from}, through {through}.")
    console.print(f"Measured on {result.windows:,} held-out windows of {result.measured_on}.\n")
    rows = zip(FIGURES.values(), _column(result.before), _column(result.after), strict=True)
    console.print(table(["", "Before", "After, with a guard"], rows))
    console.print(f"\nAlways saying normal is {percent(result.misclassification_always_normal)} wrong.")
    for line in _remains(result):
        console.print(line)
    if result.worse:
        figures = "; ".join(FIGURES[name].lower() for name in result.worse)
        console.print(f"\nHardening made things worse: {figures}.", style="bold red")
        console.print(
            f"Keep {result.original} as it is. The result is in {result.model}, to look into.", soft_wrap=True
        )
        return
    console.print(f"\nThe detector is in {result.model}. It needs {result.original}, unchanged.", soft_wrap=True)
    console.print("Give it a guard in the bench file, with its path from that file:")
    source = f"[{', '.join(result.source)}]" if isinstance(result.source, list) else result.source or "SOURCE"
    path = result.model if re.fullmatch(r"[\w./-]+", result.model) else json.dumps(result.model)
    console.print(f"  detectors:\n    NAME: {{model: {path}, source: {source}, guard: {{liars: 1}}}}", soft_wrap=True)


def _column(figures: Figures) -> list[str]:
    attacked = f"{percent(figures.misclassification_under_attack)} ({figures.attacked})"
    return [percent(figures.misclassification), percent(figures.proved_right), attacked]


def _remains(result: Hardening) -> Iterator[str]:
    if result.before.misclassification >= result.misclassification_always_normal:
        yield "The model is no better than that on this data, and no guard can improve on that."
    if result.untested_classes:
        yield f"No held-out window was of {_some(result.untested_classes)}, so nothing is known of those."
    if result.labels_without_a_class:
        yield f"Left out, since the model has no class for them: {_some(result.labels_without_a_class)}."
    if not result.unproved_labels:
        yield "Every held-out verdict is proved right."
        return
    labels = [f"{percent(one.unproved)} of {one.label}" for one in result.unproved_labels]
    yield f"Not proved: {_some(labels)}."
    if result.unproved_pairs:
        yield "The pairs of sensors that it depends on most, with the share of all verdicts that fail without them:"
    for pair in result.unproved_pairs:
        yield f"  {' and '.join(pair.hidden)}: {percent(pair.unproved)}, mostly {pair.mostly}"
    yield _advice(result.best_addition)


def _advice(addition: Addition | None) -> str:
    if addition is None:
        return "No one further sensor was found to help."
    share = percent(addition.proved_right)
    if addition.kind == "second":
        return (
            f"A second sensor beside {addition.sensor} would help most, once the model reads it: {share} would be "
            f"proved right. That counts these windows again, without the views that hide {addition.sensor} and another."
        )
    return (
        f"The sensor {addition.sensor} would help most, once the model reads it: about {share} would be proved right. "
        "That judges these windows again, with the weakest pairs filled in from it and the rest by a linear fit."
    )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
