"""A run's folder, and the records in its journal. docs/storage.md describes the format."""

import json
import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.blocks import Block, Rows
from gridbench.core.streams import Channel, Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.store import columns, upgrades

FORMAT = 3
MANIFEST, SUMMARY, JOURNAL = "run.json", "summary.json", "journal"
FORWARDED, DISCARDED, CLOCK = "forwarded.json", "discarded.json", "clock.json"
PINS = "pins.json"
CLEAN_PASS = "without-attacks"  # the folder of a run's first pass
VISITS = "drills"  # holds the folder of each drill that was played on a running bench
BENCH, DRILL, REPORT = "bench.yaml", "drill.yaml", "report.html"
THINNED = 1  # the `user_version` of a segment from which retention has deleted records
IS_AN_ALARM = """group_id IS NULL AND instr(data, CAST('"kind": "alarm"' AS BLOB))"""
INDEXES = f"""
CREATE INDEX by_time ON records (kind, last_ns, first_ns);
CREATE INDEX alarms ON records (id) WHERE {IS_AN_ALARM};
"""
SCHEMA = f"""
CREATE TABLE groups (id INTEGER PRIMARY KEY, json TEXT NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, group_id INTEGER, detector TEXT,
    first_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL, rows INTEGER NOT NULL, data BLOB NOT NULL,
    checksum INTEGER NOT NULL
);
CREATE TABLE state (id INTEGER PRIMARY KEY, json TEXT NOT NULL, records INTEGER NOT NULL);
{INDEXES}"""


def segment_path(folder: Path, number: int) -> Path:
    return folder / JOURNAL / f"{number:06d}.sqlite"


def bytes_of(files: Iterable[Path]) -> int:
    """Sum the sizes of a journal's files, of which a live run or retention may remove one at any moment."""
    total = 0
    for file in files:
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def checksum(segment: int, *fields: Any) -> int:
    """Sum a row's other fields with its segment's number, so that a copy under another number is known too."""
    *head, last = fields
    body = last if isinstance(last, bytes) else str(last).encode()
    return zlib.crc32(body, zlib.crc32(json.dumps([segment, *head], default=str).encode()))


def write_json(path: Path, data: Any) -> None:
    """Readers find the old file or the new one, never half of either."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_text(json.dumps(data, indent=1, allow_nan=False) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def group_to_json(group: Group) -> str:
    return json.dumps(asdict(group))


def group_from_json(text: str) -> Group:
    data = json.loads(text)
    channels = tuple(Channel(**channel | {"limits": tuple(channel["limits"])}) for channel in data["channels"])
    return Group(**data | {"channels": channels})


def pack_rows(rows: Rows) -> bytes:
    """Times are stored against the time that they nearly equal, and attacked values only where touched."""
    stored = rows.columns()
    stored["onset_ns"] = np.where(rows.truth == "", 0, rows.time_ns - rows.onset_ns)
    if isinstance(rows, Block):
        stored["pace_ns"] = rows.pace_ns - rows.device_ns
        stored["seen_device_ns"] = rows.seen_device_ns - rows.device_ns
        stored["seen"] = rows.seen[rows.touched]
    return columns.pack(stored)


def unpack_rows(data: bytes, group: Group, detector: str | None) -> Block | Verdicts:
    return _as_rows(columns.unpack(data), group, detector)


def unpack_joined(records: Sequence[bytes], group: Group, detector: str | None) -> Block | Verdicts:
    return _as_rows(columns.unpack_joined(records), group, detector)


def _as_rows(stored: dict[str, Any], group: Group, detector: str | None) -> Block | Verdicts:
    stored["onset_ns"] = stored["time_ns"] - stored["onset_ns"]
    upgrades.add_columns(stored, is_verdicts=detector is not None)
    if detector is not None:
        return Verdicts(group=group, detector=detector, **stored)
    stored["pace_ns"] += stored["device_ns"]
    stored["seen_device_ns"] += stored["device_ns"]
    attacked = stored["seen"]
    stored["seen"] = stored["clean"].copy()
    stored["seen"][stored["touched"]] = attacked
    return Block(group=group, **stored)
