"""A record of a network file, which knows its place and refuses a field that is not what it must be."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from gridbench.core.errors import BadInput

MAX_FILE_BYTES = 20_000_000
LARGEST = 1e12  # of any field but a limit


def read_text(path: Path) -> str:
    """Only names and comments hold anything but ASCII, and neither is used."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: a case's file may have at most {MAX_FILE_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if "\0" in text.rstrip("\0"):
        raise BadInput(f"{path}: it is not plain text; save it as ASCII or UTF-8")
    return text.rstrip("\0\x1a")


def as_number(word: str) -> float:
    """NaN for a word that is no number."""
    try:
        return float(word.upper().replace("D", "E"))  # Fortran writes 1D-3
    except ValueError:
        return math.nan


@dataclass
class CaseRecord:
    """A field that is empty or absent has the default that its reader gives, and without one it is needed."""

    path: Path
    place: str  # such as "line 12"
    words: dict[str, str]
    later_places: dict[str, str] = field(default_factory=dict)  # of the fields on its further lines

    def where(self, name: str = "") -> str:
        return f"{self.path}, {self.later_places.get(name, self.place)}"

    def error(self, name: str, cause: str) -> BadInput:
        return BadInput(f"{self.where(name)}: {name.upper()} {cause}")

    def text(self, name: str, default: str = "") -> str:
        return self.words.get(name, "").strip("'\" ") or default

    def limit(self, name: str, default: float | None = None) -> float:
        """A number that may be infinite."""
        word = self.text(name)
        if not word:
            if default is None:
                raise self.error(name, "is missing")
            return default
        if math.isnan(number := as_number(word)):
            raise self.error(name, f"is {word[:40]!r}, which is not a number")
        return number

    def number(self, name: str, default: float | None = None) -> float:
        number = self.limit(name, default)
        if abs(number) > LARGEST:
            raise self.error(name, f"is {number:g}, which is far too large")
        return number

    def positive(self, name: str, default: float | None = None) -> float:
        number = self.number(name, default)
        if number < 1 / LARGEST:
            raise self.error(name, f"is {number:g}, and must be above 0")
        return number

    def whole(self, name: str, default: int | None = None) -> int:
        number = self.number(name, default)
        if number != round(number):
            raise self.error(name, f"is {number:g}, and must be a whole number")
        return round(number)

    def code(self, name: str, default: int | None, choices: Collection[int]) -> int:
        code = self.whole(name, default)
        if code not in choices:
            raise self.error(name, f"is {code}, and must be one of {', '.join(map(str, choices))}")
        return code

    def pair(self, real: str, imaginary: str) -> complex:
        return complex(self.number(real, 0), self.number(imaginary, 0))

    def reactive_share(self, name: str) -> float:
        """The Mvar for each MW at a field's power factor, with that factor's sign."""
        factor = self.number(name, 1)
        if not 1e-3 <= abs(factor) <= 1:
            raise self.error(name, f"is {factor:g}, which is not a power factor")
        return math.sqrt(1 - factor**2) / factor
