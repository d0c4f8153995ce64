"""A table as streams: which columns are which sensor's channels."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Floats, Ints, Labels
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import ABSENT, as_label
from gridbench.core.recording import Recording
from gridbench.core.settings import check_name
from gridbench.core.streams import MAX_CHANNELS, RESERVED_CHANNELS, Channel, Group
from gridbench.ingest.files import frequencies, units
from gridbench.ingest.files.cells import check_cells
from gridbench.ingest.files.frequencies import Columns
from gridbench.ingest.files.long_tables import by_sensor, values_by_channel
from gridbench.ingest.files.numbers import is_missing
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.sample_times import sample_times, without_empty_twins
from gridbench.ingest.files.table import UNIT_IN_NAME, Table, bare
from gridbench.wire import fdr

_LABEL = ("label", "truth", "class")
ANY_SOURCE = "recording"
NAMED = 6
RATES_AGREE_WITHIN = 0.1


class Contents(NamedTuple):
    """Where each frequency of a file is a sensor and other columns belong to none, a second recording has them all."""

    recordings: list[Recording]
    remarks: list[str]

    def having(self, channels: Sequence[str]) -> Recording:
        """The first that has these channels, if any has."""
        able = (one for one in self.recordings if set(channels) <= set(one.group.channel_names))
        return next(able, self.recordings[0])


class _Stream(NamedTuple):
    name: str
    time_ns: Ints
    rate_hz: float
    columns: Columns
    labels: Labels


def read_contents(path: Path, options: ReadOptions | None = None, known: Sequence[Group] = ()) -> Contents:
    """A table that has all the channels of one of the `known` groups is a stream of that group."""
    options = options or ReadOptions()
    return as_contents(_read_table(path, options), options, known)


def _read_table(path: Path, options: ReadOptions) -> Table:
    from gridbench.ingest.files.table_reader import read_table  # a slow import, which most runs do not need

    return read_table(path, options)


def describe_file(path: Path, options: ReadOptions, known: Sequence[Group]) -> dict[str, Any]:
    """The table as it stands in the file, and how it would be played, or what that still needs."""
    table = _read_table(path, options)
    summary = table.summary()
    try:
        recordings, remarks = as_contents(table, options, known)
        played = "; and ".join(_in_words(one.group) for one in recordings)
        summary["rate_hz"] = recordings[0].group.rate_hz  # in a long table, that of one sensor
        by_channel = values_by_channel(table).summary()
        summary["channels"] |= by_channel["channels"]
        summary["text_columns"] |= by_channel["text_columns"]
    except BadInput as error:
        played, remarks = str(error).removeprefix(f"{path}: "), table.doubts
    for name, channel in summary["channels"].items():
        channel["unit"] = channel["unit"] or units.at_the_end(name) or None
    return {"kind": "table", "file": str(path)} | summary | {"recording": played, "remarks": remarks}


def _some(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= NAMED else [*names[:NAMED], "..."])


def _in_words(group: Group) -> str:
    noun = "sensor" if len(group.streams) == 1 else "sensors"
    return f"{len(group.streams)} {noun} ({_some(group.streams)}) with {_some(group.channel_names)}"


def as_contents(table: Table, options: ReadOptions, known: Sequence[Group] = ()) -> Contents:
    if {"stream", "channel"} <= table.texts.keys() and "seen" in table.numbers:
        raise BadInput(f"{table.path}: this is the export of a run; give the run's folder instead")
    if table.holds_waveforms:
        raise BadInput(
            f"{table.path}: holds waveforms, at {table.rate_hz:,g} samples a second; gridbench plays readings such as "
            "RMS values, phasors and frequency"
        )
    label_column = next((name for name in (*table.texts, *table.numbers) if bare(name) in _LABEL), None)
    parts = by_sensor(table, options, label_column)
    sensors: list[_Stream] = []
    rest: list[_Stream] = []
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for name, rows in parts.items():
            part = without_empty_twins(rows)
            first, second = _Reader(name, part, options, label_column, part.time_ns is table.time_ns).streams(known)
            sensors += first
            rest += second
    recordings = [_recording(table, streams, options, known) for streams in (sensors, rest) if streams]
    remarks = list(dict.fromkeys(table.doubts))
    if rest:
        remarks.append(f"Each frequency is a sensor. All the columns together are the source `{ANY_SOURCE}`.")
    if recordings[0].group.source == ANY_SOURCE and not options.unit:
        remarks.append(
            f"No column is taken for the grid's frequency. If they all give it, {ask('unit', 'Hz')}, or mHz, "
            "rad/s, rad or deg."
        )
    some_part = next(iter(parts.values()))
    if unplayed := [name for name in (*some_part.texts, *some_part.moments) if name != label_column]:
        remarks.append(f"These columns hold no numbers, and are not played: {_some(unplayed)}.")
    return Contents(recordings, remarks)


class _Reader:
    """Reads the streams of a wide table, or of one sensor's rows of a long one."""

    def __init__(
        self, name: str, table: Table, options: ReadOptions, label_column: str | None, is_whole_file: bool
    ) -> None:
        self._name, self._options = name, options
        self._labels = _labels(table, label_column)
        self._table = replace(
            table, numbers={key: value for key, value in table.numbers.items() if key != label_column}
        )
        if not self._table.numbers:
            raise BadInput(f"{table.path}: holds labels, and no readings")
        self._time_ns, self._rate_hz = sample_times(self._table, options, is_whole_file)

    def streams(self, known: Sequence[Group]) -> tuple[list[_Stream], list[_Stream]]:
        """Return the table's sensors, and a stream of all its columns if the sensors leave any out."""
        chosen = _chosen(self._table, self._options)
        if plant := self._plant(chosen, known):
            return [plant], []
        names = frequencies.frequency_columns(chosen, self._options)
        if not names:
            return [self._stream("", self._plain(list(chosen.numbers)))], []
        if len(names) == 1:
            prefix = frequencies.prefix_of(names[0])
            companions = {title: title.removeprefix(prefix) for title in self._table.numbers if title != names[0]}
            columns, used = frequencies.as_sensor(self._table, names[0], companions, self._options, self._time_ns)
            columns |= self._plain([title for title in chosen.numbers if title not in used], taken=columns)
            return [self._stream("" if self._name else names[0], columns)], []
        sensors, played = self._several(chosen, names)
        is_whole = played >= chosen.numbers.keys()
        return sensors, [] if is_whole else [self._stream("", self._plain(list(chosen.numbers)))]

    def _several(self, table: Table, names: list[str]) -> tuple[list[_Stream], set[str]]:
        """Each frequency is a sensor, with the columns whose names begin as its does."""
        prefixes = [frequencies.prefix_of(name) for name in names]
        sensors, used = [], set[str]()
        for name, prefix in zip(names, prefixes, strict=True):
            is_own = prefix and prefixes.count(prefix) == 1
            own = [title for title in table.numbers if is_own and title.startswith(prefix) and title not in names]
            companions = {title: title.removeprefix(prefix) for title in own}
            columns, taken = frequencies.as_sensor(table, name, companions, self._options, self._time_ns)
            columns |= self._plain([title for title in own if title not in taken], prefix, columns)
            is_hyphenated = is_own and prefix.endswith("-")
            sensors.append(self._stream(prefix.removesuffix("-") if is_hyphenated else name, columns))
            used.update([name, *own])
        return sensors, used

    def _stream(self, column: str, columns: Columns) -> _Stream:
        name = "/".join(filter(None, [self._name, column])) or self._table.path.name.partition(".")[0]
        rows: Any = slice(None)
        if self._table.is_sparse:
            rows = ~np.isnan(list(columns.values())).all(axis=0)
        columns = {channel: values[rows] for channel, values in columns.items()}
        return _Stream(name, self._time_ns[rows], self._rate_hz, columns, self._labels[rows])

    def _plain(self, titles: list[str], prefix: str = "", taken: Columns | None = None) -> Columns:
        """Each under its own name and unit. A unit in brackets is no part of the name."""
        columns: Columns = {}
        names = {*RESERVED_CHANNELS, "unit", *(channel.name for channel in taken or ())}
        for title in titles:
            in_name = UNIT_IN_NAME.fullmatch(title)
            name = (in_name[1] if in_name and in_name[1] and in_name[2] else title).removeprefix(prefix)
            while name in names:
                name += "_"
            names.add(name)
            unit = self._table.stated_unit(title) or units.at_the_end(title)
            try:
                columns[Channel(check_name(name), unit)] = self._table.numbers[title]
            except ValueError as error:
                raise BadInput(f"{self._table.path}: {error}") from None
        return columns

    def _plant(self, table: Table, known: Sequence[Group]) -> _Stream | None:
        titles = {bare(title): title for title in table.numbers}
        for group in known:
            is_frequency = group.channel_names == fdr.CHANNEL_NAMES  # which files hold in many other forms
            if not is_frequency and titles.keys() >= set(group.channel_names):
                own = [titles[name] for name in group.channel_names]
                columns = dict(_plant_column(table, *pair) for pair in zip(own, group.channels, strict=True))
                columns |= self._plain([title for title in table.numbers if title not in own], taken=columns)
                return self._stream("" if self._name else group.streams[0], columns)
        return None


