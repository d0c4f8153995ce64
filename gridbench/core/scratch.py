"""Temporary folders, which are removed even if the program has to end without unwinding."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_folders: set[str] = set()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gridbench-", ignore_cleanup_errors=True) as folder:
        _folders.add(folder)
        try:
            yield Path(folder)
        finally:
            _folders.discard(folder)


def remove_all() -> None:
    for folder in list(_folders):
        shutil.rmtree(folder, ignore_errors=True)
