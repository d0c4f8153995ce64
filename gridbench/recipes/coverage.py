"""What a card says of the conditions that its detector was trained in."""

from collections.abc import Sequence

import numpy as np

from gridbench.core.labels import NORMAL
from gridbench.models.card import RANGE, Card
from gridbench.models.data.examples import Examples

SPELL_S, SAMPLES_IN_A_SPELL = 3.0, 5
OUTLIERS = 0.005  # at each end
DIGITS = 7


def with_loadings(card: Card, loadings: Sequence[float]) -> Card:
    """The card with the range of these loadings, which are multiples of the case's. A plant may have none."""
    if not loadings:
        return card
    least, most = round(min(loadings), 4), round(max(loadings), 4)
    covered = f"loadings from {least:g} to {most:g}" if least < most else f"a loading of {least:g}"
    limits = (*card.limits, f"It was trained at {covered}, and may be wrong at any other.")
    return card.model_copy(update={"limits": limits, "training": card.training | {"loadings": [least, most]}})


def with_range(card: Card, examples: Examples) -> Card:
    """The card with the range of each channel in these examples, while the plant was normal.

    That holds nearly all readings, and every level that lasted a few seconds. The swings of events would dwarf it.
    """
    every = max(1, round(card.rate_hz * SPELL_S / SAMPLES_IN_A_SPELL))
    rows = examples.ends[examples.labels == card.classes.index(NORMAL)][::every]
    ranges = {}
    for column, (name, unit) in enumerate(card.channels.items()):
        readings = examples.series[rows, column]
        readings = readings[np.isfinite(readings)]
        is_phase_angle = name.endswith("angle") and unit == "rad"  # which turns round and round
        if is_phase_angle or not len(readings):
            continue
        spells = readings[: len(readings) - len(readings) % SAMPLES_IN_A_SPELL].reshape(-1, SAMPLES_IN_A_SPELL)
        levels = np.r_[np.median(spells, axis=1), np.quantile(readings, [OUTLIERS, 1 - OUTLIERS])]
        ranges[name] = [float(f"{end:.{DIGITS}g}") for end in (levels.min(), levels.max())]
    return card.model_copy(update={"training": card.training | {RANGE: ranges}})
