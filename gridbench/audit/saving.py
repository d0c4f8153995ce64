"""Saves drills that are fit to commit: they name each file by its path from their own folder."""

import os
import re
from itertools import count
from pathlib import Path
from typing import Any

from gridbench.core.settings import write_yaml

FILE_KEYS = ("model", "case", "dynamics", "map", "python", "recording", "launch_in", "file", "path")


class DrillFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._taken: set[Path] = set()

    def save(self, name: str, about: str, drill: dict[str, Any]) -> str:
        """Return its path. It takes the place of the drill that a stopped audit left under that name."""
        self._folder.mkdir(parents=True, exist_ok=True)
        stems = (f"{file_name(name)}-{number}" if number > 1 else file_name(name) for number in count(1))
        path = next(path for stem in stems if (path := self._folder / f"{stem}.yaml") not in self._taken)
        self._taken.add(path)
        return str(write_yaml(path, {"about": about} | relative_to(self._folder, drill)))


def relative_to(folder: Path, settings: Any, key: str = "") -> Any:
    if isinstance(settings, dict):
        return {name: relative_to(folder, value, name) for name, value in settings.items()}
    if isinstance(settings, list):
        return [relative_to(folder, value, key) for value in settings]
    if key in FILE_KEYS and isinstance(settings, str) and Path(settings).is_absolute():
        return os.path.relpath(settings, folder.resolve())
    return settings


def file_name(name: str) -> str:
    return re.sub(r"[^\w+-]+", "-", name)[:80]
