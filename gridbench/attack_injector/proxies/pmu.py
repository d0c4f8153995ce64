"""Serves the attacked twin of a PMU or a concentrator, in C37.118 frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gridbench.attack_injector.proxies.frames import FrameChange, FrameProxy
from gridbench.attack_injector.proxies.pmu_server import Answers, PmuProxyServer, StrayCommand
from gridbench.attack_injector.proxies.proxy import ClientWrite
from gridbench.ingest.inbox import LinkChange, Reading
from gridbench.ingest.source import Source
from gridbench.wire import c37118, phasor_rewriting
from gridbench.wire.c37118 import Command, Kind, PmuFrame
from gridbench.wire.synchrophasors import CONFIGURATIONS, Configuration, ConfigurationReader, cfg2_of_each

UNCHANGED = FrameChange({}, 0, dropped=False)
HEADER = b"A proxy of gridbench"


@dataclass
class _FrameInHand:
    """A data frame whose blocks pass through the pipeline one by one, and perhaps in different batches."""

    frame: PmuFrame
    device_ns: int | None
    changes: list[FrameChange] = field(default_factory=list)  # of the blocks that have come so far


class PmuProxy(FrameProxy):
    """The stream's ID code gives the whole stream, and that of one of its PMUs gives that PMU alone."""

    shows_contact = True

    def __init__(self, source: Source, listen: tuple[str, int]) -> None:
        super().__init__(source)
        self._reader = ConfigurationReader()
        self._configuration: Configuration | None = None
        self._pieces: list[bytes] = []  # the frames of the configuration that is being read
        self._places: dict[int, Sequence[int]] = {}  # by ID code, the PMUs that each stream holds
        self._in_hand: _FrameInHand | None = None
        self._has_explained_idcodes = False
        self._server = PmuProxyServer(*listen, self._note_stray)
        self._report("", f"serving at {self._server.url}")

    @property
    def was_contacted(self) -> bool:
        return self._server.was_contacted

    def close(self) -> None:
        self._server.close()

    def _pass_on(self, item: Any, change: FrameChange | None) -> None:
        """Only frames that the bench has understood go on. Any other could give the true values away."""
        if isinstance(item, Reading):
            self._take_block(item, change or UNCHANGED)
        elif not item.reason:
            for piece in c37118.PmuDecoder().feed(item.raw):
                if isinstance(piece, PmuFrame) and piece.kind in CONFIGURATIONS:
                    self._take_configuration(piece)

    def _take_configuration(self, frame: PmuFrame) -> None:
        is_continued = frame.kind == Kind.CFG3 and int.from_bytes(frame.body[:2]) > 1
        self._pieces = [*self._pieces, frame.raw] if is_continued else [frame.raw]
        try:
            configuration = self._reader.take(frame)
        except ValueError:  # the bench was overloaded, and lost a piece
            return
        if configuration is None:
            return
        has_changed = configuration != self._configuration
        self._configuration, self._in_hand = configuration, None
        places: dict[int, Sequence[int]] = {frame.idcode: range(len(configuration.pmus))}
        described = {frame.idcode: self._pieces}
        if frame.kind == Kind.CFG2:
            for place, body in enumerate(cfg2_of_each(frame.body)):
                idcode = configuration.pmus[place].idcode
                if idcode != frame.idcode and configuration.names[place] == str(idcode):  # no other has its code
                    places[idcode] = [place]
                    described[idcode] = [frame._replace(idcode=idcode, body=body).encoded()]
        self._places = places
        self._server.offer({idcode: _answers(pieces) for idcode, pieces in described.items()})
        if has_changed:  # those that are reading would misread what follows
            for idcode, pieces in described.items():
                self._server.send(idcode, b"".join(pieces))

    def _take_block(self, reading: Reading, change: FrameChange) -> None:
        if reading.raw:
            self._in_hand = _FrameInHand(c37118.parse(reading.raw), reading.device_ns)
        in_hand, configuration = self._in_hand, self._configuration
        if in_hand is None or configuration is None:
            return
        expected = f"{self._source.name}/{configuration.names[len(in_hand.changes)]}"
        if (reading.stream, reading.device_ns) != (expected, in_hand.device_ns):  # an overloaded bench lost a block
            self._in_hand = None
            return
        in_hand.changes.append(change)
        if len(in_hand.changes) == len(configuration.pmus):
            self._in_hand = None
            self._send(configuration, in_hand)

    def _send(self, configuration: Configuration, in_hand: _FrameInHand) -> None:
        idcodes = self._server.wanted_idcodes() & self._places.keys()
        if not idcodes or not (blocks := configuration.blocks(in_hand.frame)):
            return
        for idcode in idcodes:
            if data := _attacked(configuration, in_hand, blocks, idcode, self._places[idcode]):
                self._server.send(idcode, data)
                self.last_read_ns = self._source.inbox.clock.now_ns()

    def _note_stray(self, command: StrayCommand) -> None:
        if command.code not in list(Command):
            text = f"the command {command.code:#06x} to ID code {command.idcode}"
            self.writes.append(ClientWrite(self._source.inbox.clock.now_ns(), command.client, text, "", "blocked"))
        elif not self._has_explained_idcodes:
            self._has_explained_idcodes = True
            stream = next(iter(self._places))
            self._report("other_idcode", f"{command.client} asks for ID code {command.idcode}; the stream has {stream}")

    def _report(self, reason: str, detail: str) -> None:
        self._source.inbox.put(LinkChange(f"{self._source.name} proxy", reason, detail))


def _answers(pieces: Sequence[bytes]) -> Answers:
    """The answers for the stream whose configuration is in these frames."""
    first = c37118.parse(pieces[0])
    header = first._replace(kind=Kind.HEADER, body=HEADER).encoded()
    if first.kind == Kind.CFG3:
        return {Command.SEND_HEADER: [header], Command.SEND_CFG3: pieces}
    capabilities = first._replace(kind=Kind.CFG1).encoded()  # the proxy can send nothing but what the device sends now
    return {Command.SEND_HEADER: [header], Command.SEND_CFG1: [capabilities], Command.SEND_CFG2: pieces}


def _attacked(
    configuration: Configuration, in_hand: _FrameInHand, blocks: Sequence[bytes], idcode: int, places: Sequence[int]
) -> bytes:
    """The frame of these PMUs as the attacks leave it; empty if all of them are dropped."""
    frame, changes = in_hand.frame, in_hand.changes
    shifts_ns = {changes[place].shift_ns for place in places if not changes[place].dropped}
    if not shifts_ns:
        return b""
    if len(shifts_ns) == 1 and (shift_ns := shifts_ns.pop()):  # a frame has one stamp for all of its PMUs
        time_ns = configuration.time_ns(frame) + shift_ns
        second, fraction = phasor_rewriting.stamp_of(time_ns, configuration.time_base)
        frame = frame._replace(second=second, fraction=fraction)
    body = b""
    for place in places:
        pmu = configuration.pmus[place]
        if changes[place].dropped:
            body += phasor_rewriting.as_absent(pmu, blocks[place])
        else:
            body += phasor_rewriting.rewrite(pmu, blocks[place], changes[place].values)
    return frame._replace(idcode=idcode, body=body).encoded()
