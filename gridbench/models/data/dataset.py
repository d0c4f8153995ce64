"""Labelled windows, and the ways to split them that do not leak."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.core.errors import BadInput
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples


@dataclass(frozen=True)
class Dataset:
    card: Card
    examples: Examples
    parts: Ints  # the run, file or block of rows that each window is from
    times: Ints  # each window's place in its part, in samples
    samples: Ints  # each window's newest sample, numbered through all the data whatever the card
    part_name: str = "run"
    held_out: float = 0.25

    @property
    def is_stream(self) -> bool:
        """Whether its windows are cut from continuous streams, as opposed to separate rows or trajectories."""
        return self.part_name == "run"

    def subset(self, rows: Flags | Ints) -> "Dataset":
        parts = np.unique(self.parts[rows], return_inverse=True)[1]
        return replace(
            self, examples=self.examples.subset(rows), parts=parts, times=self.times[rows], samples=self.samples[rows]
        )

    def split(self, needs_every_class: bool = True) -> tuple["Dataset", "Dataset", str]:
        """The part to train on, the part to test on, and how they were chosen."""
        count = int(self.parts.max()) + 1
        if count > 1:
            test_parts = max(1, round(self.held_out * count))
            test = self.parts >= count - test_parts
            train = ~test
            how = f"by {self.part_name}, {test_parts / count:.0%} held out"
        else:
            test = self.times >= np.quantile(self.times, 1 - self.held_out)
            train = self._apart_from(test)
            how = f"in time, the last {self.held_out:.0%} held out"
        absent = [name for index, name in enumerate(self.card.classes) if index not in self.examples.labels[train]]
        if absent and needs_every_class:
            raise BadInput(f"split {how}, the data to train on has no {', '.join(absent)}; record for longer")
        return self.subset(train), self.subset(test), how

    def folds(self, count: int) -> Iterator[tuple[Examples, Examples]]:
        by_part = self.parts.max() + 1 >= count
        fold = self.parts % count if by_part else self.times * count // (self.times.max() + 1)
        for index in range(count):
            test = fold == index
            too_little = BadInput(f"there is too little data for {count} folds")
            if not test.any():
                raise too_little
            train = ~test if by_part else self._apart_from(test)
            if not train.any():
                raise too_little
            yield self.examples.subset(train), self.examples.subset(test)

    def _apart_from(self, test: Flags) -> Flags:
        """Neighbouring windows overlap, so a window's length is left out on each side."""
        first = self.times[test].min()
        last = self.times[test].max()
        window = self.examples.window
        return (self.times <= first - window) | (self.times >= last + window)
