"""Reads what outstations sent from one direction of a capture, with no session."""

from collections import defaultdict

from gridbench.wire.dnp3.application import RESPONSE, UNSOLICITED, Fragment
from gridbench.wire.dnp3.inputs import inputs_in
from gridbench.wire.dnp3.link import LinkFramer, SegmentJoiner
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import Updates


class Dnp3Listener:
    """A master's requests hold no inputs, so the other direction gives nothing."""

    def __init__(self, outstation_address: int | None = None) -> None:
        """With no address, it reads every outstation of the stream."""
        self.outstations: set[int] = set()  # the addresses that have responded, whether they are read or not
        self._wanted = outstation_address
        self._framer = LinkFramer()
        self._joiners: defaultdict[int, SegmentJoiner] = defaultdict(SegmentJoiner)
        self._last_unasked: dict[int, Fragment] = {}

    def feed(self, data: bytes) -> list[Updates | Garbage]:
        """Take the next bytes, which may be any at all. It never raises."""
        news: list[Updates | Garbage] = []
        for frame in self._framer.feed(data):
            if isinstance(frame, Garbage):
                news.append(frame)
                continue
            for piece in self._joiners[frame.source].take(frame):
                news += [piece] if isinstance(piece, Garbage) else self._take(frame.source, piece)
        return news

    def _take(self, source: int, raw: bytes) -> list[Updates | Garbage]:
        try:
            fragment = Fragment.decode(raw)
        except ValueError:
            return [Garbage("bad_message", raw)]
        if fragment.function not in (RESPONSE, UNSOLICITED):
            return []
        self.outstations.add(source)
        if self._wanted not in (None, source) or fragment.repeats(self._last_unasked.get(source)):
            return []
        if fragment.function == UNSOLICITED:
            self._last_unasked[source] = fragment
        found = inputs_in(fragment.objects)
        return [one if isinstance(one, Garbage) else Updates(one.variation.kind, one.updates) for one in found]
