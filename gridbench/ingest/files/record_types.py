"""Text files in which each line begins with the type of its record, so that one file can hold several tables."""

import re
from itertools import pairwise, takewhile
from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.ingest.files.cells import is_value
from gridbench.ingest.files.options import ask

HEAD_BYTES, NAMED = 2**16, 12
_SEPARATOR = r'"?[,;\t|] *"?'
_LETTER = re.compile(r'"?([A-Z])"?[,;\t|]')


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
    cells = [re.escape(cell.strip()) for cell in record_type.split(",")]
    start = ('"?' + _SEPARATOR.join(cells) + '"?[,;\t|]').encode(errors="replace")
    first = re.search(rb"(?m)^" + start, data)
    if first is None:
        raise BadInput(f"{path}: no line begins with the record type {record_type!r}")
    above = data[: first.start()]
    *titles, header = above.rstrip().split(b"\n")
    names = re.split(rb"[,;\t|]", header, maxsplit=len(cells))[-1]
    body = re.sub(rb"(?m)^(?:" + start + rb"|.+)", b"", data[first.start() :])
    return b"\n" * len(titles) + names + b"\n" * (above.count(b"\n") - len(titles)) + body


def _record_types(data: bytes) -> list[str]:
    """Find the types that have headers, if the file's first lines each begin with a letter that stands alone."""
    head = [line for line in _text(data[:HEAD_BYTES]).split("\n") if line.strip(",; \t\r")][:5]
    if not all(map(_LETTER.match, head)):
        return []
    letter = next((_cells(header)[0] for header, row in pairwise(head) if _type_under(header, row)), None)
    if letter is None:
        return []
    pairs = re.findall(rf'\n("?{letter}{_SEPARATOR}.*)(?=\n\s*(.*))', "\n" + _text(data))
    return list(dict.fromkeys(filter(None, (_type_under(header, row) for header, row in pairs))))


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")  # what is not UTF-8 is refused later, with its line


def _cells(line: str) -> list[str]:
    return re.split(_SEPARATOR, line.strip().strip('"'))


def _type_under(header: str, row: str) -> str:
    """Give the row's letter and the cells that it shares with its header, or nothing if that is no header."""
    names, cells = _cells(header), _cells(row)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(names[1:], cells[1:], strict=False))))
    is_header = not any(map(is_value, names[1 + shared :])) and any(map(is_value, cells[1 + shared :]))
    return ",".join(cells[: 1 + shared]) if shared and is_header and names[0] != cells[0] else ""
