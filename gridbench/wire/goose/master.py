"""The subscriber. It reads a device's control blocks, and publishes commands on blocks of the bench's own."""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple

from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.wire.frames import Garbage
from gridbench.wire.goose import frames
from gridbench.wire.goose.maps import GooseCommand, GooseMap
from gridbench.wire.goose.publisher import BlockPublisher
from gridbench.wire.goose.subscription import BlockSubscription
from gridbench.wire.points.records import (
    GOOD,
    INVALID,
    TEST,
    AllRead,
    Broken,
    CommandAnswer,
    MasterNews,
    PointCommand,
    Trouble,
    Update,
)
from gridbench.wire.points.sessions import Master

FIRST_FRAME_WITHIN_NS = 12 * SECOND_NS
ECHO_WITHIN_NS = 6 * SECOND_NS // 5
BACKLOG_NS = SECOND_NS  # while frames keep coming, the one that is overdue may be among those that wait

# Which of the map's blocks must be heard before all counts as read.
Awaited = Literal["none", "any", "all"]


class CommandBlocks:
    """The blocks that carry the bench's commands. They outlast a session, since a command is held."""

    def __init__(self, layout: GooseMap, source: bytes) -> None:
        self.publishers = {
            name: BlockPublisher(layout.blocks[name], points, source) for name, points in layout.command_blocks.items()
        }
        self._at_rest = {command.key: command.at_rest for command in layout.commands.values()}

    def begin(self, now_ns: int) -> list[bytes]:
        at_rest = [
            Update(key, value, INVALID if math.isnan(value) else GOOD, now_ns) for key, value in self._at_rest.items()
        ]
        unbegun = [one for one in self.publishers.values() if one.repeater.message is None]
        return [frame for one in unbegun for frame in one.publish(at_rest, now_ns)]


class _AwaitedCommand(NamedTuple):
    mapped: GooseCommand
    value: float
    echo_by_ns: int
    refusal: str = ""


class GooseMaster(Master):
    def __init__(
        self,
        layout: GooseMap,
        now_ns: int,
        awaited: Awaited = "all",
        commands: CommandBlocks | None = None,
        own_addresses: Collection[bytes] = (),
    ) -> None:
        """Without `commands` it publishes nothing. Frames from `own_addresses` are passed over."""
        super().__init__()
        self.subscriptions = {
            layout.blocks[name].gocb_ref: BlockSubscription(layout.blocks[name], points)
            for name, points in layout.device_blocks.items()
        }
        self._map, self._awaited, self._own_addresses = layout, awaited, own_addresses
        self._mapped = {command.key: command for command in layout.commands.values()}
        self._publishers = commands.publishers if commands else {}
        self._first_by_ns = now_ns + FIRST_FRAME_WITHIN_NS
        self._is_read = self._reads_again = self._was_fed = False
        self._command: _AwaitedCommand | None = None
        if commands:
            self.outgoing += commands.begin(now_ns)

    def feed(self, data: bytes, now_ns: int) -> list[MasterNews]:
        """Take one whole frame."""
        self._was_fed = True
        message = frames.decode(data)
        if isinstance(message, Garbage):
            return [message]
        subscription = self.subscriptions.get(message.gocb_ref)
        if subscription is None or message.source in self._own_addresses:
            return []
        return [*self._all_read(), *subscription.take(message, data, now_ns), *self._all_read()]

    def tick(self, now_ns: int) -> list[MasterNews]:
        news = [*self._answer(now_ns), *self._expire(now_ns - (BACKLOG_NS if self._was_fed else 0)), *self._all_read()]
        self._was_fed = False
        if self._reads_again:
            self._reads_again = False
            news += [*(updates for one in self.subscriptions.values() for updates in one.updates()), AllRead()]
        for publisher in self._publishers.values():
            self.outgoing += publisher.repeat(now_ns)
        return news

    def probe(self, now_ns: int) -> None:
        """A publisher cannot be asked."""

    def read_all(self, now_ns: int) -> None:
        self._reads_again = True

    def send(self, command: PointCommand, now_ns: int, by_ns: int) -> None:
        mapped, refusal = self._mapped[command.key], ""
        publisher = self._publishers.get(mapped.block)
        update = Update(command.key, command.value, TEST if command.is_test else GOOD, now_ns)
        if publisher is None:
            refusal = "the source is not marked `writable`, so it was not sent"
        elif publisher.held[command.key][:3] != update[:3]:
            self.outgoing += publisher.publish([update], now_ns)
        elif mapped.when_on if command.value else mapped.when_off:
            refusal = f"it already holds {command.value:g}, so it would cause no event; set it back first"
        self._command = _AwaitedCommand(mapped, command.value, now_ns + ECHO_WITHIN_NS, refusal)

    def _answer(self, now_ns: int) -> list[MasterNews]:
        if self._command is None:
            return []
        mapped, value, echo_by_ns, refusal = self._command
        if refusal:
            answer = CommandAnswer(refusal)
        elif self._has_been_repeated(mapped) and (mapped.echo is None or self._shows(mapped.echo, value)):
            answer = CommandAnswer()
        elif now_ns > echo_by_ns and mapped.echo:
            answer = CommandAnswer(f"it is published and held, but {mapped.echo} does not show it", is_in_doubt=True)
        else:
            return []
        self._command = None
        return [answer]

    def _has_been_repeated(self, command: GooseCommand) -> bool:
        """By then a socket that could not send the first frame has ended the session."""
        message = self._publishers[command.block].repeater.message
        return message is not None and message.sq_num > 0

    def _shows(self, echo: str, value: float) -> bool:
        point = self._map.points[echo]
        held = self.subscriptions[self._map.blocks[point.block].gocb_ref].held
        valid = [update for update in held if update.key == point.key and not update.quality & (INVALID | TEST)]
        return any(math.isclose(update.value * point.scale + point.offset, value, rel_tol=1e-6) for update in valid)

    def _all_read(self) -> list[MasterNews]:
        if self._is_read:
            return []
        heard = [one.last is not None for one in self.subscriptions.values()]
        self._is_read = {"none": True, "any": any(heard), "all": all(heard)}[self._awaited]
        return [AllRead()] if self._is_read else []

    def _expire(self, now_ns: int) -> list[MasterNews]:
        subscriptions = self.subscriptions.values()
        news: list[MasterNews] = []
        texts = []
        for one in subscriptions:
            if now_ns > one.expires_ns:
                assert one.last is not None
                news += one.expire()
                texts.append(f"{one.block.gocb_ref} has outlived its {one.last.time_to_live_ms:,} ms")
        if now_ns > self._first_by_ns and self._awaited != "none":
            self._first_by_ns = NEVER_NS
            texts += [f"no frame of {one.block.gocb_ref} has come that fits" for one in subscriptions if not one.last]
            self._awaited = "any"
        if texts and not any(one.held for one in subscriptions):
            return [Broken("no_answer", texts[0])]
        return [*news, *(Trouble("expired", f"{text}, so its values are missing") for text in texts)]
