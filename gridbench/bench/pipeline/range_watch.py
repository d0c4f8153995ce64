"""Notices when a detector's true readings have left the range that it was trained on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.models.card import Card

OUT_OF_RANGE = "out of range"  # the outcome of its notes
MARGIN = 0.05  # of a channel's range, at each end
# It looks at one sample a second. A channel's count rises with each look outside, and falls with each other.
# With no label the cause may be an event, so the count then rises slowly enough for one to pass.
OUTSIDE, OUTSIDE_UNLABELLED, INSIDE = 3, 1, -3
WARNS_AT, HIGHEST_COUNT = 30, 90
NOTED_EVERY_NS = 3600 * SECOND_NS  # at most


@dataclass
class _Excursion:
    """One stream's time outside the range. It is over when every count is back at 0."""

    counts: Ints  # of each channel
    words: str = ""  # once it has lasted long enough


class RangeWatch:
    def __init__(self, detector: str, card: Card, columns: Sequence[int], note: Callable[[Note], None]) -> None:
        """`columns` are the places of the card's channels in a stream."""
        self._detector, self._card, self._note = detector, card, note
        self._ranges = card.trained_range
        column_of = dict(zip(card.channels, columns, strict=True))
        self._columns = [column_of[name] for name in self._ranges]
        low, high = np.reshape(list(self._ranges.values()), (-1, 2)).T
        self._low, self._high = low - MARGIN * (high - low), high + MARGIN * (high - low)
        self._excursions: dict[str, _Excursion] = {}  # by stream
        self._next_note_ns = 0

    @property
    def warning(self) -> str | None:
        """What holds at present."""
        outside = [(stream, one.words) for stream, one in self._excursions.items() if one.words]
        if not outside:
            return None
        stream, words = outside[0]
        others = f" and {len(outside) - 1:,} more" if len(outside) > 1 else ""
        return f"{self._detector} on {stream}{others}: {words}"

    def follow(self, block: Block, elapsed_ns: Ints, previous_ns: Ints) -> None:
        """The times are those of each sample and of the one before it, from its stream's first."""
        if not self._ranges:
            return
        rows = np.flatnonzero(elapsed_ns // SECOND_NS > previous_ns // SECOND_NS)
        if not len(rows):
            return
        # A known event may take the readings anywhere, and says nothing of where the plant is running.
        rows = rows[(block.truth[rows] == NORMAL) | (block.truth[rows] == ABSENT)]
        readings = block.clean[rows][:, self._columns]
        is_outside = (readings < self._low) | (readings > self._high)
        if not self._excursions and not is_outside.any():
            return
        rises = np.where(block.truth[rows] == NORMAL, OUTSIDE, OUTSIDE_UNLABELLED)
        changes = np.where(is_outside, rises[:, None], INSIDE)
        for row, own_readings, own_changes in zip(rows.tolist(), readings, changes, strict=True):
            stream = block.group.streams[block.stream[row]]
            if self._begins_to_warn(stream, own_readings, own_changes):
                self._note_once_in_a_while(block, row, stream, int(elapsed_ns[row]))

    def _begins_to_warn(self, stream: str, readings: Floats, changes: Ints) -> bool:
        excursion = self._excursions.setdefault(stream, _Excursion(np.zeros(len(readings), np.int64)))
        excursion.counts = np.clip(excursion.counts + changes, 0, HIGHEST_COUNT)
        if not excursion.counts.any():
            del self._excursions[stream]
        if excursion.words or excursion.counts.max() < WARNS_AT:
            return False
        excursion.words = self._in_words(readings, excursion.counts >= WARNS_AT)
        return True

    def _in_words(self, readings: Floats, has_left: Flags) -> str:
        """Names the channel that is furthest out, for the width of its range."""
        beyond = np.maximum(self._low - readings, readings - self._high)
        place = int(np.where(has_left, beyond / np.maximum(self._high - self._low, 1e-9), -1).argmax())
        name, (low, high) = list(self._ranges.items())[place]
        decimals = max(0, 2 - math.floor(math.log10(high - low or 1)))  # three digits of the range's width
        reading = f"{readings[place]:.{decimals}f} {self._card.channels[name]}".strip()
        return (
            "its true readings have left the range that it was trained on, so its verdicts may be wrong. "
            f"{name} read {reading}, where training had {low:.{decimals}f} to {high:.{decimals}f}."
        )

    def _note_once_in_a_while(self, block: Block, row: int, stream: str, elapsed_ns: int) -> None:
        time_ns = int(block.time_ns[row])
        if time_ns >= self._next_note_ns:
            text = f"at {elapsed_ns / SECOND_NS:,.0f} s, {self._excursions[stream].words}"
            self._note(Note(time_ns, "doubt", block.group.source, text, self._detector, outcome=OUT_OF_RANGE))
            self._next_note_ns = time_ns + NOTED_EVERY_NS