def _unlabelled(shape: tuple[int, ...]) -> Labels:
    return np.broadcast_to(np.array(ABSENT, object), shape)  # which takes no memory


def _labels(table: Table, column: str | None) -> Labels:
    if column is None:
        return _unlabelled((len(table),))
    cells, places = table.distinct(column)
    return np.array([ABSENT if is_missing(cell) else as_label(cell) for cell in cells], object)[places]


def _plant_column(table: Table, title: str, channel: Channel) -> tuple[Channel, Floats]:
    """Degrees become radians. Any other unit stays as the file gives it, so that a detector can refuse it."""
    unit = table.stated_unit(title) or channel.unit
    if (unit, channel.unit) == ("deg", "rad"):
        return Channel(channel.name, "rad"), np.radians(table.numbers[title])
    return Channel(channel.name, unit), table.numbers[title]


def _chosen(table: Table, options: ReadOptions) -> Table:
    if not options.columns:
        return table
    chosen: dict[str, Floats] = {}
    for pattern in options.columns:
        folded = pattern.casefold()
        found = [name for name in table.numbers if folded == name.casefold() or fnmatchcase(name.casefold(), folded)]
        if pattern in table.numbers:
            found = [pattern]
        if not found:
            raise BadInput(f"{table.path}: {unknown('column', pattern, table.numbers)}")
        chosen |= {name: table.numbers[name] for name in found}
    return replace(table, numbers=chosen)


