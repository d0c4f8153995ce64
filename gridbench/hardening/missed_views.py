"""The views that a filler has lately got wrong, which it is shown again. Most views are easy, and teach nothing."""

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.models.data.examples import Examples

ROOM_VIEWS, ROOM_VALUES = 20_000, 50_000_000
NEAR_WINDOWS = 8


class MissedViews:
    def __init__(self, examples: Examples) -> None:
        shape = examples.window, examples.series.shape[1]
        room = min(ROOM_VIEWS, ROOM_VALUES // (shape[0] * shape[1]))
        self._rows, self._masks = np.zeros(room, np.int64), np.zeros((room, *shape), bool)
        self._added, self._last_row = 0, len(examples) - 1

    def add(self, rows: Ints, masks: Flags) -> None:
        places = (self._added + np.arange(len(rows))) % len(self._rows)
        self._rows[places], self._masks[places] = rows, masks
        self._added += len(rows)

    def draw(self, most: int, rng: np.random.Generator) -> tuple[Ints, Flags]:
        """Return rows, and what is hidden in each. A nearby window stands in, so that no noise is learnt by heart."""
        held = min(self._added, len(self._rows))
        places = rng.choice(held, min(most, held))
        rows = self._rows[places] + rng.integers(-NEAR_WINDOWS, NEAR_WINDOWS + 1, len(places))
        return np.clip(rows, 0, self._last_row), self._masks[places]
