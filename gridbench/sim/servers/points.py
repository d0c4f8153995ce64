"""A server of single points on a TCP port."""

import contextlib
import socket
from functools import partial

from gridbench.sim.devices.point_server import PointServer
from gridbench.sim.servers.ports import TcpServer, hang_up, peer_of, send_or_hang_up


class TcpPointServer:
    def __init__(self, server: PointServer, host: str, port: int, clients_ask: bool = True) -> None:
        self._points = server
        self._server = TcpServer(host, port, self._serve, clients_ask)
        self.url = f"tcp://{self._server.address}"
        self.close = self._server.close

    def _serve(self, link: socket.socket) -> None:
        def send(frames: list[bytes]) -> None:
            send_or_hang_up(link, b"".join(frames))

        client = self._points.attach(peer_of(link), send, partial(hang_up, link))
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    if not (data := link.recv(65536)):
                        return
                    self._points.feed(client, data)
                self._points.tick(client)
        finally:
            self._points.detach(client)
