"""One RS-485 line, on a serial port or behind a gateway. All the units on it share it, and take turns."""

import contextlib
import os
import threading
import time
from typing import Any, ClassVar

from pymodbus.client import ModbusSerialClient
from pymodbus.exceptions import ConnectionException
from serial import serial_for_url

from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.ingest.source import LinkFailed

SHORTEST_REPLY_BYTES = 5
REPLY_ENDS_AFTER_S = 0.05  # of silence; a USB adapter may hold bytes back for 16 ms
LOOK_EVERY_S = 0.001
ANSWERED_BY_THEMSELVES = (5, 6)  # the functions whose reply is a copy of the request

Framing = tuple[int, str, int]  # the baud rate, the parity and the stop bits


class RtuClient(ModbusSerialClient):
    """Left alone, pymodbus waits out its whole timeout after a damaged reply, and must be told of an echo."""

    reply_bytes = 0
    _echo = b""  # that which may come first
    _has_echoed = False

    def connect(self) -> bool:
        """pymodbus would set a timeout for writing, which a port over RFC 2217 refuses."""
        line = self.comm_params
        if not self.socket and line.host.startswith("rfc2217://"):
            with contextlib.suppress(OSError, ValueError):
                self.socket = serial_for_url(line.host, line.baudrate, 8, line.parity, line.stopbits, timeout=1)
        return super().connect()

    def send(self, request: bytes, addr: tuple[Any, ...] | None = None) -> int:
        self._read(0)
        self.reply_bytes = 0
        self._echo = request if self._has_echoed or request[1] not in ANSWERED_BY_THEMSELVES else b""
        return super().send(request, addr)

    def recv(self, size: int | None) -> bytes:
        timeout_s = self.comm_params.timeout_connect or 0
        data = self._read(REPLY_ENDS_AFTER_S if self.reply_bytes >= SHORTEST_REPLY_BYTES else timeout_s)
        echo, self._echo = self._echo, b""
        while data and len(data) < len(echo) and echo.startswith(data) and (more := self._read(REPLY_ENDS_AFTER_S)):
            data += more
        if echo and data.startswith(echo):
            self._has_echoed = True
            data = data.removeprefix(echo) or self._read(timeout_s)
        self.reply_bytes += len(data)
        return data

    def _read(self, wait_s: float) -> bytes:
        if not self.socket:
            raise ConnectionException("the port is closed")
        deadline_s = time.monotonic() + wait_s
        while not self.socket.in_waiting and time.monotonic() < deadline_s:
            time.sleep(LOOK_EVERY_S)
        data = b""
        while (waiting := self.socket.in_waiting) and len(data) < 4096:  # behind a gateway it is never more than 1
            data += self.socket.read(waiting)
        return data


class RtuLine:
    _open: ClassVar[dict[str, "RtuLine"]] = {}
    _opening = threading.Lock()

    def __init__(self, url: str, framing: Framing) -> None:
        self._key, self._framing, self._users = line_key(url), framing, 0
        self.turn = threading.Lock()
        baud, parity, stop_bits = framing
        if "://" not in url:  # it names what is wrong, where pymodbus would not; but a gateway may take only one caller
            with SerialPort(url, baud):
                pass
        self.client = RtuClient(url, baudrate=baud, parity=parity, stopbits=stop_bits, timeout=1, retries=0)
        if not self.client.connect():
            raise LinkFailed("unreachable", f"{url}: it cannot be opened at {baud} baud with parity {parity}")

    @classmethod
    def join(cls, url: str, framing: Framing) -> "RtuLine":
        with cls._opening:
            line = cls._open.get(line_key(url)) or cls(url, framing)
            if line._framing != framing:
                raise LinkFailed(
                    "in_use", f"{url}: another unit on this line has another `baud`, `parity` or `stop_bits`"
                )
            cls._open[line._key] = line
            line._users += 1
        return line

    def leave(self, is_broken: bool) -> None:
        """A broken line is closed for all, and each then opens it anew."""
        with self._opening:
            self._users -= 1
            if is_broken or not self._users:
                self.client.close()
                if self._open.get(self._key) is self:
                    del self._open[self._key]


def line_key(url: str) -> str:
    """The same for every name of one port."""
    return url if "://" in url else os.path.realpath(url)
