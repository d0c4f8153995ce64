"""Progress of long work, on standard error: a bar on a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

LINE_EVERY_S, BAR_EVERY_S, QUIET_FOR_S = 10.0, 0.2, 1.0
BAR_CELLS = 24

_depth = 0


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield the items. Quick work shows nothing, and work inside tracked work leaves the showing to that."""
    global _depth
    if _depth:
        yield from items
        return
    total = len(items) if total is None and isinstance(items, Sized) else total
    terminal = sys.stderr.isatty()
    began_s = time.monotonic()
    next_s = began_s + (QUIET_FOR_S if terminal else LINE_EVERY_S / 2)
    shown = False
    _depth += 1
    try:
        for done, item in enumerate(items):
            if (now_s := time.monotonic()) >= next_s:
                filled = BAR_CELLS * done // total if total else 0
                bar = f"[{'#' * filled:<{BAR_CELLS}}] " if terminal and total else ""
                text = f"{title}: {bar}{f'{done / total:.0%}' if total else done} after {now_s - began_s:.0f} s"
                print(
                    f"\r{text}\x1b[K" if terminal else text, end="" if terminal else "\n", file=sys.stderr, flush=True
                )
                next_s = now_s + (BAR_EVERY_S if terminal else LINE_EVERY_S)
                shown = True
            yield item
    finally:
        _depth -= 1
        if shown and terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def quietly() -> Iterator[None]:
    """For one piece of work among many, whose progress is shown elsewhere."""
    global _depth
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
