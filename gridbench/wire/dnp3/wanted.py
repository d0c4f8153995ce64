"""Holds a device to the types of its map, so that 59.9 never arrives as 59.

A device has a variation of its own for each point, in which it answers for classes and sends events unasked.
"""

from collections.abc import Iterator

from gridbench.core.words import listed_briefly
from gridbench.wire.dnp3.application import header_for_all
from gridbench.wire.dnp3.inputs import CUTS, INTEGERS, NUMBER_CODES, STAMPED, InputRun, InputType
from gridbench.wire.dnp3.maps import Dnp3Map
from gridbench.wire.points.records import INVALID, Trouble, Update, UpdateColumns, Updates

NAMED = 3  # points in one message


class WantedPoints:
    def __init__(self, layout: Dnp3Map | None) -> None:
        """With no map, each integer that comes is wanted as a float too, since it may be a cut one."""
        points = layout.points if layout else {}
        self._is_survey = layout is None
        self._names = {point.key: name for name, point in points.items()}
        self._types = {point.key: point.type for point in points.values()}
        self._kinds = set(self._types.values())
        self._owed: set[int] = set()  # the points that have not come, or not whole
        self._held: dict[int, tuple[InputType, Update]] = {}  # those that came cut, and as what
        self._told: set[int] = set()
        self.has_cut = False  # the device's own variation cuts a point

    @property
    def has_analogs(self) -> bool:
        return not self._kinds.isdisjoint(NUMBER_CODES)

    @property
    def events_header(self) -> bytes:
        """Asks for analog events with their times, in one variation that cuts none of them."""
        if not self.has_analogs:
            return b""
        if "float64" in self._kinds or {"float", "int32"} <= self._kinds:
            widest = STAMPED["float64"]
        else:
            widest = STAMPED["float" if "float" in self._kinds else "int32"]
        return header_for_all(widest.group, widest.number)

    def expect_all(self) -> None:
        self._owed = set(self._types)

    def owed_types(self) -> list[InputType]:
        """Those that must be asked for by name."""
        return sorted({self._types[key] for key in self._owed})

    def sift(self, inputs: InputRun, asked: InputType | None) -> Iterator[Updates]:
        """Hold back each value that is cut. Where one type was `asked` for, only the points that are owed count."""
        sent, updates = inputs.variation.kind, inputs.updates
        if asked:
            updates = [one for one in updates if one.key in self._owed and self._types[one.key] == asked]
        elif self._is_survey and sent in INTEGERS:
            self._types |= {one.key: "float" for one in updates}
            self._owed |= {one.key for one in updates}
            yield Updates(sent, updates)
            return
        if narrowed := self._kinds.intersection(CUTS.get(sent, ())):
            cut = {one.key: (sent, one) for one in updates if self._types.get(one.key) in narrowed}
            self.has_cut = self.has_cut or bool(cut)
            self._held |= cut
            self._owed.update(cut)
            updates = [one for one in updates if one.key not in cut]
        if self._owed:
            self._owed.difference_update(UpdateColumns.of(updates).keys)
        if updates:
            yield Updates(sent, updates)

    def settle(self, asked: InputType) -> Iterator[Updates | Trouble]:
        """The device has answered a read of this type. A point that has still come only cut is invalid."""
        unmet = {key for key in self._owed if self._types[key] == asked}
        self._owed -= unmet
        cut = {key: self._held[key] for key in sorted(unmet & self._held.keys())}
        self._held = {key: one for key, one in self._held.items() if key in self._owed}
        for sent, update in cut.values():
            yield Updates(sent, [update._replace(quality=update.quality | INVALID)])
        if untold := [key for key in cut if key not in self._told]:
            self._told.update(untold)
            names, sent = [self._names[key] for key in untold], cut[untold[0]][0]
            some = listed_briefly(names, NAMED)
            advice = f"give the map `type: {sent}`" + (" and a `scale`" if sent in INTEGERS else "")
            yield Trouble("wrong_type", f"it sends {some} only as {sent}, and a cut value counts as missing; {advice}")