def _recording(table: Table, streams: list[_Stream], options: ReadOptions, known: Sequence[Group]) -> Recording:
    rates_hz = sorted(stream.rate_hz for stream in streams)
    if rates_hz[-1] > (1 + RATES_AGREE_WITHIN) * rates_hz[0]:
        raise BadInput(
            f"{table.path}: its sensors have from {rates_hz[0]:g} to {rates_hz[-1]:g} samples a second; split it"
        )
    channels = _common_channels(table, streams)
    is_aligned = all(np.array_equal(stream.time_ns, streams[0].time_ns) for stream in streams)
    time_ns = streams[0].time_ns if is_aligned else np.unique(np.concatenate([one.time_ns for one in streams]))
    if not is_aligned:
        check_cells(table.path, len(streams) * len(time_ns))
    values = np.full((len(streams), len(time_ns), len(channels)), np.nan)
    is_labelled = any(stream.labels.any() for stream in streams)
    truth = np.full(values.shape[:2], ABSENT, object) if is_labelled else _unlabelled(values.shape[:2])
    present = np.zeros(values.shape[:2], bool)
    places = {name: place for place, name in enumerate(channels)}
    for number, stream in enumerate(streams):
        rows = slice(None) if is_aligned else np.searchsorted(time_ns, stream.time_ns)
        present[number, rows] = True
        if is_labelled:
            truth[number, rows] = stream.labels
        for channel, column in stream.columns.items():
            values[number, rows, places[channel.name]] = column
    values[np.isinf(values)] = np.nan
    sources = (group.source for group in known if list(channels)[: len(group.channels)] == group.channel_names)
    names = [stream.name for stream in streams]
    group = Group(
        next(sources, ANY_SOURCE), tuple(channels.values()), rates_hz[len(rates_hz) // 2], options.nominal_hz, names
    )
    group.has_gps = table.is_of_pmus
    if "frequency" in channels:
        is_told = table.is_of_pmus or options.nominal_hz is not None
        group.measures_the_grid = is_told or frequencies.is_of_a_grid(values[:, :, places["frequency"]])
    return Recording(group, time_ns, values, truth, None if is_aligned else present, table.has_times_of_day)


def _common_channels(table: Table, streams: list[_Stream]) -> dict[str, Channel]:
    channels = {channel.name: channel for stream in streams for channel in stream.columns}
    if len(channels) > MAX_CHANNELS:
        raise BadInput(f"{table.path}: more than the limit of {MAX_CHANNELS:,} channels; choose with --columns")
    measured: dict[str, Channel] = {}
    for stream in streams:
        for channel in (one for one, values in stream.columns.items() if not np.isnan(values).all()):
            if measured.setdefault(channel.name, channel) != channel:
                units = f"{measured[channel.name].unit or 'no unit'} and {channel.unit or 'no unit'}"
                raise BadInput(f"{table.path}: its sensors give {channel.name} in {units}; choose with --columns")
    return channels | measured
