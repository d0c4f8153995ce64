"""Reads one direction of a conversation of DNP3 in a capture."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from gridbench.wire.dnp3 import application as app
from gridbench.wire.dnp3 import controls
from gridbench.wire.dnp3.application import Fragment
from gridbench.wire.dnp3.inputs import VARIATIONS, inputs_in
from gridbench.wire.dnp3.link import LinkFramer, SegmentJoiner
from gridbench.wire.frames import Garbage
from gridbench.wire.points.listening import Interrupted, ListenerNews, Overheard, OverheardRequest, UnreadObject
from gridbench.wire.points.records import AllRead, Updates

_REQUESTS = {
    app.READ: "read",
    app.WRITE: "write",
    app.SELECT: "select",
    **dict.fromkeys((app.OPERATE, app.DIRECT_OPERATE, app.DIRECT_OPERATE_UNANSWERED), "operate"),
}
_ROUTINE = (app.CONFIRM, app.ENABLE_UNSOLICITED, app.DISABLE_UNSOLICITED)


class Dnp3Listener:
    def __init__(self) -> None:
        self._framer = LinkFramer()
        self._joiners: defaultdict[int, SegmentJoiner] = defaultdict(SegmentJoiner)
        self._last_unasked: dict[int, Fragment] = {}

    def feed(self, data: bytes) -> list[ListenerNews]:
        news: list[ListenerNews] = []
        for frame in self._framer.feed(data):
            if isinstance(frame, Garbage):
                news += [frame, Interrupted()]
                continue
            news.append(Overheard(frame.source))
            for piece in self._joiners[frame.source].take(frame):
                news += [piece, Interrupted()] if isinstance(piece, Garbage) else self._take(frame.source, piece)
        return news

    def _take(self, source: int, raw: bytes) -> Iterator[ListenerNews]:
        try:
            fragment = Fragment.decode(raw)
        except ValueError:
            yield Garbage("bad_message", raw)
            return
        if fragment.function in (app.RESPONSE, app.UNSOLICITED):
            yield from self._take_response(source, fragment)
        elif fragment.function == app.WRITE and fragment.objects[:1] == bytes([app.TIME]):
            yield OverheardRequest("clock setting")
        elif fragment.function not in _ROUTINE:
            yield OverheardRequest(_REQUESTS.get(fragment.function, "other request"))

    def _take_response(self, source: int, fragment: Fragment) -> Iterator[ListenerNews]:
        if fragment.repeats(self._last_unasked.get(source)):
            return
        if fragment.function == app.UNSOLICITED:
            self._last_unasked[source] = fragment
        has_static = False
        for inputs in inputs_in(fragment.objects):
            if isinstance(inputs, Garbage):
                yield inputs
            else:
                has_static = has_static or not inputs.variation.is_event
                yield Overheard(source, Updates(inputs.variation.kind, inputs.updates))
        if has_static and fragment.control & app.FINAL:
            yield Overheard(source, AllRead())
        with contextlib.suppress(ValueError):  # which has been counted above
            yield from _other_objects(fragment.objects)


def _other_objects(objects: bytes) -> Iterator[ListenerNews]:
    for run in app.runs_in(objects):
        if run.group in (controls.RELAY_OUTPUT, controls.ANALOG_OUTPUT):
            if any(run.body[-1:]):  # its status
                yield OverheardRequest("refused command")
        elif (run.group, run.variation) not in VARIATIONS and run.group != app.COMMON_TIME:
            yield UnreadObject(f"group {run.group}")
