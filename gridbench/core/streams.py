"""What flows through the pipeline: blocks of samples, blocks of verdicts, and notes."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Complex = NDArray[np.complex128]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_] | Any  # Any, because NumPy types its reductions as scalars too
Labels = NDArray[np.object_]

NORMAL = "normal"
NORMAL_WORDS = (NORMAL, "natural", "benign", "0", "false", "off")
ABSENT = ""  # no label is known, or no verdict came
BETWEEN_SUSPECTS = " + "  # where a verdict names several
OUT_OF_ORDER = "out_of_order"  # the flag of a sample that a later one overtook
ENDED = "ended"  # the outcome of the note that a recording is over
GPS_UNLOCKED = "gps_unlocked"  # the flag of a sample whose stamp cannot be relied on
MAX_STREAMS = 5000
MAX_CHANNELS = 4500
LARGEST_READING = 1e30  # no sensor means more, and sums of more overflow
RESERVED_CHANNELS = ("time", "run", "source", "stream", "truth", "flag", "device_ns", "lost")  # by InfluxDB's schema


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str = ""
    step: float = 0.0  # the wire's resolution, where it carries whole counts or fixed decimals
    single: bool = False  # the wire carries 32-bit floats
    limits: tuple[float, float] = (-LARGEST_READING, LARGEST_READING)  # what the wire can carry

    def rounded(self, values: Floats) -> Floats:
        """The nearest values that the wire can carry."""
        values = np.minimum(np.maximum(values, self.limits[0]), self.limits[1])
        if self.step:
            return np.rint(values / self.step) / (1 / self.step)
        return values.astype(np.float32).astype(np.float64) if self.single else values


@dataclass(eq=False)
class Group:
    """The streams of one source that share channels and a rate, and so can share arrays."""

    source: str
    channels: tuple[Channel, ...]
    rate_hz: float
    nominal_hz: float | None = None
    streams: list[str] = field(default_factory=list)
    provisional: bool = False  # a stand-in, until the device has described itself
    speed: float = 1.0  # an emulator may play its samples faster or slower than their stamps say
    measures_the_grid: bool = False  # its `frequency` is known to be the grid's, even with no `nominal_hz`
    has_gps: bool = False  # its stamps are from a locked clock, except where a sample is flagged as unlocked

    @cached_property
    def period_ns(self) -> int:
        return round(1e9 / self.rate_hz)

    @cached_property
    def arrival_period_ns(self) -> int:
        """The bench time from one sample to the next."""
        return round(1e9 / self.rate_hz / self.speed)

    @cached_property
    def silent_after_ns(self) -> int:
        """A stream that has been quiet for longer than this is silent."""
        return 1_000_000_000 + 2 * self.arrival_period_ns

    @cached_property
    def age_limit_ns(self) -> int:
        """How late a reading may arrive, and how long after that its verdict may come, and still move hardware."""
        return min(2_000_000_000 + self.arrival_period_ns, 10_000_000_000)

    @cached_property
    def wires(self) -> list[tuple[Channel, Ints]]:
        """Each kind of rounding among the channels, with the columns that have it."""
        kinds = [replace(channel, name="", unit="") for channel in self.channels]
        return [(kind, np.flatnonzero([other == kind for other in kinds])) for kind in dict.fromkeys(kinds)]

    @cached_property
    def sensors(self) -> Flags:
        return sensor_channels(self.channel_names)

    @cached_property
    def frequency_columns(self) -> list[int]:
        """The columns that are known to hold the grid's frequency, and so can be checked for sense."""
        if not (self.measures_the_grid or self.nominal_hz):  # a drive's, say, can be anything
            return []
        return [index for index, one in enumerate(self.channels) if (one.name, one.unit) == ("frequency", "Hz")]

    def impossible(self, values: Floats) -> Flags:
        """The readings that no sensor means. The last axis is the channels."""
        impossible = np.abs(values) > LARGEST_READING
        for column in self.frequency_columns:
            impossible[..., column] |= implausible(values[..., column], self.nominal_hz)
        return impossible

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]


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
        return tuple(item.name for item in fields(cls) if item.name not in ("group", "detector"))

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
    held_back: Floats  # the readings that no sensor means, which `clean` lacks so that no detector gets them; else NaN
    stale: Flags  # it was too old to move hardware; known only in a live run, for the sources that actions follow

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
        )

    def untouched(self) -> "Block":
        block = self.of_clean(self, self.pace_ns, self.device_ns, self.clean, self.flag)
        block.held_back, block.stale = self.held_back, self.stale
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
    def available(self) -> Flags:
        return self.seen != ABSENT

    @property
    def compared(self) -> Flags:
        """The verdicts that bear on SOP. One that is absent with no attack to blame bears on availability alone."""
        return (self.available & (self.clean != ABSENT)) | self.touched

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
    def guarded(self) -> Flags:
        return self.certified_liars >= 0

    @property
    def proved_right(self) -> Flags:
        """The clean twin's verdict is right, and the guard's liars could not have changed it."""
        return self.labelled & (self.clean == self.clean_truth) & (self.clean_certified_liars == 1)

    @property
    def wrong_clean(self) -> Flags:
        return (self.clean_truth != ABSENT) & (self.clean != self.clean_truth)


