"""A labelled series, whether it was read from a file, taken from a run, or simulated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints, Labels
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group


@dataclass(frozen=True)
class Recording:
    """The streams of one group, on one list of times."""

    group: Group
    time_ns: Ints
    values: Floats  # streams by samples by channels
    truth: Labels  # streams by samples
    present: Flags | None = None  # the same, if the streams do not all have a sample at each time
    has_times_of_day: bool = False  # and no dates, so its times count from a midnight

    @classmethod
    def evenly_spaced(cls, group: Group, values: Floats, truth: Labels) -> "Recording":
        """Simulated streams, which are numbered and begin at time 0."""
        streams = [f"{group.source}/{number}" for number in range(len(values))]
        return cls(replace(group, streams=streams), np.arange(values.shape[1]) * group.period_ns, values, truth)

    def __len__(self) -> int:
        return len(self.time_ns)

    def between(self, start_ns: int, end_ns: int) -> "Recording":
        rows = slice(*np.searchsorted(self.time_ns, [start_ns, end_ns]))
        present = None if self.present is None else self.present[:, rows]
        return Recording(self.group, self.time_ns[rows], self.values[:, rows], self.truth[:, rows], present)

    def each_stream(self) -> Iterator["Recording"]:
        for number, name in enumerate(self.group.streams):
            rows = slice(None) if self.present is None else self.present[number]
            values, truth = self.values[number][None, rows], self.truth[number][None, rows]
            yield Recording(replace(self.group, streams=[name]), self.time_ns[rows], values, truth)

    def on_common_ticks(self) -> "Recording":
        """With a sample of every stream at each time, as one device would send them."""
        if self.present is None:
            return self
        ticks, rows = np.unique(np.rint((self.time_ns - self.time_ns[0]) / self.group.period_ns), return_inverse=True)
        values = np.full((len(self.values), len(ticks), self.values.shape[2]), np.nan)
        truth = np.full(values.shape[:2], ABSENT, object)
        stream, sample = np.nonzero(self.present)
        values[stream, rows[sample]], truth[stream, rows[sample]] = (
            self.values[stream, sample],
            self.truth[stream, sample],
        )
        return Recording(self.group, self.time_ns[0] + ticks.astype(np.int64) * self.group.period_ns, values, truth)
