"""The port at which concentrators take a PMU proxy's streams."""

import queue
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gridbench.sim.servers.ports import TcpServer, hang_up, peer_of, receive, send_or_hang_up
from gridbench.wire import c37118
from gridbench.wire.c37118 import Command, Kind, PmuFrame

MAX_WAITING_FRAMES = 5000  # for one client, which is then hung up on
FIRST_CONFIGURATION_S = 5.0  # a command waits so long for the device to describe itself

# For each command that asks for something, the frames that answer it.
Answers = Mapping[int, Sequence[bytes]]


class _Concentrator:
    """One client. A thread of its own sends to it, so that it can hold up neither the bench nor the others."""

    def __init__(self, link: socket.socket) -> None:
        self.idcodes: frozenset[int] = frozenset()  # of the streams that it has turned on
        self._link = link
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._keep_sending, name="pmu proxy", daemon=True)
        self._sender.start()

    def send(self, frame: bytes) -> None:
        if self._waiting.qsize() < MAX_WAITING_FRAMES:
            self._waiting.put(frame)
        else:
            hang_up(self._link)

    def close(self) -> None:
        """Send what waits, and stop."""
        self._waiting.put(b"")
        self._sender.join()

    def _keep_sending(self) -> None:
        for frame in iter(self._waiting.get, b""):
            send_or_hang_up(self._link, frame)


class StrayCommand(NamedTuple):
    """A command that the proxy does not obey."""

    client: str
    idcode: int
    code: int


class PmuProxyServer:
    """Answers commands itself. None reaches the device, so no client can turn off the bench's own data."""

    def __init__(self, host: str, port: int, on_stray: Callable[[StrayCommand], None]) -> None:
        self._on_stray = on_stray
        self.was_contacted = False
        self._answers: Mapping[int, Answers] = {}  # by the ID code of each stream
        self._is_described = threading.Event()
        self._clients: set[_Concentrator] = set()
        self._server = TcpServer(host, port, self._serve)
        self.url = f"tcp://{self._server.address}"

    def close(self) -> None:
        self._server.close()
        self._is_described.set()

    def offer(self, answers: Mapping[int, Answers]) -> None:
        self._answers = answers
        self._is_described.set()

    def wanted_idcodes(self) -> set[int]:
        return {idcode for client in list(self._clients) for idcode in client.idcodes}

    def send(self, idcode: int, frame: bytes) -> None:
        """Send a frame to the clients that have turned its stream on."""
        for client in list(self._clients):
            if idcode in client.idcodes:
                client.send(frame)

    def _serve(self, link: socket.socket) -> None:
        peer, decoder = peer_of(link), c37118.PmuDecoder()
        self.was_contacted = True
        self._is_described.wait(FIRST_CONFIGURATION_S)
        client = _Concentrator(link)
        self._clients.add(client)
        try:
            while data := receive(link):
                for piece in decoder.feed(data):
                    if isinstance(piece, PmuFrame) and piece.kind == Kind.COMMAND:
                        self._obey(piece, client, peer)
        finally:
            self._clients.discard(client)
            client.close()

    def _obey(self, frame: PmuFrame, client: _Concentrator, peer: str) -> None:
        code, answers = int.from_bytes(frame.body[:2]), self._answers
        if code not in list(Command) or (answers and frame.idcode not in answers):
            self._on_stray(StrayCommand(peer, frame.idcode, code))
        elif code == Command.DATA_ON:
            client.idcodes |= {frame.idcode}
        elif code == Command.DATA_OFF:
            client.idcodes -= {frame.idcode}
        elif answers:
            for answer in answers[frame.idcode].get(code, ()):
                client.send(answer)
