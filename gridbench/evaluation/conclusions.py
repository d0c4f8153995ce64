"""The sentences that an evaluation's report opens with."""

from collections.abc import Iterator
from typing import Any

from gridbench.attack_injector.probe import RANDOM
from gridbench.core.words import listed
from gridbench.evaluation.measures import Results
from gridbench.reports.words import percent

HARMFUL = 0.01  # a rise in misclassification that counts
LOWER_BOUND = (
    "{name} gives no gradients, so only a black-box attack was tried on it. "
    "Its misclassification under attack is a lower bound: an attacker who knows the model may do far more harm."
)


def first_harmful(result: dict[str, Any]) -> int | None:
    """Find the place of the smallest size at which an attack adds a point to the misclassification."""
    worst = result["worst_misclassification"]
    return next((place for place, share in enumerate(worst) if share - worst[0] >= HARMFUL), None)


def conclusions(results: Results, sizes: list[float]) -> Iterator[str]:
    if len(results) > 1:
        yield _ranking(results, sizes[-1])
    for name, result in results.items():
        yield _of_model(name, result, sizes)
        if not result["has_gradients"]:
            yield LOWER_BOUND.format(name=name)


def _ranking(results: Results, size: float) -> str:
    worst = {name: result["worst_misclassification"][-1] for name, result in results.items()}
    best = [name for name, share in worst.items() if share - min(worst.values()) < HARMFUL]
    if len(best) == len(worst):
        text = f"Under the largest attack, of size {size:g}, the models are within one point of each other."
    else:
        text = f"Under the largest attack, of size {size:g}, {listed(best)} made the fewest mistakes."
    if unsure := [name for name in best if not _was_fully_attacked(results[name])]:
        text += f" That does not show {listed(unsure)} to be as robust, since no gradient could guide the attack."
    return text


def _was_fully_attacked(result: dict[str, Any]) -> bool:
    return result["has_gradients"] and all(result["sanity"].values())


def _of_model(name: str, result: dict[str, Any], sizes: list[float]) -> str:
    worst, place = result["worst_misclassification"], first_harmful(result)
    at_least = "" if result["has_gradients"] else "at least "
    text = f"With no attack, {name} misclassifies {percent(worst[0])} of {result['examples']:,} windows."
    if worst[0] >= result["baseline_misclassification"]:
        text += " That is no better than always saying the commonest class."
    if place is None:
        text += f" No adversarial attack that was tried, up to size {sizes[-1]:g}, added a point to that."
    else:
        rises = [
            f"to {at_least}{percent(worst[one])} at size {sizes[one]:g}" for one in sorted({place, len(sizes) - 1})
        ]
        text += f" The worst adversarial attack that was found raises that {', and '.join(rises)}."
    if result["certified_accuracy"] and result["certified_accuracy"][-1]:
        proved = percent(result["certified_accuracy"][-1])
        text += f" On {proved} of the windows, it is proved right under every attack of size {sizes[-1]:g}."
    return text + _of_noise(result, sizes)


def _of_noise(result: dict[str, Any], sizes: list[float]) -> str:
    """Noise is sized on each input, so it can do more harm than the worst attack of the same size."""
    for place, size in enumerate(sizes):
        noisy = max(result["attacks"][kind][place]["misclassification"] for kind in RANDOM)
        if noisy - result["worst_misclassification"][place] >= HARMFUL:
            return (
                f" Noise of {size:g} on every input, which is a larger change in all, makes it {percent(noisy)} wrong."
            )
    return ""
