"""A source keeps its link up. The line and its clock are in memory, so that no test waits for an outage to pass."""

import threading
from types import SimpleNamespace

import pytest
from senders import frame

from gridbench.core.clock import SetClock
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Inbox, Reading
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.sources import fdr
from gridbench.wire.fdr import CHANNELS

CUT, SILENCE, REFUSED = "cut", "silence", "refused"


class MemoryLine(threading.Event):
    """Stands for a serial port, and for its source's `stopping`. Each call follows its script, and then stops it."""

    is_remote = True

    def __init__(self, calls):
        super().__init__()
        self.clock, self.pauses_s, self._calls = SetClock(10**9), [], list(calls)

    def wait(self, timeout_s):
        self.pauses_s.append(timeout_s)
        self.clock.time_ns += round(timeout_s * 1e9)

    def __enter__(self):
        self._script = list(self._calls.pop(0))
        if self._script == [REFUSED]:
            raise LinkFailed("unreachable", "refused")
        return self

    def __exit__(self, *_):
        pass

    def read(self, wait):
        self.clock.time_ns += 50_000_000
        if not self._script:
            self.set()
        elif self._script[0] == CUT:
            raise LinkFailed("disconnected", "cut")
        elif self._script[0] != SILENCE:
            return self._script.pop(0)
        return b""


@pytest.fixture
def read(monkeypatch):
    def read(*calls):
        """Return the frames' numbers and the link's failures in their order, and the pauses between the calls."""
        line = MemoryLine(calls)
        monkeypatch.setattr(fdr, "SerialPort", lambda *_: line)
        monkeypatch.setattr(fdr, "time", SimpleNamespace(monotonic=lambda: line.clock.time_ns / 1e9))
        inbox = Inbox(line.clock)
        source = fdr.FdrSource(inbox, fdr.FdrSettings(), Group("dev", CHANNELS, 10), None)
        source.stopping = line
        source.start("socket://memory")
        source._thread.join(30)
        items = [item for _, item in inbox.take(1000)]
        news = [item.values[1] if isinstance(item, Reading) else item.reason for item in items]
        return [one for one in news if one != ""], line.pauses_s

    return read


def test_a_silent_peer_is_dialled_again_and_counts_as_one_outage(read):
    news, _ = read([frame(1), SILENCE], [SILENCE], [SILENCE], [frame(4)])
    assert news == [1, "no_data", 4]


def test_a_cut_in_the_middle_of_a_frame_costs_only_that_frame(read):
    news, _ = read([frame(1), frame(2)[:20], CUT], [frame(3)])
    assert news == [1, "torn", "disconnected", 3]


def test_a_long_outage_is_tried_ever_more_rarely_and_told_once(read):
    news, pauses_s = read(*[[REFUSED]] * 1000, [frame(1)])
    assert news == ["unreachable", 1]
    assert pauses_s[:6] == [0.2, 0.4, 0.8, 1.6, 2, 2]
