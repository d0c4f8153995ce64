"""What every study is given, and the list of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# Each is a module here with a function `run(setup) -> Findings`. The value says whether it reads --data.
STUDIES = {
    "noise": False,
    "shift": False,
    "deletion": True,
    "tuning": True,
    "fdi": False,
    "radio": False,
    "pressurizer": False,
}


@dataclass(frozen=True)
class StudySetup:
    quick: bool
    seed: int
    data: Path | None

    def pick(self, full: T, quick: T) -> T:
        return quick if self.quick else full
