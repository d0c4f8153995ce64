"""Progress of long work, on standard error: a bar on a terminal, and a line now and then elsewhere."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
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
    done = 0
    with quietly(), (_bar if sys.stderr.isatty() else _lines)(title, total, lambda: done):
        for item in items:
            yield item
            done += 1


@contextmanager
def _bar(title: str, total: int | None, done: Callable[[], int]) -> Iterator[None]:
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total)

    def show() -> None:
        bar.start()
        bar.update(task, completed=done(), refresh=True)

    try:
        with _repeating(show, QUIET_FOR_S, BAR_EVERY_S):
            yield
    finally:
        bar.stop()


@contextmanager
def _lines(title: str, total: int | None, done: Callable[[], int]) -> Iterator[None]:
    began_s = time.monotonic()

    def show() -> None:
        reached = f"{done() / total:.0%}" if total else done()
        print(f"{title}: {reached} after {time.monotonic() - began_s:.0f} s", file=sys.stderr, flush=True)

    with _repeating(show, LINE_EVERY_S / 2, LINE_EVERY_S):
        yield


@contextmanager
def _repeating(show: Callable[[], None], first_s: float, every_s: float) -> Iterator[None]:
    """In a thread, so that one long item does not look like a hang."""
    has_ended = threading.Event()

    def repeat() -> None:
        wait_s = first_s
        with suppress(OSError):  # the terminal has gone
            while not has_ended.wait(wait_s):
                show()
                wait_s = every_s

    thread = threading.Thread(target=repeat, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join(every_s)


@contextmanager
def quietly() -> Iterator[None]:
    """For one piece of work among many, whose progress is shown elsewhere."""
    global _depth
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
