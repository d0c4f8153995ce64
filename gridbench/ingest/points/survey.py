"""Lists the points that a device offers. It only reads."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from gridbench.core.clock import WallClock
from gridbench.ingest.points.source import POLL_S, PointConnection
from gridbench.ingest.source import LinkFailed
from gridbench.wire.points.records import AllRead, Broken, Update, Updates
from gridbench.wire.points.sessions import Master

MOST_POINTS = 100_000


class Offered(NamedTuple):
    kind: str
    latest: Update


def survey(
    connection: AbstractContextManager[PointConnection], new_master: Callable[[int], Master], within_s: float
) -> dict[int, Offered]:
    """By their keys. Raises LinkFailed."""
    clock, deadline_s = WallClock(), time.monotonic() + within_s
    offered: dict[int, Offered] = {}
    with connection as link:
        master = new_master(clock.now_ns())
        while time.monotonic() < deadline_s and len(offered) < MOST_POINTS:
            for frame in master.take_outgoing():
                link.send(frame)
            data = link.receive(POLL_S)
            for news in [*(master.feed(data, clock.now_ns()) if data else ()), *master.tick(clock.now_ns())]:
                if isinstance(news, Updates):
                    offered |= {update.key: Offered(news.kind, update) for update in news.updates}
                elif isinstance(news, AllRead):
                    return offered
                elif isinstance(news, Broken):
                    raise LinkFailed(news.reason, news.text)
    raise LinkFailed("no_answer", f"it did not send all its points within {within_s:g} s")
