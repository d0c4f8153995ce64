"""The records of a PSS/E raw or rawx file, by section."""

import json
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.raw_fields import SECTIONS, SINCE_VERSION_34, layout
from gridbench.sim.plants.grid.cases.record import CaseRecord, as_number, read_text

VERSIONS = range(32, 36)
LEAST_SECTIONS = 14  # of any whole raw file
GNE_VALUES_ON_A_LINE = 10
BRANCH_FIELDS_IN_VERSION_33 = 24
OLD_LAYOUT = "old layout"  # not a section, but the place from which a file was read as of version 33

# A name may hold an apostrophe, so a quote ends it only where another field can follow.
_FIELD = re.compile(
    r"""('[^']*'(?=\s*(?:[,/'"\d.+-]|$))|'.{0,80}?'(?=\s*(?:[,/]|$)|\s+[\d'])|"[^"]*"|[^,\s/]+|(?=,)|/.*)\s*,?\s*"""
)

Sections = defaultdict[str, list[CaseRecord]]


def read_raw(path: Path) -> Sections:
    return _RawReader(path).sections()


def read_rawx(path: Path) -> Sections:
    try:
        document = json.loads(read_text(path), parse_int=str, parse_float=str, strict=False)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}, line {error.lineno}: a rawx file is JSON, and this is not, or is cut short") from None
    except RecursionError:
        raise BadInput(f"{path}: its brackets are nested too deeply") from None
    network = document.get("network") if isinstance(document, dict) else None
    if not isinstance(network, dict):
        raise BadInput(f"{path}: a rawx file has its tables under `network`")
    sections: Sections = defaultdict(list)
    for name, table in network.items():
        sections[name] = list(_rows(path, name, table))
    if not sections["caseid"]:
        raise BadInput(f"{path}: it has no table `caseid`")
    return sections


def _rows(path: Path, name: str, table: Any) -> Iterator[CaseRecord]:
    if not (isinstance(table, dict) and all(isinstance(table.get(key, []), list) for key in ("fields", "data"))):
        raise BadInput(f"{path}: the table `{name}` needs the lists `fields` and `data`")
    fields, rows = table.get("fields", []), table.get("data", [])
    if not all(isinstance(row, list) for row in rows):  # a table of one row is written flat
        rows = [rows]
    for number, row in enumerate(rows, start=1):
        if len(row) > len(fields):
            raise BadInput(f"{path}, row {number} of `{name}`: it has {len(row)} values for {len(fields)} fields")
        words = {str(key).lower(): str(value) for key, value in zip(fields, row, strict=False) if value is not None}
        yield CaseRecord(path, f"row {number} of `{name}`", words)


class _Line(NamedTuple):
    number: int
    text: str

    @property
    def fields(self) -> list[str]:
        return [field for field in _FIELD.findall(self.text.strip()) if not field.startswith("/")]

    @property
    def place(self) -> str:
        return f"line {self.number}"


