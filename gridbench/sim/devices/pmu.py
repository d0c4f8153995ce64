"""An emulated PMU: outlets as C37.118 blocks, and a server that obeys commands over TCP or UDP."""

import contextlib
import socket
import threading
from collections.abc import Callable, Hashable
from functools import partial

from gridbench.errors import BadInput, ServiceFailed
from gridbench.sim.outlet_device import OutletDevice
from gridbench.sim.servers.ports import TcpServer, receive, send_or_hang_up
from gridbench.wire import c37118, synchrophasors
from gridbench.wire.c37118 import Command, Frame, Kind

MAX_UNITS = 1000  # a configuration frame has room for no more

Send = Callable[[bytes], object]


class EmulatedPmu:
    def __init__(self, device: OutletDevice, idcode: int) -> None:
        if len(device.units) > MAX_UNITS:
            raise BadInput(f"a PMU stream holds at most {MAX_UNITS} units")
        self._device, self._idcode = device, idcode
        self.listeners: dict[Hashable, Send] = {}  # those that have turned the data on
        self._last_hz: dict[int, float] = {}
        device.send = self._send

    def configuration(self, kind: Kind = Kind.CFG2) -> bytes:
        device = self._device
        return synchrophasors.encode_configuration(
            self._idcode, device.units, device.outlets.nominal_hz, device.rate_hz, kind
        )

    def obey(self, piece: object, client: Hashable, send: Send) -> None:
        """As on a real PMU, a wrong ID code or CRC is ignored in silence."""
        if not (isinstance(piece, Frame) and piece.kind == Kind.COMMAND and piece.idcode == self._idcode):
            return
        match int.from_bytes(piece.body[:2]):
            case Command.DATA_OFF:
                self.listeners.pop(client, None)
            case Command.DATA_ON:
                self.listeners[client] = send
            case Command.SEND_HEADER:
                send(c37118.encode(Kind.HEADER, self._idcode, b"An emulated PMU of gridbench"))
            case Command.SEND_CFG1:
                send(self.configuration(Kind.CFG1))
            case Command.SEND_CFG2:
                send(self.configuration())

    def _send(self, stamp_ns: int, readings: list[tuple[int, tuple[float, ...]]]) -> None:
        blocks = []
        for unit, (frequency_hz, voltage_v, angle_rad) in readings:
            rocof_hz_s = (frequency_hz - self._last_hz.get(unit, frequency_hz)) * self._device.rate_hz
            self._last_hz[unit] = frequency_hz
            blocks.append((frequency_hz, rocof_hz_s, voltage_v, angle_rad))
        frame = synchrophasors.encode_data(self._idcode, stamp_ns, blocks)
        for send in list(self.listeners.values()):
            with contextlib.suppress(OSError):
                send(frame)


class TcpPmuServer:
    def __init__(self, pmu: EmulatedPmu, host: str = "127.0.0.1", port: int = 0) -> None:
        self._pmu = pmu
        self._server = TcpServer(host, port, self._serve)
        self.url = f"tcp://{self._server.address}"
        self.close = self._server.close

    def _serve(self, client: socket.socket) -> None:
        decoder = c37118.Decoder()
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
                for piece in c37118.Decoder().feed(data):
                    self._pmu.obey(piece, client, partial(self._send_to, client))

    def _send_to(self, client: tuple[str, int], frame: bytes) -> None:
        self._socket.sendto(frame, client)
