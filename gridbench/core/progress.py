"""Progress of long work, on standard error: a bar on a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

LINE_EVERY_S, BAR_EVERY_S, QUIET_FOR_S = 10.0, 0.2, 1.0

_depth = 0


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield the items. Quick work shows nothing, and work inside tracked work leaves the showing to that."""
    if _depth:
        yield from items
        return
    if total is None and isinstance(items, Sized):
        total = len(items)
    with quietly():
        yield from _with_bar(items, title, total) if sys.stderr.isatty() else _with_lines(items, title, total)


def _with_bar(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total)
    due_s = time.monotonic() + QUIET_FOR_S
    try:
        for done, item in enumerate(items):
            if time.monotonic() >= due_s:
                bar.start()
                bar.update(task, completed=done, refresh=True)
                due_s = time.monotonic() + BAR_EVERY_S
            yield item
    finally:
        bar.stop()


def _with_lines(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    began_s = time.monotonic()
    due_s = began_s + LINE_EVERY_S / 2
    for done, item in enumerate(items):
        now_s = time.monotonic()
        if now_s >= due_s:
            reached = f"{done / total:.0%}" if total else done
            print(f"{title}: {reached} after {now_s - began_s:.0f} s", file=sys.stderr, flush=True)
            due_s = now_s + LINE_EVERY_S
        yield item


@contextmanager
def quietly() -> Iterator[None]:
    """For one piece of work among many, whose progress is shown elsewhere."""
    global _depth
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
