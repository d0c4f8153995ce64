"""A labelled series, whether it was read from a file, taken from a run, or simulated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gridbench.streams import Floats, Group, Ints, Labels


@dataclass(frozen=True)
class Recording:
    """The streams of one group, sampled at the same times."""

    group: Group
    time_ns: Ints
    values: Floats  # streams by samples by channels
    truth: Labels  # streams by samples

    @classmethod
    def evenly_spaced(cls, group: Group, values: Floats, truth: Labels) -> "Recording":
        """Simulated streams, which are numbered and begin at time 0."""
        streams = [f"{group.source}/{number}" for number in range(len(values))]
        return cls(replace(group, streams=streams), np.arange(values.shape[1]) * group.period_ns, values, truth)

    def __len__(self) -> int:
        return len(self.time_ns)

    def each_stream(self) -> Iterator["Recording"]:
        for number, name in enumerate(self.group.streams):
            own = slice(number, number + 1)
            yield Recording(replace(self.group, streams=[name]), self.time_ns, self.values[own], self.truth[own])
