"""Text files in which each line begins with the type of its record, so that one file can hold several tables."""

import re
from itertools import pairwise, takewhile
from pathlib import Path

from gridbench.errors import BadInput
from gridbench.ingest.files.cells import is_value
from gridbench.ingest.files.options import ask

HEAD_BYTES, NAMED = 2**16, 12
_SEPARATOR = rb"[,;\t|]"


def chosen_record_type(path: Path, data: bytes, wanted: str | None) -> str | None:
    """Name the type to read: the one that is wanted, or the file's only one. Most files have none."""
    found = _record_types(data)
    fitting = [one for one in found if wanted is None or f"{one},".startswith(f"{wanted},")]
    if len(fitting) > 1:
        cause = f"its lines begin with several record types: {'; '.join(fitting[:NAMED])}"
        raise BadInput(f"{path}: {cause}. Choose one: {ask('record_type', fitting[0])}")
    return fitting[0] if fitting else wanted


def only_records_of(path: Path, data: bytes, record_type: str) -> bytes:
    """Keep those lines and the header above the first, without the type's cells. Other lines become empty."""
    start = re.escape(record_type.encode(errors="replace")) + _SEPARATOR
    first = re.search(rb"(?m)^" + start, data)
    if first is None:
        raise BadInput(f"{path}: no line begins with the record type {record_type!r}")
    *titles, header = data[: first.start()].splitlines() or [b""]
    names = re.split(_SEPARATOR, header, maxsplit=len(re.findall(_SEPARATOR, first[0])))[-1]
    above = b"\n" * len(titles) + names + b"\n" if first.start() else b""
    return above + re.sub(rb"(?m)^(?:" + start + rb"|.+)", b"", data[first.start() :])


def _record_types(data: bytes) -> list[str]:
    """Find the types that have headers, if the file's first lines each begin with a letter that stands alone."""
    head = data[:HEAD_BYTES].removeprefix("\ufeff".encode()).splitlines()[:5]
    if not all(re.match(rb"[A-Z],", line) for line in head):
        return []
    letter = next((header[:1] for header, row in pairwise(head) if _type_under(header, row)), None)
    if letter is None:
        return []
    pairs = re.findall(rb"\n(" + letter + rb",.*)(?=\n(.*))", b"\n" + data.removeprefix("\ufeff".encode()))
    return list(dict.fromkeys(filter(None, (_type_under(header, row) for header, row in pairs))))


def _type_under(header: bytes, row: bytes) -> str:
    """Give the row's letter and the cells that it shares with its header, or nothing if that is no header."""
    names, cells = (line.decode(errors="replace").replace('"', "").strip().split(",") for line in (header, row))
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(names[1:], cells[1:], strict=False))))
    is_header = not any(map(is_value, names[1 + shared :])) and any(map(is_value, cells[1 + shared :]))
    return ",".join(cells[: 1 + shared]) if shared and is_header and names[0] != cells[0] else ""
