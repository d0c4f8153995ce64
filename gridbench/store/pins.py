"""The spans of a run that retention must leave alone."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gridbench.core.records import JsonRecord
from gridbench.core.spans import ALWAYS, TimeSpan, united
from gridbench.store import layout
from gridbench.store.reader import StoredRun


class Pins(JsonRecord):
    spans: list[tuple[int, int]]  # in bench time


def pins_of(run: StoredRun) -> list[TimeSpan]:
    """A run whose folder was named by its user is pinned whole, until that pin is taken off."""
    if (run.folder / layout.PINS).exists():
        pins = Pins.from_json(run.read_json(layout.PINS), run.folder / layout.PINS)
        return [TimeSpan(*span) for span in pins.spans]
    return [] if run.folder.resolve().name == run.manifest.id else [ALWAYS]


def pin(run: StoredRun, spans: Sequence[TimeSpan]) -> None:
    with holding_pins(run):
        _write(run, united([*pins_of(run), *spans]))


def unpin(run: StoredRun, spans: Sequence[TimeSpan]) -> None:
    with holding_pins(run):
        _write(run, [left for pinned in pins_of(run) for left in pinned.without(spans)])


def _write(run: StoredRun, spans: list[TimeSpan]) -> None:
    layout.write_json(run.folder / layout.PINS, {"spans": spans})


@contextmanager
def holding_pins(run: StoredRun) -> Iterator[None]:
    """Keep other processes from pinning or thinning this run, so that nothing goes once its pin is set."""
    descriptor = os.open(run.folder / layout.JOURNAL, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
