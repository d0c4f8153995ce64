"""Proxies for devices that push their frames: FDRs, and MQTT from topic to topic."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gridbench.attack_injector.proxies.onward import OnwardLine
from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.core.arrays import differs
from gridbench.core.blocks import Block
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Reading, Rejected
from gridbench.ingest.source import Source
from gridbench.ingest.sources.fdr import UnitSource
from gridbench.ingest.sources.mqtt import MqttSettings
from gridbench.wire import fdr, payloads

Publish = Callable[[str, bytes], None]


class FrameChange(NamedTuple):
    values: dict[int, float]  # by channel
    shift_ns: int
    dropped: bool


class FrameProxy(Proxy):
    """Pairs each frame that came with what the attacks did to it."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source
        self._items: list[tuple[Reading | Rejected, int | None]] = []
        self._changes: dict[tuple[str, int | None], FrameChange] = {}
        self._under_attack: set[str] = set()

    def take_frame(self, item: Reading | Rejected, time_ns: int | None) -> None:
        self._items.append((item, time_ns))

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block) or rows.group.source != self._source.name:
            return
        for row in np.flatnonzero(rows.touched.any(axis=1)):
            clean, seen = rows.clean[row], rows.seen[row]
            values = {int(c): float(seen[c]) for c in np.flatnonzero(differs(seen, clean))}
            shift_ns = int(rows.seen_device_ns[row] - rows.device_ns[row])
            if values or shift_ns:
                key = rows.group.streams[rows.stream[row]], int(rows.time_ns[row])
                self._changes[key] = FrameChange(values, shift_ns, bool(np.isnan(seen).all()))

    def flush(self) -> None:
        for item, time_ns in self._items:
            change = None
            if isinstance(item, Reading) and time_ns is not None:
                change = self._changes.get((item.stream, time_ns))
                (self._under_attack.add if change else self._under_attack.discard)(item.stream)
            elif isinstance(item, Reading) and item.stream in self._under_attack:
                change = FrameChange({}, 0, dropped=True)  # a repeated frame would give the true values away
            self._pass_on(item, change)
        self._items.clear()
        self._changes.clear()

    def _pass_on(self, item: Any, change: FrameChange | None) -> None:
        raise NotImplementedError


class _FnetProxy(FrameProxy):
    """A proxy whose source may send F-NET frames."""

    _source: UnitSource

    def _frame(self, raw: bytes, item: Any, change: FrameChange | None) -> bytes:
        if change is None or change.dropped:
            return b"" if change else raw
        stamp_ns = item.device_ns - self._source.offset_ns + change.shift_ns if change.shift_ns else None
        return fdr.rewrite(raw, change.values, stamp_ns, self._source.group.rate_hz)


class FdrProxy(_FnetProxy):
    def __init__(self, source: UnitSource, line: OnwardLine) -> None:
        super().__init__(source)
        self._line = line
        self.shows_reads = self.shows_contact = line.url.startswith(("socket://", "listen://"))

    @property
    def was_contacted(self) -> bool:
        return self._line.has_reader

    def _pass_on(self, item: Any, change: FrameChange | None) -> None:
        if data := self._frame(item.raw, item, change):
            self._line.write(data)
            if isinstance(item, Reading) and self._line.has_reader:
                self.last_read_ns = self._source.inbox.clock.now_ns()


class MqttProxy(_FnetProxy):
    def __init__(
        self,
        source: UnitSource,
        settings: MqttSettings,
        topic: str,
        publish: Publish,
        connect_counting: Callable[[Callable[[], None]], Publish],
    ) -> None:
        """`connect_counting` opens a connection that calls back for each message which has found a subscriber."""
        super().__init__(source)
        self._settings, self._topic, self._publish = settings, topic, publish
        self._connect_counting = connect_counting
        self._parts: list[bytes] = []  # of the message in hand, which may hold several frames
        self._lost = False

    def follow_readers(self) -> None:
        self._publish = self._connect_counting(self._note_read)

    def _note_read(self) -> None:
        self.last_read_ns = self._source.inbox.clock.now_ns()

    def _pass_on(self, item: Any, change: FrameChange | None) -> None:
        topic, raw, is_last = item.raw
        self._lost |= bool(change and change.dropped)
        if change and not change.dropped and self._settings.payload == "json":
            self._parts.append(payloads.rewrite(raw, self._settings.mapping, change.values, change.shift_ns))
        else:
            self._parts.append(self._frame(raw, item, change))
        if is_last:
            payload = b"".join(self._parts)
            lost = self._lost
            self._parts = []
            self._lost = False
            if payload.strip(b"\x00") or not lost:
                self._publish(_onward_topic(topic, self._settings.topic, self._topic), payload)


def _onward_topic(topic: str, pattern: str, template: str) -> str:
    levels = topic.split("/")
    matched = (
        "/".join(levels[index:] if wildcard == "#" else levels[index : index + 1])
        for index, wildcard in enumerate(pattern.split("/"))
        if wildcard in ("+", "#")
    )
    return re.sub(r"[+#]", lambda _: next(matched), template)


def topic_conflict(pattern: str, template: str) -> str | None:
    """Why messages read by `pattern` cannot be sent on to `template`, if they cannot."""
    wildcards = re.findall(r"[+#]", template)
    if wildcards != re.findall(r"[+#]", pattern)[: len(wildcards)]:
        return f"its wildcards must be those of the topic, {pattern}"
    ours = pattern.split("/")
    theirs = template.split("/")
    for one, other in zip(ours, theirs, strict=False):
        if "#" in (one, other):
            break
        if one != other and "+" not in (one, other):
            return None
    else:
        if len(ours) != len(theirs) and max(ours, theirs, key=len)[min(len(ours), len(theirs))] != "#":
            return None
    return f"the bench would read its own messages again, because it subscribes to {pattern}"
