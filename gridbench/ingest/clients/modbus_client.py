"""pymodbus's client, over TCP or RTU."""

import logging
import socket
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pydantic import Field
from pymodbus.client import ModbusSerialClient, ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException

from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.ingest.source import LinkFailed
from gridbench.settings import Duration, Settings, address_of
from gridbench.wire.registers import BIT_TABLES, Read, Registers

SCHEMES = {"tcp": 502}
SHORTEST_REPLY_BYTES = 5
REPLY_ENDS_AFTER_S = 0.05  # of silence; a USB adapter may hold bytes back for 16 ms
_EXCEPTIONS = {
    1: "the function is not supported",
    2: "no such address",
    3: "the value or count is not allowed",
    4: "the device failed",
    10: "no such device ID",
    11: "no such device ID",
}

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # failures are counted and shown by the bench


class ModbusSettings(Settings):
    device_id: int = Field(1, ge=0, le=255)
    timeout_s: Duration = Field(1.0, alias="timeout")
    baud: int = Field(19200, gt=0)
    parity: Literal["N", "E", "O"] = "N"
    stop_bits: int = Field(1, ge=1, le=2)


class Refused(Exception):
    """The device answered, but not with what was asked."""


class Garbled(LinkFailed):
    """A reply came, with a wrong checksum. No other can follow it, so the line may be used again at once."""

    def __init__(self, url: str) -> None:
        super().__init__("bad_crc", f"{url}: the replies have wrong checksums; check `baud`, `parity` and the wiring")


class _RtuClient(ModbusSerialClient):
    """Left alone, pymodbus waits out its whole timeout for a better reply than a damaged one."""

    reply_bytes = 0

    def send(self, request: bytes, addr: tuple[Any, ...] | None = None) -> int:
        self.reply_bytes = 0
        return super().send(request, addr)

    def recv(self, size: int | None) -> bytes:
        if self.reply_bytes >= SHORTEST_REPLY_BYTES and not self._more_comes():
            return b""
        data = super().recv(size)
        self.reply_bytes += len(data)
        return data

    def _more_comes(self) -> bool:
        deadline_s = time.monotonic() + REPLY_ENDS_AFTER_S
        while self.socket and not self.socket.in_waiting:
            if time.monotonic() > deadline_s:
                return False
            time.sleep(0.002)
        return True


class ModbusClient:
    """One connection, one request at a time. After a timeout it must be thrown away: a late reply may follow."""

    def __init__(self, url: str, settings: ModbusSettings) -> None:
        self._url, self._device_id, self._timeout_s = url, settings.device_id, settings.timeout_s
        self._client: ModbusTcpClient | _RtuClient
        if url.startswith("tcp://"):
            host, port = address_of(url, SCHEMES)
            self._client = ModbusTcpClient(host, port=port, timeout=settings.timeout_s, retries=0)
        else:
            with SerialPort(url, settings.baud):  # it names what is wrong, where pymodbus would not
                pass
            self._client = _RtuClient(
                url,
                baudrate=settings.baud,
                parity=settings.parity,
                stopbits=settings.stop_bits,
                timeout=settings.timeout_s,
                retries=0,
            )
        if not self._client.connect():
            raise LinkFailed("unreachable", f"{url}: no Modbus server accepts the connection")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        link = self._client.socket
        if failure and isinstance(link, socket.socket):
            # Reset it, or the system would go on trying to deliver a command that has been given up.
            link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._client.close()

    def read(self, read: Read) -> Registers:
        function = {
            "input": self._client.read_input_registers,
            "holding": self._client.read_holding_registers,
            "coil": self._client.read_coils,
            "discrete": self._client.read_discrete_inputs,
        }[read.table]
        reply = self._ask(str(read), function, read.address, count=read.size)
        words = reply.bits[: read.size] if read.table in BIT_TABLES else reply.registers
        if len(words) != read.size:
            raise Refused(f"{read}: the reply holds {len(words)} values")
        return {(read.table, read.address + offset): int(word) for offset, word in enumerate(words)}

    def write(self, address: int, words: Sequence[int]) -> None:
        self._ask(f"holding {address}", self._client.write_registers, address, list(words))

    def switch(self, address: int, on: bool) -> None:
        self._ask(f"coil {address}", self._client.write_coil, address, on)

    def _ask(self, what: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            reply = function(*arguments, device_id=self._device_id, **options)
        except (ConnectionException, OSError):
            raise LinkFailed("disconnected", f"{self._url}: the connection was lost") from None
        except ModbusException:
            if isinstance(self._client, _RtuClient):
                if self._client.reply_bytes >= SHORTEST_REPLY_BYTES:
                    raise Garbled(self._url) from None
                time.sleep(2 * self._timeout_s)  # RTU replies have no ID, so let a late one go by
            raise LinkFailed("no_answer", f"{self._url}: device {self._device_id} does not answer") from None
        if reply.isError():
            raise Refused(
                f"{what}: exception {reply.exception_code}, {_EXCEPTIONS.get(reply.exception_code, 'refused')}"
            )
        return reply