class _RawReader:
    def __init__(self, path: Path) -> None:
        self._path = path
        texts = read_text(path).rstrip().split("\n")
        self._last_line = len(texts)
        lines = [_Line(*one) for one in enumerate(texts, start=1) if not one[1].lstrip().startswith("@!")]
        if not (lines and lines[0].fields):
            raise BadInput(f"{path}, line 1: a PSS/E raw file begins with its base and its version")
        self._header = self._record(lines[0], layout("caseid", VERSIONS[0])[0])
        self._version = self._checked_version()
        self._sections: Sections = defaultdict(list, caseid=[self._header])
        after_titles = lines[3:]
        self._lines = deque(line for line in after_titles if line.text.strip()[:1] not in ("", "/"))

    def _checked_version(self) -> int:
        version = self._header.text("rev")
        if as_number(version) in VERSIONS:
            return self._header.whole("rev")
        found = f"it is of version {version[:20]}" if version else "it names no version, so it is an old one, before 31"
        raise BadInput(f"{self._header.where()}: {found}; save it as one of versions {VERSIONS[0]} to {VERSIONS[-1]}")

    def sections(self) -> Sections:
        sections = self._sections
        order = [name for name in SECTIONS if self._version >= 34 or name not in SINCE_VERSION_34]
        section, ended = order[0], 0
        while self._lines:
            line = self._lines.popleft()
            first = "".join(line.fields[:1])
            if first.upper() == "Q":
                return sections
            if first == "0":
                ended += 1
                if section == order[-1]:
                    return sections
                section = _named_next(line) or order[(order.index(section) + 1) if section in order else -1]
                continue
            if section == "general" and first.isdecimal():  # many files of version 34 have no such section
                section = "bus"
            sections[section] += self._records(section, line)
            if section == "sub":  # it comes last, and has sections of its own
                return sections
        if ended < LEAST_SECTIONS:
            raise self._cut_short(f"after {ended} sections and with no line `Q`")
        return sections

    def _cut_short(self, where: str) -> BadInput:
        return BadInput(
            f"{self._path}: it ends at line {self._last_line}, {where}, so it is cut short or is no PSS/E raw file"
        )

    def _record(self, line: _Line, names: list[str]) -> CaseRecord:
        return CaseRecord(self._path, line.place, dict(zip(names, line.fields, strict=False)))

    def _next_line(self, record: CaseRecord) -> _Line:
        if not self._lines:
            raise self._cut_short(f"within the record of {record.place}")
        return self._lines.popleft()

    def _records(self, section: str, line: _Line) -> list[CaseRecord]:
        if section == "impcor":
            return self._points_of_table(line)
        if section == "acline" and self._is_branch_of_version_33(line):
            self._version = 33
            self._sections[OLD_LAYOUT].append(self._record(line, []))
        first_names, *further = layout(section, self._version)
        record = self._record(line, first_names)
        if section == "transformer" and not record.whole("kbus", 0):
            further = [further[0], further[1], ["windv2", "nomv2"]]
        for names in further:
            later = self._next_line(record)
            record.words |= self._record(later, names).words
            record.later_places |= dict.fromkeys(names, later.place)
        for _ in range(self._lines_not_read(section, record, line)):
            self._next_line(record)
        return [record]

    def _is_branch_of_version_33(self, line: _Line) -> bool:
        """Some programs write 34 over such records. They have a rating where later ones have a name."""
        name = self._record(line, layout("acline", self._version)[0]).words.get("name", "")
        if math.isnan(as_number(name)) or len(line.fields) > BRANCH_FIELDS_IN_VERSION_33:
            return False
        if self._version > 34:  # its generators could be of either version
            cause = f"this branch is laid out as in version 33, and the first line says {self._version}"
            raise BadInput(f"{self._path}, {line.place}: {cause}")
        return True

    def _lines_not_read(self, section: str, record: CaseRecord, line: _Line) -> int:
        if section == "ntermdc":
            return record.whole("nconv") + record.whole("ndcbs") + record.whole("ndcln")
        if section == "gne":
            names = ("nreal", "nintg", "nchar")
            after_buses = line.fields[3 + record.whole("nterm", 1) :]
            record.words |= dict(zip(names, after_buses, strict=False))
            return 1 + sum(math.ceil(record.whole(name, 0) / GNE_VALUES_ON_A_LINE) for name in names)
        return 0

    def _points_of_table(self, line: _Line) -> list[CaseRecord]:
        """A record for each point of an impedance-correction table, as a rawx file has them."""
        table, *words = line.fields
        names = ("tap", "refact", "imfact") if self._version >= 34 else ("tap", "refact")
        # With three words to a point, only the first line of a table has one left over.
        while self._version >= 34 and self._lines and len(self._lines[0].fields) % 3 == 0:
            words += self._lines.popleft().fields
        points = (dict(zip(names, words[start:], strict=False)) for start in range(0, len(words), len(names)))
        return [CaseRecord(self._path, line.place, {"itable": table, **point}) for point in points]


def _named_next(line: _Line) -> str | None:
    """A file that was written by hand may leave out empty sections, and say which one comes next."""
    return next((name for name, title in SECTIONS.items() if f"BEGIN {title} DATA" in line.text.upper()), None)
