"""The folder for a command's results, which only one command writes into at a time."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gridbench.core.errors import BadInput
from gridbench.store.layout import write_json

SETTINGS = "settings.json"  # of work that can be resumed


@contextmanager
def own_folder(folder: Path) -> Iterator[Path]:
    """Hold a folder against other commands. One that is made here and stays empty is removed again."""
    is_new = not folder.exists()
    if not is_new and not folder.is_dir():
        raise _not_empty(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise BadInput(f"{folder}: cannot make this folder: {error.strerror}") from None
    try:
        _lock(descriptor, folder)
        try:
            yield folder
        finally:
            with suppress(OSError):
                if is_new:
                    folder.rmdir()
    finally:
        os.close(descriptor)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Hold a new or empty folder. A run, a model or a report is never written over an earlier one."""
    with own_folder(folder):
        _check_empty(folder)
        yield folder


def check_resumable(folder: Path, settings: dict[str, Any]) -> None:
    """Refuse a folder that is neither empty nor left by the same work. The caller holds it."""
    marker = folder / SETTINGS
    settings = json.loads(json.dumps(settings))
    if not marker.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _check_empty(folder)
        write_json(marker, settings)
    elif differing := [key for key, value in json.loads(marker.read_bytes()).items() if settings.get(key) != value]:
        raise BadInput(f"{folder} holds work with another {', '.join(differing)}; choose another --out")


def is_being_written(folder: Path) -> bool:
    """Tell whether a command holds this folder now."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def _lock(descriptor: int, folder: Path) -> None:
    """The system drops the lock with the process, so one that was killed leaves none behind."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BadInput(f"another gridbench is writing into {folder}; choose another --out, or wait for it") from None
    except OSError:  # some network file systems cannot lock a folder
        pass


def _check_empty(folder: Path) -> None:
    if any(folder.iterdir()):
        raise _not_empty(folder)


def _not_empty(folder: Path) -> BadInput:
    return BadInput(f"{folder} is not empty; choose another --out, or remove it first")
