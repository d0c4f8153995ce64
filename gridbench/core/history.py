"""The recent past of a group's streams, both twins."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridbench.core.arrays import Floats, Ints, grown
from gridbench.core.blocks import Block
from gridbench.core.streams import Group
from gridbench.core.windows import NOT_FOUND, nearest_samples, search_depth

MAX_RUN = 64  # rows of one stream in one block, unless a history is made for more


@dataclass
class AttackInput:
    """The attacked twin as it reaches one step of the timeline: after the steps above it, and before the rest."""

    values: Floats
    device_ns: Ints


class History:
    """Ring buffers. A position counts a stream's samples from 0; a slot is where one lies in the ring."""

    def __init__(self, group: Group, span_s: float, longest_run: int = MAX_RUN) -> None:
        self.group, self.longest_run = group, longest_run
        self._depth = search_depth(span_s, group.rate_hz)
        self._ring = self._depth + longest_run
        slots, channels = self._ring + 1, len(group.channels)  # the extra slot stays empty, for what is not found
        self.count = np.zeros(0, np.int64)
        self.first_ns = np.zeros(0, np.int64)
        self.pace_ns = np.zeros((0, slots), np.int64)
        self.device_ns = np.zeros((0, slots), np.int64)
        self.clean = np.zeros((0, slots, channels))
        self.seen = np.zeros((0, slots, channels))
        self.touched = np.zeros((0, slots, channels), bool)
        self.attack_inputs: dict[int, AttackInput] = {}  # by the step's place in the timeline

    def copy(self) -> "History":
        return deepcopy(self, {id(self.group): self.group})

    def copy_from(self, other: "History") -> None:
        """Become a copy of another history."""
        vars(self).update(vars(other.copy()))

    def append(self, block: Block, ranks: Ints) -> Ints:
        """Remember a block, and return each row's position."""
        if len(self.group.streams) > len(self.count):
            self._grow(len(self.group.streams))
        position = self.count[block.stream] + ranks
        self.count += np.bincount(block.stream, minlength=len(self.count))
        self.first_ns[block.stream[position == 0]] = block.pace_ns[position == 0]
        at = block.stream, position % self._ring
        self.pace_ns[at], self.device_ns[at], self.clean[at] = block.pace_ns, block.device_ns, block.clean
        self.seen[at], self.touched[at] = block.seen, block.touched
        for kept in self.attack_inputs.values():
            kept.values[at], kept.device_ns[at] = block.seen, block.seen_device_ns
        return position

    def _grow(self, streams: int) -> None:
        for name in ("count", "first_ns", "pace_ns", "device_ns", "touched"):
            setattr(self, name, grown(getattr(self, name), streams, 0))
        self.clean = grown(self.clean, streams, np.nan)
        self.seen = grown(self.seen, streams, np.nan)
        for kept in self.attack_inputs.values():
            kept.values = grown(kept.values, streams, np.nan)
            kept.device_ns = grown(kept.device_ns, streams, 0)

    def keep_attack_inputs(self, places: Collection[int]) -> None:
        """A step that is added during a run comes last, so its past input is the attacked twin."""
        self.attack_inputs = {
            place: self.attack_inputs.get(place) or AttackInput(self.seen.copy(), self.device_ns.copy())
            for place in places
        }

    def record_attack(self, block: Block, rows: Ints, position: Ints, place: int) -> None:
        """Remember these rows as the step at this place in the timeline has left them."""
        at = block.stream[rows], position[rows] % self._ring
        self.seen[at], self.touched[at] = block.seen[rows], block.touched[rows]
        for later_place, kept in self.attack_inputs.items():
            if later_place > place:
                kept.values[at], kept.device_ns[at] = block.seen[rows], block.seen_device_ns[rows]

    def pace_at(self, stream: Ints, position: Ints) -> Ints:
        return self.pace_ns.take(stream * (self._ring + 1) + position % self._ring)

    def locate(self, stream: Ints, position: Ints, ages_ns: Ints) -> tuple[Ints, Ints]:
        """An index into the buffers: for each row and age, the nearest sample, or the empty slot if none is near."""
        stream, newest = stream[:, None], position[:, None]
        oldest = np.maximum(newest - self._depth, 0)
        found = nearest_samples(partial(self.pace_at, stream), newest, oldest, ages_ns, self.group.period_ns)
        return stream, np.where(found == NOT_FOUND, self._ring, found % self._ring)


def cut(buffer: NDArray[Any], at: tuple[Ints, Ints], columns: list[int]) -> NDArray[Any]:
    """`buffer[at][:, :, columns]`, in a third of the time."""
    stream, slot = at
    _, slots, channels = buffer.shape
    samples = buffer.reshape(-1, channels).take(stream * slots + slot, axis=0)
    return samples if columns == list(range(channels)) else samples.take(columns, axis=2)
