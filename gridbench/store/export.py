"""A run's samples, verdicts or events as one CSV or Parquet file."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gridbench.core.blocks import Block
from gridbench.core.errors import BadInput, unknown
from gridbench.core.notes import Note
from gridbench.core.printable import as_text
from gridbench.core.progress import track
from gridbench.detecting.verdicts import Verdicts
from gridbench.store.reader import SLICE_ROWS, START, StoredRun
from gridbench.store.stamps import ClockSteps
from gridbench.store.stretch import BenchStretch

_TIME = pa.timestamp("ns", "UTC")
_TEXT = pa.string()
_NUMBER = pa.float64()
_FLAG = pa.bool_()


def _verdict_types() -> Iterator[tuple[str, Any]]:
    types = {str: _TEXT, float: _NUMBER, bool: _FLAG, int: pa.int64()}
    for name, column in Verdicts.declared().items():
        if name == "device_ns":
            yield "device_time", _TIME
        elif column.is_exported:
            yield name, types[type(column.absent)]


SCHEMAS = {
    "samples": {"time": _TIME, "stream": _TEXT, "channel": _TEXT, "clean": _NUMBER, "seen": _NUMBER}
    | {"device_time": _TIME, "seen_device_time": _TIME, "truth": _TEXT, "unarmed": _FLAG},
    "verdicts": {"time": _TIME}
    | dict.fromkeys(["stream", "detector", "truth"], _TEXT)
    | dict(_verdict_types())
    | {"acted_on": _TEXT},
    "events": {"time": _TIME, "end": _TIME}
    | dict.fromkeys(["kind", "subject", "detector", "text", "outcome"], _TEXT)
    | {"delay_s": _NUMBER, "identified": _FLAG, "device_time": _TIME},
}


def export(run: StoredRun | BenchStretch, to: Path, table: str, overwrite: bool = False, if_empty: str = "") -> int:
    """Returns the number of rows. The file appears only once it is whole. `if_empty` is why to refuse one with none."""
    suffix = to.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise BadInput(f"{to}: the name must end in .csv or .parquet")
    if to.exists() and not overwrite:
        raise BadInput(f"{to} exists already; choose another name, or add --force to replace it")
    csv_unit = None
    if suffix == ".csv":  # after a step of the clock, only the nanoseconds tell a repeated hour from the first
        runs = run.runs if isinstance(run, BenchStretch) else [run]
        csv_unit = "ns" if any(one.clock_steps().steps for one in runs) else "us"
    partial = to.with_name(f".{to.name}.{os.getpid()}.partial")
    rows = 0
    types = SCHEMAS[table]
    if suffix == ".csv":
        types = {name: _TEXT if kind == _TIME else kind for name, kind in types.items()}
    schema = pa.schema(types)
    try:
        with partial.open("wb") as file:
            if suffix == ".csv":
                file.write(",".join(types).encode() + b"\n")
                writer = pyarrow.csv.CSVWriter(
                    file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False)
                )
            else:
                writer = pyarrow.parquet.ParquetWriter(file, schema)
            with writer:
                for columns in _chunks(run, table):
                    arrays = [_array(columns[name], kind, csv_unit) for name, kind in SCHEMAS[table].items()]
                    writer.write_table(pa.table(arrays, schema=schema))
                    rows += len(arrays[0])
        if if_empty and not rows:
            raise BadInput(if_empty)
        partial.replace(to)
    except OSError as error:
        raise BadInput(f"{to}: cannot be written: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)
    return rows


def _array(values: Any, kind: Any, csv_unit: Any = None) -> Any:
    """With a unit for its times, it is for a CSV file."""
    if kind == _TEXT:
        shown = {text: (as_text(text) if csv_unit else text) or None for text in set(values)}
        return pa.array([shown[text] for text in values], _TEXT)
    if kind != _TIME:
        return pa.array(values, kind, from_pandas=True)
    time_ns = np.asarray(values, np.int64)
    if csv_unit:
        return pa.array(np.datetime_as_string(time_ns.astype("datetime64[ns]"), csv_unit, "UTC"), _TEXT, time_ns == 0)
    return pa.array(time_ns, mask=time_ns == 0).cast(kind)


def _chunks(run: StoredRun | BenchStretch, table: str) -> Iterator[dict[str, Any]]:
    steps = run.clock_steps()
    if table == "events":
        stored = run.notes(as_stored=True) if isinstance(run, BenchStretch) else run.notes()
        notes = (_note(note, steps) for note in stored)
        while some := list(islice(notes, SLICE_ROWS)):
            yield {name: [note[name] for note in some] for name in SCHEMAS[table]}
        return
    for rows in track(run.slices(table), "Exporting", run.rows_after(START, table) // SLICE_ROWS + 1):
        if parts := [_samples(part) if isinstance(part, Block) else _verdicts(part) for part in rows]:
            columns = {name: np.concatenate([part[name] for part in parts]) for name in SCHEMAS[table]}
            order = np.argsort(columns["time"], kind="stable")
            columns["time"] = steps.stamps(columns["time"])
            yield {name: column[order] for name, column in columns.items()}


def _samples(block: Block) -> dict[str, Any]:
    channels = np.array(block.group.channel_names, dtype=object)
    return {
        "time": np.repeat(block.time_ns, len(channels)),
        "stream": np.repeat(block.stream_names(), len(channels)),
        "channel": np.tile(channels, len(block)),
        "clean": block.measured.ravel(),
        "seen": block.seen.ravel(),
        "device_time": np.repeat(block.device_ns, len(channels)),
        "seen_device_time": np.repeat(block.seen_device_ns, len(channels)),
        "truth": np.repeat(block.truth, len(channels)),
        "unarmed": np.repeat(block.unarmed, len(channels)),
    }


def _verdicts(verdicts: Verdicts) -> dict[str, Any]:
    detector = np.full(len(verdicts), verdicts.detector, dtype=object)
    times = {"time": verdicts.time_ns, "device_time": verdicts.device_ns}
    labels = {"stream": verdicts.stream_names(), "detector": detector, "acted_on": verdicts.acted_on}
    return verdicts.columns() | times | labels


def _note(note: Note, steps: ClockSteps) -> dict[str, Any]:
    end_ns = steps.stamp(note.end_ns) if note.end_ns else 0
    return asdict(note) | {"time": steps.stamp(note.time_ns), "end": end_ns, "device_time": note.device_ns or 0}


def read_run(folder: str | Path, table: str = "samples") -> Any:
    """One of a run's tables as a pandas DataFrame."""
    if not isinstance(folder, str | Path):
        raise BadInput(f"a run is the path of its folder, not {type(folder).__name__}")
    if table not in list(SCHEMAS):
        raise BadInput(unknown("table", table, SCHEMAS))
    schema = pa.schema(SCHEMAS[table])
    parts = [
        pa.table([_array(columns[name], kind) for name, kind in SCHEMAS[table].items()], schema=schema)
        for columns in _chunks(StoredRun(Path(folder)), table)
    ]
    return pa.concat_tables([schema.empty_table(), *parts]).to_pandas()
