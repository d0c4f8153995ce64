"""The results of an audit's jobs, kept as they come, so that one that was stopped or killed can go on from there."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

FINISHED_JOBS = "finished-jobs.jsonl"


class FinishedJobs:
    def __init__(self, folder: Path) -> None:
        self._path = folder / FINISHED_JOBS
        self._kept: dict[str, Any] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError):  # a line that was cut off
                self._kept.update(json.loads(line))

    def __contains__(self, key: str) -> bool:
        return key in self._kept

    @property
    def has_any(self) -> bool:
        return self._path.exists()

    def result(self, key: str, kind: Any) -> Any:
        return _adapter(kind).validate_python(self._kept[key])

    def keep(self, key: str, kind: Any, result: Any) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps({key: _adapter(kind).dump_python(result, mode="json")}))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
