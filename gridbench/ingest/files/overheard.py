"""What the devices of substations said in a capture, in stretches over which nothing of it is missing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS
from gridbench.ingest.files.packets import Flow, Payload
from gridbench.wire.dnp3.listening import Dnp3Listener
from gridbench.wire.dnp3.maps import Dnp3Map
from gridbench.wire.frames import Garbage
from gridbench.wire.goose import frames
from gridbench.wire.goose.frames import GooseMessage, address_in_words
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.goose.subscription import BlockSubscription
from gridbench.wire.iec104.listening import Iec104Listener
from gridbench.wire.iec104.maps import Iec104Map
from gridbench.wire.points.listening import Interrupted, Overheard, OverheardRequest, PointListener, UnreadObject
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.records import AllRead, Trouble, Updates

IEC104, DNP3, GOOSE = "IEC 104", "DNP3", "GOOSE"
MAP_KINDS: dict[str, type[PointMap]] = {IEC104: Iec104Map, DNP3: Dnp3Map, GOOSE: GooseMap}
_LISTENERS: dict[str, Callable[[], PointListener]] = {DNP3: Dnp3Listener, IEC104: Iec104Listener}
SAMPLED_BYTES = 16_384  # of each flow, to tell its protocol
LONGEST_LIFE_NS = 180 * SECOND_NS  # of a message of GOOSE, whatever it says
HOLE = "hole"  # among the reasons for which something is skipped
_LOSSES = ("states_lost", "restarted")


class TimedNews(NamedTuple):
    time_ns: int
    news: Updates | AllRead


@dataclass
class UnbrokenStretch:
    first_ns: int
    last_ns: int  # when the device was last heard
    said: list[TimedNews] = field(default_factory=list)
    longest_silence_ns: int = 0


class _Stretches:
    """Cuts what one device says on one connection into stretches."""

    def __init__(self, stretches: list[UnbrokenStretch]) -> None:
        self._stretches = stretches
        self._open: UnbrokenStretch | None = None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def interrupt(self) -> None:
        self._open = None

    def take(self, time_ns: int, news: Updates | AllRead | None, expire_ns: int) -> None:
        if self._open and abs(time_ns - self._open.last_ns) > expire_ns:
            self.interrupt()
        if self._open is None:
            if not isinstance(news, Updates):
                return
            self._open = UnbrokenStretch(time_ns, time_ns)
            self._stretches.append(self._open)
        stretch = self._open
        stretch.longest_silence_ns = max(stretch.longest_silence_ns, time_ns - stretch.last_ns)
        stretch.last_ns = max(stretch.last_ns, time_ns)  # a segment that came early waited for those before it
        if news is not None:
            stretch.said.append(TimedNews(stretch.last_ns, news))


class HeardDevice(NamedTuple):
    protocol: str
    name: str
    stretches: list[UnbrokenStretch]
    layout: PointMap | None = None  # which GOOSE needs before it can be read at all


class Conversations:
    """Those of IEC 104 and DNP3. A device is a sender's address and port, with its own address in the protocol."""

    def __init__(self, flows: Iterable[Flow], expire_ns: int, skipped: Counter[str]) -> None:
        self.requests: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by protocol, as is the next
        self.unread: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.other_flows: list[Flow] = []
        self._expire_ns, self._skipped = expire_ns, skipped
        self._stretches: defaultdict[tuple[str, str], list[UnbrokenStretch]] = defaultdict(list)
        for flow in flows:
            if protocol := _protocol_of(flow):
                self._listen(protocol, flow)
            else:
                self.other_flows.append(flow)

    @property
    def devices(self) -> list[HeardDevice]:
        return [HeardDevice(*device, stretches) for device, stretches in sorted(self._stretches.items())]

    def _listen(self, protocol: str, flow: Flow) -> None:
        listener, requests = _LISTENERS[protocol](), self.requests[protocol]
        stations: dict[int | None, _Stretches] = {}
        for time_ns, data, follows_hole in flow.payloads:
            if follows_hole:
                self._skipped[HOLE] += 1
                listener = _LISTENERS[protocol]()
            for one in [*([Interrupted()] if follows_hole else ()), *listener.feed(data)]:
                match one:
                    case Overheard(None):
                        for stretches in stations.values():
                            stretches.take(time_ns, None, self._expire_ns)
                    case Overheard(station, news):
                        if station not in stations and isinstance(news, Updates):
                            stations[station] = _Stretches(self._stretches[protocol, f"{flow.address}/{station}"])
                        if station in stations:
                            stations[station].take(time_ns, news, self._expire_ns)
                    case Interrupted():
                        for stretches in stations.values():
                            stretches.interrupt()
                    case OverheardRequest():
                        requests[one.noun] += 1
                    case UnreadObject():
                        self.unread[protocol][one.kind] += 1
                    case Garbage():
                        self._skipped[one.reason] += 1


def _protocol_of(flow: Flow) -> str | None:
    """Go by the content, since a device may be at any port."""
    sample = bytearray()
    for payload in flow.payloads:
        sample += payload.data
        if len(sample) >= SAMPLED_BYTES:
            break
    for protocol, new_listener in _LISTENERS.items():
        news = new_listener().feed(bytes(sample))
        garbage_bytes = sum(len(one.raw) for one in news if isinstance(one, Garbage))
        is_likely = protocol == DNP3 or 2 * garbage_bytes < len(sample)  # only DNP3 has a checksum to go by
        if is_likely and any(isinstance(one, Overheard) for one in news):
            return protocol
    return None


class TimedMessage(NamedTuple):
    time_ns: int
    message: GooseMessage


def messages_by_publisher(goose_frames: Iterable[Payload], skipped: Counter[str]) -> dict[str, list[TimedMessage]]:
    messages: defaultdict[str, list[TimedMessage]] = defaultdict(list)
    for time_ns, frame, _ in goose_frames:
        message = frames.decode(frame)
        if isinstance(message, Garbage):
            skipped[message.reason] += 1
        else:
            messages[address_in_words(message.source)].append(TimedMessage(time_ns, message))
    return dict(sorted(messages.items()))


def subscribed(
    layout: GooseMap, messages: list[TimedMessage], skipped: Counter[str], doubts: list[str]
) -> Iterator[UnbrokenStretch]:
    """Believe of each of the map's blocks what a live subscriber would."""
    for name, points in layout.device_blocks.items():
        subscription = BlockSubscription(layout.blocks[name], points)
        found: list[UnbrokenStretch] = []
        stretches, life_ns = _Stretches(found), 0
        for time_ns, message in messages:
            if message.gocb_ref != subscription.block.gocb_ref:
                continue
            news = subscription.take(message, b"", time_ns)
            troubles = [one for one in news if isinstance(one, Trouble)]
            if any(one.reason in _LOSSES for one in troubles):
                skipped[HOLE] += 1
                stretches.interrupt()
            doubts += [f"{one.text}." for one in troubles if one.reason not in _LOSSES]
            if refused := [one.reason for one in news if isinstance(one, Garbage)]:
                skipped.update(refused)
                continue
            stretches.take(time_ns, None, life_ns)
            if not stretches.is_open or any(isinstance(one, Updates) for one in news):  # or it is only a repeat
                for updates in subscription.updates():
                    stretches.take(time_ns, updates, LONGEST_LIFE_NS)
            life_ns = min(subscription.expires_ns - time_ns, LONGEST_LIFE_NS)
        yield from found