NoteKind = Literal[
    "attack",
    "command",
    "scenario",  # one of the events of `event: random`
    "event",
    "alarm",
    "action",
    "link",
    "mark",
    "truth",
    "learning",
    "failure",
    "slow",
    "clock",
    "plant",
    "state",  # the true label of a stream that no detector watches
]


@dataclass(frozen=True)
class Note:
    """Something that happened. What lasts is noted when it starts, and again, under the same key, when it ends."""

    time_ns: int
    kind: NoteKind
    subject: str  # a stream, a source, or a step of the timeline
    text: str
    detector: str = ""
    end_ns: int | None = None
    outcome: str = ""
    delay_s: float | None = None
    identified: bool | None = None  # of a true event that has ended
    device_ns: int | None = None  # of the sample with which an alarm or a true event began
    words: str = ""  # of a step, as people read it
    element: str = ""  # of a step that is an event: the labels under which a diagram shows where
    targets: Sequence[str] = ()  # of a step that is an attack

    @property
    def title(self) -> str:
        """Of a step, as every screen names it."""
        return f"{self.subject}: {self.words or self.text}"

    @property
    def key(self) -> tuple[int, str, str, str]:
        return self.time_ns, self.kind, self.subject, self.detector


def as_label(text: str) -> str:
    """A true label as a person or a device wrote it. Letter case does not count, and there are many words for calm."""
    label = unicodedata.normalize("NFKC", text).casefold().rstrip(".\0")
    return NORMAL if label in NORMAL_WORDS else label


def sensor_of(channel: str) -> str:
    """A grid's bus16_voltage and bus16_angle are read by one sensor, bus16.

    So are pmus/2.voltage and pmus/2.angle, in a joined stream. Any other channel is a sensor by itself.
    """
    of_an_element = re.fullmatch(r"((?:.+\.)?(?:bus\d+|gen\d+(?:-\d+)?))_.+", channel)
    shared = of_an_element or re.fullmatch(r"(.+/.+)\.[^.]+", channel)
    return shared[1] if shared else channel


def sensors_of(channels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(sensor_of, channels)))


def sensor_channels(channels: Iterable[str]) -> Flags:
    """Which channels each sensor reads: sensors by channels."""
    sensors = np.array([sensor_of(channel) for channel in channels])
    return np.array(list(dict.fromkeys(sensors.tolist())))[:, None] == sensors


def implausible(frequency_hz: Floats, nominal_hz: float | None) -> Flags:
    low_hz, high_hz = (0.8 * nominal_hz, 1.2 * nominal_hz) if nominal_hz else (40.0, 72.0)
    return (frequency_hz < low_hz) | (frequency_hz > high_hz)


def distinct(texts: Sequence[str]) -> tuple[list[str], Ints]:
    """In the order in which they first come, and for each text its place among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    if len(places) == 1:
        return list(places), np.zeros(len(texts), np.int64)
    return list(places), np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def finite(value: float) -> float | None:
    """JSON has no NaN: what cannot be known is null."""
    return float(value) if math.isfinite(value) else None


def grown(array: NDArray[Any], rows: int, fill: object) -> NDArray[Any]:
    """`array` with at least `rows` rows. It doubles, because streams appear one by one."""
    if rows <= len(array):
        return array
    extra = np.full((max(rows, 2 * len(array)) - len(array), *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, extra])
