"""The recent past of a group's streams, both twins, and the one rule by which windows are cut from it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from gridbench.streams import Block, Floats, Group, Ints, grown

MAX_RUN = 64  # rows of one stream in one block
NEAR = 0.75  # of the stream's period


@dataclass
class AttackInput:
    """The attacked twin as it reaches one step of the timeline: after the steps above it, and before the rest."""

    values: Floats
    device_ns: Ints


class History:
    """Ring buffers. A position counts a stream's samples from 0; a slot is where one lies in the ring."""

    def __init__(self, group: Group, span_s: float) -> None:
        self.group = group
        self._depth = math.ceil(1.25 * span_s * group.rate_hz) + 4
        self._ring = self._depth + MAX_RUN
        slots, channels = self._ring + 1, len(group.channels)  # the extra slot stays empty, for what is not found
        self.count = np.zeros(0, np.int64)
        self.first_ns = np.zeros(0, np.int64)
        self.pace_ns = np.zeros((0, slots), np.int64)
        self.device_ns = np.zeros((0, slots), np.int64)
        self.clean = np.zeros((0, slots, channels))
        self.seen = np.zeros((0, slots, channels))
        self.touched = np.zeros((0, slots, channels), bool)
        self.attack_inputs: dict[int, AttackInput] = {}  # by the step's place in the timeline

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
        return self.pace_ns[stream, position % self._ring]

    def locate(self, stream: Ints, position: Ints, ages_ns: Ints) -> tuple[Ints, Ints]:
        """An index into the buffers: for each row and age, the sample nearest to that long before the row.

        It is never a later sample than the row, and it is the empty slot if none is within NEAR of a period.
        """
        stream, position, period_ns = stream[:, None], position[:, None], self.group.period_ns
        wanted_ns = self.pace_at(stream, position) - ages_ns
        oldest = np.maximum(position - self._depth, 0)
        found = np.maximum(position - np.rint(ages_ns / period_ns).astype(np.int64), oldest)
        error_ns = np.abs(self.pace_at(stream, found) - wanted_ns)
        if (error_ns > period_ns // 100).any():  # not evenly spaced, so search
            low = np.broadcast_to(oldest, found.shape)
            high = np.broadcast_to(position, found.shape)
            for _ in range(self._depth.bit_length()):
                middle = (low + high + 1) // 2
                early = self.pace_at(stream, middle) <= wanted_ns
                low, high = np.where(early, middle, low), np.where(early, high, np.maximum(middle - 1, low))
            later = np.minimum(low + 1, position)
            low_ns, later_ns = (np.abs(self.pace_at(stream, side) - wanted_ns) for side in (low, later))
            found = np.where(later_ns < low_ns, later, low)
            error_ns = np.minimum(low_ns, later_ns)
        return stream, np.where(error_ns <= NEAR * period_ns, found % self._ring, self._ring)


def window_ages_ns(window: int, rate_hz: float) -> Ints:
    return np.rint(np.arange(window - 1, -1, -1) * (1e9 / rate_hz)).astype(np.int64)
