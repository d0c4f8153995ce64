"""What an outstation answers to a read: the points that it names, in the variations that it names, as fragments."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

from gridbench.wire.dnp3 import application as app
from gridbench.wire.dnp3 import inputs
from gridbench.wire.dnp3.application import ObjectRun
from gridbench.wire.dnp3.inputs import EVENT_GROUPS, INDEXES, STAMPED, STATIC, STATIC_GROUPS, VARIATIONS, Variation
from gridbench.wire.dnp3.maps import Dnp3Map
from gridbench.wire.points.records import GOOD, Update


class ResponsePart(NamedTuple):
    """The objects of one fragment, and the events among them, which are kept until it is confirmed."""

    objects: bytes
    events: list[Update]


class _Alike(NamedTuple):
    """Points that can share a header."""

    variation: Variation
    updates: list[Update]


class Responder:
    """It keeps one client's events, oldest first and all in class 1, so that they arrive in their order."""

    def __init__(self, layout: Dnp3Map, current: Callable[[], list[Update]], capacity: int, room_bytes: int) -> None:
        self._current, self._capacity, self._room_bytes = current, capacity, room_bytes
        self._static = {point.key: STATIC[point.type] for point in layout.points.values()}
        self._stamped = {point.key: STAMPED[point.type] for point in layout.points.values()}
        self._most_in_a_part = room_bytes // min(map(inputs.object_bytes, set(self._stamped.values())))
        self.events: deque[Update] = deque(maxlen=capacity)
        self.has_overflowed = False

    def keep(self, events: Sequence[Update]) -> None:
        """When there is no room, the oldest are lost."""
        if len(self.events) + len(events) > self._capacity:
            self.has_overflowed = True
        self.events.extend(events)

    def take_back(self, parts: Iterable[ResponsePart]) -> None:
        """Keep the events of parts that were never confirmed."""
        if unconfirmed := [event for part in parts for event in part.events]:
            later = list(self.events)
            self.events.clear()
            self.keep(unconfirmed + later)

    def take_oldest(self) -> ResponsePart:
        part = next(self._parts(_alike(islice(self.events, self._most_in_a_part), self._stamped)))
        for _ in part.events:
            self.events.popleft()
        return part

    def answer(self, objects: bytes) -> tuple[list[ResponsePart], int]:
        """The parts of the response to a read, and the indications of what is wrong with it. Raises ValueError."""
        events: list[_Alike] = []
        static: dict[int, Variation] = {}  # the first header that names a point says how it is sent
        faults = 0
        runs = list(app.runs_in(objects, has_values=False))
        for run in runs:
            if not _is_served(run):
                faults |= app.UNKNOWN_OBJECT
            elif run.group in STATIC_GROUPS or (run.group, run.variation) == (app.CLASSES, app.CLASS_0):
                named, are_known = self._named_by(run)
                static = named | static
                faults |= 0 if are_known else app.BAD_PARAMETER
        if of_events := [run for run in runs if _is_served(run) and _names_events(run)]:
            events = list(self._take_events(of_events))
        points = sorted(update for update in self._current() if update.key in static) if static else []
        return list(self._parts([*events, *_consecutive(points, static)])), faults

    def _named_by(self, run: ObjectRun) -> tuple[dict[int, Variation], bool]:
        """Static points with their variations, and whether the map has all that are named."""
        if run.group == app.CLASSES:
            return self._static, True
        base = STATIC_GROUPS[run.group] * INDEXES
        indexes: Sequence[int] | set[int] = range(INDEXES)
        if run.index_bytes:
            starts = range(0, len(run.body), run.index_bytes)
            indexes = {int.from_bytes(run.body[at : at + run.index_bytes], "little") for at in starts}
        elif run.length is not None:
            indexes = range(run.first or 0, (run.first or 0) + run.length)
        asked = _variation_for(run)
        named = {key: asked or own for key, own in self._static.items() if key - base in indexes}
        return named, run.length is None or len(named) == len(indexes)

    def _take_events(self, runs: list[ObjectRun]) -> Iterator[_Alike]:
        chosen: dict[int, Variation] = {}
        for run in runs:
            asked = _variation_for(run)
            named = {key: asked or own for key, own in self._stamped.items() if run.group in (own.group, app.CLASSES)}
            chosen = named | chosen
        limits = [run.length for run in runs]
        most = len(self.events) if None in limits else sum(filter(None, limits))
        taken: list[Update] = []
        left: list[Update] = []
        for event in self.events:
            (taken if event.key in chosen and len(taken) < most else left).append(event)
        self.events = deque(left, maxlen=self._capacity)
        return _alike(taken, chosen)

    def _parts(self, groups: Iterable[_Alike]) -> Iterator[ResponsePart]:
        """There is always one, though it may be empty."""
        objects = b""
        events: list[Update] = []
        for variation, updates in groups:
            header_bytes, object_bytes, at = inputs.header_bytes(variation), inputs.object_bytes(variation), 0
            while at < len(updates):
                fitting = (self._room_bytes - len(objects) - header_bytes) // object_bytes
                if fitting < 1:
                    yield ResponsePart(objects, events)
                    objects, events = b"", []
                    continue
                some = updates[at : at + fitting]
                objects += inputs.encode(variation, some)
                events += some if variation.is_event else ()
                at += fitting
        yield ResponsePart(objects, events)


def _is_served(run: ObjectRun) -> bool:
    if run.group == app.CLASSES:
        return 1 <= run.variation <= 4
    if run.variation == 0:
        return run.group in STATIC_GROUPS or run.group in EVENT_GROUPS
    return (run.group, run.variation) in VARIATIONS


def _names_events(run: ObjectRun) -> bool:
    return run.group in EVENT_GROUPS or (run.group, run.variation) == (app.CLASSES, app.CLASS_1)


def _variation_for(run: ObjectRun) -> Variation | None:
    """None leaves each point its own. That is so too for a status that is asked for packed, or with a relative time."""
    asked = VARIATIONS.get((run.group, run.variation))
    if asked is None or asked.time == "relative" or not (asked.has_flags or asked.kind in inputs.NUMBER_CODES):
        return None
    return asked


def _alike(events: Iterable[Update], variations: Mapping[int, Variation]) -> Iterator[_Alike]:
    waiting, first = list(events), 0
    for variation, run in groupby(map(variations.__getitem__, map(itemgetter(0), waiting))):
        count = len(list(run))
        yield _Alike(variation, waiting[first : first + count])
        first += count


def _consecutive(points: list[Update], variations: Mapping[int, Variation]) -> Iterator[_Alike]:
    def run_of(placed: tuple[int, Update]) -> tuple[int, Variation]:
        place, point = placed
        variation = variations[point.key]
        if not variation.has_flags and not (point.quality == GOOD and inputs.fits(point.value, variation.kind)):
            variation = STATIC[variation.kind]  # with no flags it would pass for good
        return point.key - place, variation

    for (_, variation), some in groupby(enumerate(points), run_of):
        yield _Alike(variation, [point for _, point in some])
