"""Blocks of samples, as they flow through the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Self

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints, Labels
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group

OUT_OF_ORDER = "out_of_order"  # the flag of a sample that a later one overtook
GPS_UNLOCKED = "gps_unlocked"  # the flag of a sample whose stamp cannot be relied on
ATTACKED_COLUMNS = ("seen", "seen_device_ns", "touched", "attack")  # of a block: all that an attack changes


@dataclass
class Rows:
    """Columns of equal length. Within a stream, rows are in time order."""

    group: Group
    stream: Ints  # index into group.streams
    time_ns: Ints  # bench time
    truth: Labels
    onset_ns: Ints  # when the true label began

    def __len__(self) -> int:
        return len(self.stream)

    @classmethod
    @cache
    def column_names(cls) -> tuple[str, ...]:
        return tuple(item.name for item in fields(cls) if item.name not in ("group", "detector", "marked"))

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.column_names()}

    def take(self, rows: Flags | Ints | slice) -> Self:
        return type(self)(**vars(self) | {name: column[rows] for name, column in self.columns().items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns: Any = {name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.column_names()}
        return cls(**vars(parts[0]) | columns)

    def stream_names(self) -> Labels:
        return np.array(self.group.streams, dtype=object)[self.stream]


@dataclass
class Block(Rows):
    """Samples and their attacked twins. A missing value is NaN."""

    pace_ns: Ints  # the device's time with its jumps taken out; windows are cut by it
    device_ns: Ints
    seen_device_ns: Ints
    clean: Floats  # rows by channels
    seen: Floats
    touched: Flags  # the values that an attack acted on
    flag: Labels  # a doubt about the sample, such as a clock without lock
    attack: Labels  # the kind of the last attack that changed a value, if any did
    held_back: Floats  # impossible or invalid readings, which `clean` lacks so that no detector gets them; else NaN
    stale: Flags  # it was too old to move hardware; known only in a live run, for the sources that actions follow
    unarmed: Flags  # its attack was a shadow's or an unarmed drill's, so proxies and actions had `clean`
    # By bench time, the columns whose quality an attack has set. Only proxies need it, so it is not stored.
    marked: dict[int, set[int]] = field(default_factory=dict)

    @classmethod
    def of_clean(cls, rows: Rows, pace_ns: Ints, device_ns: Ints, clean: Floats, flag: Labels) -> "Block":
        """Samples that no attack has acted on yet."""
        return cls(
            rows.group,
            rows.stream,
            rows.time_ns,
            rows.truth,
            rows.onset_ns,
            pace_ns=pace_ns,
            device_ns=device_ns,
            seen_device_ns=device_ns.copy(),
            clean=clean,
            seen=clean.copy(),
            touched=np.zeros(clean.shape, bool),
            flag=flag,
            attack=np.full(len(clean), ABSENT, object),
            held_back=np.full(clean.shape, np.nan),
            stale=np.zeros(len(clean), bool),
            unarmed=np.zeros(len(clean), bool),
        )

    def untouched(self) -> "Block":
        block = self.of_clean(self, self.pace_ns, self.device_ns, self.clean, self.flag)
        block.held_back, block.stale = self.held_back, self.stale
        return block

    def as_acted_on(self) -> "Block":
        """Return the same samples without any unarmed attack."""
        if not self.unarmed.any():
            return self
        block, armed = self.untouched(), ~self.unarmed
        for name in ATTACKED_COLUMNS:
            getattr(block, name)[armed] = getattr(self, name)[armed]
        return block

    @property
    def measured(self) -> Floats:
        """Every value as it came, also those that are held back from the detectors."""
        return np.where(np.isnan(self.held_back), self.clean, self.held_back)

    def ranks(self) -> Ints:
        """For each row, how many rows of its stream come before it."""
        if len(self.group.streams) == 1:
            return np.arange(len(self))
        order = np.argsort(self.stream, kind="stable")
        ordered = self.stream[order]
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        return ranks
