"""What powerio would misread or leave out of a PSS/E raw file."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.errors import BadInput

VERSIONS = ("32", "33", "34", "35")
LEAST_SECTIONS = 14  # of any whole raw file
SECTIONS = (
    *("SYSTEM-WIDE", "BUS", "LOAD", "FIXED SHUNT", "GENERATOR", "BRANCH", "SYSTEM SWITCHING DEVICE", "TRANSFORMER"),
    *("AREA", "TWO-TERMINAL DC", "VSC DC LINE", "IMPEDANCE CORRECTION", "MULTI-TERMINAL DC", "MULTI-SECTION LINE"),
    *("ZONE", "INTER-AREA TRANSFER", "OWNER", "FACTS DEVICE", "SWITCHED SHUNT", "GNE DEVICE", "INDUCTION MACHINE"),
)
SINCE_VERSION_34 = ("SYSTEM-WIDE", "SYSTEM SWITCHING DEVICE")
# The first fields of a record, under the names that a rawx file gives them.
LOAD_FIELDS = ("ibus", "loadid", "stat", "area", "zone", "pl", "ql", "ip", "iq", "yp", "yq")
TRANSFORMER_FIELDS = ("ibus", "jbus", "kbus", "ckt", "cw", "cz", "cm", "mag1", "mag2", "nmet", "name", "stat")

_END_OF_SECTION = re.compile(r"\s*0\s*(?:/.*)?")
_FIELD = re.compile(r"""('[^']*'|"[^"]*"|[^,\s/]+|(?=,)|/.*)\s*,?\s*""")

Record = dict[str, Any]


class RawFile(NamedTuple):
    text: str  # for powerio
    loads: list[Record]
    transformers: list[Record]


def read_rawx(text: str) -> RawFile:
    """Is called once powerio has found the file sound."""
    network = json.loads(text)["network"]

    def records(name: str) -> list[Record]:
        table = network.get(name) or {"fields": [], "data": []}
        return [dict(zip(table["fields"], values, strict=False)) for values in table["data"]]

    return RawFile(text, records("load"), records("transformer"))


def read_raw(path: Path, text: str) -> RawFile:
    """powerio tells the sections by the comments on their last lines. Those are optional, so they are written anew."""
    lines = text.splitlines()
    _check_whole(path, text, lines)
    header = next(place for place, line in enumerate(lines) if not line.startswith("@!"))
    is_recent = _version(path, lines[header], header + 1) >= "34"
    ahead = [name for name in SECTIONS if is_recent or name not in SINCE_VERSION_34]
    records: defaultdict[str, list[list[str]]] = defaultdict(list)
    for place, line in enumerate(lines):
        if place < header + 3 or not line.strip() or line.lstrip().startswith("@!") or len(ahead) < 2:
            continue
        if _END_OF_SECTION.fullmatch(line):
            ended, ahead = ahead[0], _from_the_one_named(ahead[1:], line)
            lines[place] = f"0 / END OF {ended} DATA, BEGIN {ahead[0]} DATA"
            continue
        if ahead[0] == "SYSTEM-WIDE" and line.lstrip()[0].isdigit():  # many files of version 34 have no such section
            ahead = ahead[1:]
        if ahead[0] == "BRANCH":  # a minus sign marks the end that is metered
            lines[place] = re.sub(r"^(\s*\d+[\s,]+)-", r"\1", line)
        records[ahead[0]].append(_fields(line))
    loads = [dict(zip(LOAD_FIELDS, fields, strict=False)) for fields in records["LOAD"]]
    return RawFile("\n".join(lines), loads, list(_transformers(records["TRANSFORMER"])))


def _check_whole(path: Path, text: str, lines: list[str]) -> None:
    """powerio would read a file that was cut short as a smaller grid."""
    sections = sum(bool(_END_OF_SECTION.fullmatch(line)) for line in lines)
    if sections < LEAST_SECTIONS and not re.search(r"(?mi)^\s*Q\s*(?:/|$)", text):
        raise BadInput(
            f"{path}: it ends at line {len(lines)}, after {sections} sections and with no line `Q`, so it "
            "is cut short or is no PSS/E raw file"
        )


def _version(path: Path, header: str, line: int) -> str:
    version = "".join(_fields(header)[2:3])
    if version not in VERSIONS:
        found = f"it is of version {version}" if version else "it names no version, as before version 31"
        raise BadInput(f"{path}, line {line}: {found}; save it as one of versions {VERSIONS[0]} to {VERSIONS[-1]}")
    return version


def _from_the_one_named(sections: list[str], comment: str) -> list[str]:
    """A file that was written by hand may leave out empty sections, and say which one comes next."""
    for place, name in enumerate(sections):
        if re.search(rf"(?i)\bbegin {name} data", comment):
            return sections[place:]
    return sections


def _fields(line: str) -> list[str]:
    return [field for field in _FIELD.findall(line.strip()) if not field.startswith("/")]


def _transformers(lines: list[list[str]]) -> Iterator[Record]:
    while lines:
        record = dict(zip(TRANSFORMER_FIELDS, lines[0], strict=False))
        yield record
        lines = lines[4:] if record.get("kbus", "") in ("", "0") else lines[5:]
