"""An emulated PMU on TCP or on UDP."""

import contextlib
import socket
import threading
from functools import partial

from gridbench.core.errors import ServiceFailed
from gridbench.sim.devices.pmu import EmulatedPmu
from gridbench.sim.servers.ports import TcpServer, receive, send_or_hang_up
from gridbench.wire import c37118


class TcpPmuServer:
    def __init__(self, pmu: EmulatedPmu, host: str = "127.0.0.1", port: int = 0) -> None:
        self._pmu = pmu
        self._server = TcpServer(host, port, self._serve)
        self.url = f"tcp://{self._server.address}"
        self.close = self._server.close

    def _serve(self, client: socket.socket) -> None:
        decoder = c37118.PmuDecoder()
        try:
            while data := receive(client):
                for piece in decoder.feed(data):
                    self._pmu.obey(piece, client, partial(send_or_hang_up, client))
        finally:
            self._pmu.listeners.pop(client, None)


class UdpPmuServer:
    def __init__(self, pmu: EmulatedPmu, host: str = "127.0.0.1", port: int = 0) -> None:
        self._pmu = pmu
        self._closing = threading.Event()
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.bind((host, port))
        except OSError as error:
            self._socket.close()
            raise ServiceFailed(f"cannot listen on UDP {host}:{port}: {error.strerror}") from None
        self._socket.settimeout(0.1)
        self.url = f"udp://{host}:{self._socket.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve, name="pmu", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._socket.close()

    def _serve(self) -> None:
        while not self._closing.is_set():
            with contextlib.suppress(OSError):
                data, client = self._socket.recvfrom(65536)
                for piece in c37118.PmuDecoder().feed(data):
                    self._pmu.obey(piece, client, partial(self._send_to, client))

    def _send_to(self, client: tuple[str, int], frame: bytes) -> None:
        self._socket.sendto(frame, client)
