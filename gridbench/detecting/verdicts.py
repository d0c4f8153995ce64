"""Blocks of verdicts. Each of their columns is declared here, and nowhere else."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from gridbench.core.arrays import Flags, Floats, Ints, Labels
from gridbench.core.blocks import Block, Rows
from gridbench.core.labels import ABSENT, NORMAL


class Column(NamedTuple):
    """All that the journal, its older formats, exports and InfluxDB must know of one column of the verdicts."""

    absent: float | int | bool | str  # what it holds where no answer set it, which also gives its type
    is_exported: bool = True
    is_a_flag_in_influxdb: bool = False  # it is 1 or 0, and left out where it is NaN

    def filled(self, count: int) -> NDArray[Any]:
        column = np.empty(count, object if isinstance(self.absent, str) else type(self.absent))
        column.fill(self.absent)  # which takes half the time of np.full
        return column


_LABEL, _NUMBER, _FLAG = Column(ABSENT), Column(math.nan), Column(False)
_PROOF = Column(math.nan, is_a_flag_in_influxdb=True)


@dataclass
class Verdicts(Rows):
    """What one detector said of both twins. These properties are the scoring rules.

    A number is NaN where it does not apply. Exports have the columns in this order, so a new one goes last.
    """

    detector: str
    clean_truth: Labels  # differs from `truth` only for a detector of attacks
    clean: Annotated[Labels, _LABEL]
    seen: Annotated[Labels, _LABEL]
    clean_confidence: Annotated[Floats, _NUMBER]
    seen_confidence: Annotated[Floats, _NUMBER]
    touched: Annotated[Flags, _FLAG]  # an attack acted on something in the window
    failed: Annotated[Flags, Column(False, is_exported=False)]  # the detector raised or returned NaN, on either twin
    strength: Annotated[Floats, _NUMBER]  # a monitor's estimate of an attack's size
    certified_losses: Annotated[Floats, _PROOF]  # 1 if the attacked verdict is proved to survive more lost sensors
    certified_change: Annotated[Floats, _PROOF]  # the same, for any small change
    latency_ms: Annotated[Floats, _NUMBER]  # in a live run, from the sample's arrival until the verdict existed
    # How many due verdicts the row stands for. It is more than 1 only in a very long gap. It is 0 for a sample on which
    # none is due: such a row only shows an event to the scoring, and is not stored.
    ticks: Annotated[Ints, Column(1)]
    skipped: Annotated[Flags, _FLAG]  # the detector had no time for it
    device_ns: Annotated[Ints, Column(0)]  # of the window's newest sample; 0 if that never came
    clean_score: Annotated[Floats, _NUMBER]  # of a detector that has a threshold
    seen_score: Annotated[Floats, _NUMBER]
    certified_liars: Annotated[Floats, _PROOF]  # 1 if the attacked verdict is proved to survive a guard's liars
    clean_certified_liars: Annotated[Floats, _NUMBER]  # the same, of the clean twin's verdict
    suspect: Annotated[Labels, _LABEL]  # the sensors that a guard takes to be lying, if any
    suspect_lied: Annotated[Floats, _NUMBER]  # 1 if an attack had changed them, else 0
    one_twin: Annotated[Flags, Column(False, is_exported=False)]  # a device was fed only the attacked one
    unarmed: Annotated[Flags, _FLAG]  # `seen` is under a shadow or an unarmed drill, so `clean` was acted on

    @classmethod
    @cache
    def declared(cls) -> dict[str, Column]:
        return {one.name: get_args(one.type)[1] for one in fields(cls) if get_origin(one.type) is Annotated}

    @classmethod
    def absent(cls, rows: Rows, detector: str, truth: Labels, ticks: Ints) -> "Verdicts":
        count = len(rows)
        columns = {name: column.filled(count) for name, column in cls.declared().items()}
        columns["ticks"] = ticks
        if isinstance(rows, Block):
            columns["device_ns"] = rows.device_ns
        return cls(rows.group, rows.stream, rows.time_ns, truth, rows.onset_ns, detector, truth, **columns)

    def set(self, rows: Ints | slice, columns: Mapping[str, Any]) -> None:
        for name, values in columns.items():
            getattr(self, name)[rows] = values

    def due(self) -> "Verdicts":
        return self if self.ticks.all() else self.take(self.ticks > 0)

    @property
    def given_ns(self) -> Ints:
        """When each verdict came to exist."""
        return self.time_ns + np.rint(np.nan_to_num(self.latency_ms) * 1e6).astype(np.int64)

    @property
    def acted_on(self) -> Labels:
        """The verdicts that actions, alerts and the history of alarms follow."""
        return np.where(self.unarmed, self.clean, self.seen)

    def as_acted_on(self) -> "Verdicts":
        """Return the same verdicts, with their labels as they would be without any unarmed attack."""
        truth = np.where(self.unarmed, self.clean_truth, self.truth)
        return replace(self, seen=self.acted_on, truth=truth, touched=self.touched & ~self.unarmed)

    @property
    def available(self) -> Flags:
        return self.seen != ABSENT

    @property
    def compared(self) -> Flags:
        """The verdicts that bear on SOP. One that is absent with no attack to blame bears on availability alone."""
        return (self.available | self.touched) & ~self.one_twin

    @property
    def changed(self) -> Flags:
        return self.compared & ((self.seen != self.clean) | ~self.available)

    @property
    def labelled(self) -> Flags:
        return self.truth != ABSENT

    @property
    def wrong(self) -> Flags:
        return self.labelled & (self.seen != self.truth)

    @property
    def in_event(self) -> Flags:
        return self.labelled & (self.truth != NORMAL)

    @property
    def misnamed(self) -> Flags:
        """An alarm in an event that names another kind of event."""
        return self.in_event & self.wrong & self.available & (self.seen != NORMAL)

    @property
    def guarded(self) -> Flags:
        return self.certified_liars >= 0

    @property
    def proved_right(self) -> Flags:
        """The clean twin's verdict is right, and the guard's liars could not have changed it."""
        return self.labelled & (self.clean == self.clean_truth) & (self.clean_certified_liars == 1)

    @property
    def labelled_clean(self) -> Flags:
        return self.clean_truth != ABSENT

    @property
    def wrong_clean(self) -> Flags:
        return self.labelled_clean & (self.clean != self.clean_truth)
