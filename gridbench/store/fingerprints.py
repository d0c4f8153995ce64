"""Tells whether the settings of resumed work, and the files that they name, are still what they were."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def fingerprint(settings: Any) -> str:
    return hashlib.sha256(json.dumps(_with_contents(settings), sort_keys=True).encode()).hexdigest()


def _with_contents(value: Any) -> Any:
    """A file's path gives way to its digest, and so does that in `path/to/file.py:name`."""
    if isinstance(value, dict):
        return {key: _with_contents(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_with_contents(part) for part in value]
    if not isinstance(value, str):
        return value
    for name in (value, value.rpartition(":")[0]):
        if Path(name).is_absolute() and os.path.isfile(name):  # noqa: PTH113 (this one takes any text)
            with Path(name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() + value.removeprefix(name)
    return value
