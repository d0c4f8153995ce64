"""The publisher of an emulated device or of a proxy. It also subscribes to the blocks that command it."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from gridbench.wire.frames import Garbage
from gridbench.wire.goose import frames
from gridbench.wire.goose.frames import GooseMessage, address_in_words
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.goose.members import decode_value, encode_value
from gridbench.wire.goose.publisher import BlockPublisher
from gridbench.wire.goose.subscription import GRACE_NS, MILLISECOND_NS, BlockSubscription
from gridbench.wire.points.records import INVALID, TEST, CommandRequest, OutstationNews, PointCommand, Trouble, Update
from gridbench.wire.points.sessions import Outstation


class GooseOutstation(Outstation):
    """One serves the whole network, since all subscribers get the same frames."""

    def __init__(
        self,
        layout: GooseMap,
        publishers: Mapping[str, BlockPublisher],
        own_addresses: Collection[bytes],
        warn: Callable[[str], None],
    ) -> None:
        """`publishers` are by gocbRef. Frames from `own_addresses` are passed over."""
        super().__init__()
        self._publishers, self._own_addresses, self._warn = publishers, own_addresses, warn
        self._subscriptions = {
            layout.blocks[name].gocb_ref: BlockSubscription(layout.blocks[name], points)
            for name, points in layout.command_blocks.items()
        }
        self._commands = {command.key: command for command in layout.commands.values()}
        self._obeyed: dict[tuple[int, bool], float] = {}  # by a command's key, and whether it was a test
        self._silent_until_ns: dict[str, int] = {}
        self._is_read = False

    @property
    def is_read(self) -> bool:
        return self._is_read

    def publish(self, updates: Sequence[Update], now_ns: int) -> None:
        by_key = {update.key: update for update in updates}
        for reference, publisher in self._publishers.items():
            own = [by_key[key] for key in publisher.held if key in by_key]
            self._send(reference, publisher.publish(own, now_ns), now_ns)

    def tick(self, now_ns: int) -> list[OutstationNews]:
        for reference, publisher in self._publishers.items():
            self._send(reference, publisher.repeat(now_ns), now_ns)
        return []

    def probe(self, now_ns: int) -> None:
        """A subscriber cannot be asked."""

    def feed(self, data: bytes, now_ns: int) -> list[OutstationNews]:
        """Take one whole frame, or the empty datagram by which a client subscribes over UDP."""
        if not data:
            self._is_read = True
            return []
        message = frames.decode(data)
        if isinstance(message, Garbage):
            return [message]
        if message.source in self._own_addresses:
            return []
        if message.gocb_ref in self._publishers:
            self._give_way(message, now_ns)
        subscription = self._subscriptions.get(message.gocb_ref)
        return list(self._requests(subscription, message, data, now_ns)) if subscription else []

    def _send(self, reference: str, sent: list[bytes], now_ns: int) -> None:
        if now_ns >= self._silent_until_ns.get(reference, now_ns):
            self.outgoing += sent

    def _give_way(self, rival: GooseMessage, now_ns: int) -> None:
        """Two publishers of one block would confuse every relay on the network."""
        if now_ns >= self._silent_until_ns.get(rival.gocb_ref, now_ns):
            address = address_in_words(rival.source)
            self._warn(f"{address} publishes {rival.gocb_ref} on this network, so gridbench does not while that lasts")
        self._silent_until_ns[rival.gocb_ref] = now_ns + rival.time_to_live_ms * MILLISECOND_NS + GRACE_NS

    def _requests(
        self, subscription: BlockSubscription, message: GooseMessage, frame: bytes, now_ns: int
    ) -> Iterator[OutstationNews]:
        """A command is held and repeated, so only a change of its value is a request."""
        restarts, held = subscription.restarts, subscription.held
        for news in subscription.take(message, frame, now_ns):
            if isinstance(news, Garbage):
                yield news
            elif isinstance(news, Trouble) and news.reason not in ("restarted", "states_lost"):
                self._warn(news.text)
        if subscription.held is held:
            return
        for point, (key, value, quality, _) in zip(subscription.points, subscription.held, strict=True):
            command, is_test = self._commands[key], bool(quality & TEST)
            if subscription.restarts > restarts:
                self._obeyed.pop((key, is_test), None)
            at_rest = decode_value(point.type, encode_value(point.type, command.at_rest).content)
            before = self._obeyed.get((key, is_test), at_rest)
            if quality & INVALID and not math.isnan(value):
                continue
            self._obeyed[key, is_test] = value
            if value != before and not math.isnan(value):
                yield CommandRequest(PointCommand(key, command.type, value, is_test), lambda _refusal: None)
