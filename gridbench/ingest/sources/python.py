"""A source that a user has written in Python."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, ClassVar

from gridbench.core.labels import ABSENT, as_label
from gridbench.core.plugins import users_code
from gridbench.core.settings import check_name
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import LinkFailed, Source

LATEST_S = 4e9


class OwnSource:
    """The base of a source of your own. It is made anew for each connection, with the bench file's `settings`."""

    channels: ClassVar[Mapping[str, str]]  # the unit of each
    rate_hz: ClassVar[float]
    nominal_hz: ClassVar[float | None] = None  # says that the channel `frequency` is a grid's

    def readings(self) -> Iterator[Mapping[str, Any]]:
        """Connect, and yield each sample when it comes, as its values by channel. Raise anything if the link fails.

        A sample may also have a `time` in seconds since 1970, and a `truth`, which is its true label.
        """
        raise NotImplementedError


class PythonSource(Source):
    def __init__(self, inbox: Inbox, group: Group, kind: type[OwnSource], settings: Mapping[str, Any]) -> None:
        super().__init__(group.source, inbox)
        self.groups = [group]
        self._group, self._kind, self._settings = group, kind, settings
        self._names = group.channel_names
        self._keys = {*self._names, "time", "truth"}

    def session(self, url: str) -> None:
        name = self._kind.__name__
        with users_code(lambda cause: LinkFailed("error", f"{name} failed: {cause}")):
            for sample in self._kind(**self._settings).readings():
                if not self.up.is_set():
                    self.came_up(f"reading {name}")
                self.inbox.put(self._item_of(sample))
                if self.stopping.is_set():
                    return
        raise LinkFailed("disconnected", f"{name} has no more readings")

    def _item_of(self, sample: object) -> Reading | Rejected:
        if not isinstance(sample, Mapping) or not sample:
            return Rejected(self.name, "no_values")
        if not sample.keys() <= self._keys:
            return Rejected(self.name, "bad_name")
        time_s, truth = sample.get("time"), sample.get("truth")
        if time_s is not None and not (isinstance(time_s, Real) and 0 <= float(time_s) < LATEST_S):
            return Rejected(self.name, "bad_time")
        try:
            label = ABSENT if truth is None else as_label(check_name(str(truth)))
        except ValueError:
            return Rejected(self.name, "bad_name")
        try:
            values = tuple(_as_value(sample.get(name)) for name in self._names)
        except (TypeError, ValueError, OverflowError):
            return Rejected(self.name, "bad_number")
        device_ns = None if time_s is None else round(float(time_s) * 1e6) * 1000
        return Reading(self._group, self.name, values, device_ns, label)


def _as_value(given: Any) -> float:
    value = math.nan if given is None else float(given)
    return math.nan if math.isinf(value) else value
