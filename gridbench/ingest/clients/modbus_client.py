"""pymodbus's client, over TCP or RTU."""

import logging
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, Self

from pydantic import Field
from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ConnectionException, ModbusException

from gridbench.core.settings import Duration, Settings, address_of
from gridbench.core.words import counted
from gridbench.ingest.clients.descriptors import reset_on_close
from gridbench.ingest.clients.rtu_line import SHORTEST_REPLY_BYTES, Framing, RtuClient, RtuLine
from gridbench.ingest.source import LinkFailed
from gridbench.wire.registers import BIT_TABLES, Read, Registers

SCHEMES = {"tcp": 502}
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
    """The device's Modbus unit ID."""
    timeout_s: Duration = Field(1.0, alias="timeout")
    """How long to wait for a reply."""
    baud: int = Field(19200, gt=0)
    """The speed of a serial line."""
    parity: Literal["N", "E", "O"] = "N"
    """The parity of a serial line: none, even or odd."""
    stop_bits: int = Field(1, ge=1, le=2)
    """The stop bits of a serial line."""

    @property
    def framing(self) -> Framing:
        return self.baud, self.parity, self.stop_bits


class Refused(Exception):
    """The device answered, but not with what was asked."""


class Garbled(LinkFailed):
    """A reply came, with a wrong checksum. No other can follow it, so the line may be used again at once."""

    def __init__(self, url: str) -> None:
        super().__init__("bad_crc", f"{url}: the replies have wrong checksums; check `baud`, `parity` and the wiring")


class ModbusClient:
    """One device, one request at a time. After a timeout it must be thrown away: a late reply may follow."""

    def __init__(self, url: str, settings: ModbusSettings) -> None:
        self._url, self._device_id, self._timeout_s = url, settings.device_id, settings.timeout_s
        self._client: ModbusTcpClient | RtuClient
        self._line: RtuLine | None = None
        self._is_broken = False
        if not url.startswith("tcp://"):
            self._line = RtuLine.join(url, settings.framing)
            self._client = self._line.client
            return
        host, port = address_of(url, SCHEMES)
        self._client = ModbusTcpClient(host, port=port, timeout=settings.timeout_s, retries=0)
        if not self._client.connect():
            raise LinkFailed("unreachable", f"{url}: no Modbus server accepts the connection")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._line:
            self._line.leave(self._is_broken)
            return
        link = self._client.socket
        if failure and isinstance(link, socket.socket):
            reset_on_close(link)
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
            raise Refused(f"{read}: the reply holds {counted(len(words), 'value')}")
        return {(read.table, read.address + offset): int(word) for offset, word in enumerate(words)}

    def write(self, address: int, words: Sequence[int], may_send: Callable[[], bool] = lambda: True) -> None:
        """`may_send` is asked once the line is free, and nothing is sent if it says no."""
        self._ask(f"holding {address}", self._client.write_registers, address, list(words), may_send=may_send)

    def switch(self, address: int, on: bool, may_send: Callable[[], bool] = lambda: True) -> None:
        self._ask(f"coil {address}", self._client.write_coil, address, on, may_send=may_send)

    def _ask(
        self,
        what: str,
        function: Callable[..., Any],
        *arguments: Any,
        may_send: Callable[[], bool] = lambda: True,
        **options: Any,
    ) -> Any:
        try:
            with self._line.turn if self._line else nullcontext():
                if not may_send():
                    return None
                reply = self._exchange(partial(function, *arguments, device_id=self._device_id, **options))
        except LinkFailed as failure:
            if self._line and failure.reason == "no_answer":
                time.sleep(2 * self._timeout_s)  # RTU replies do not say what they answer, so let a late one go by
            raise
        if reply.isError():
            raise Refused(
                f"{what}: exception {reply.exception_code}, {_EXCEPTIONS.get(reply.exception_code, 'refused')}"
            )
        return reply

    def _exchange(self, request: Callable[[], Any]) -> Any:
        client = self._client
        if isinstance(client, RtuClient):
            client.comm_params.timeout_connect = client.transaction.comm_params.timeout_connect = self._timeout_s
        try:
            if self._line and not client.connected:  # pymodbus would open it again, behind the other units' backs
                raise OSError
            return request()
        except (ConnectionException, OSError):
            self._is_broken = True
            raise LinkFailed("disconnected", f"{self._url}: the connection was lost") from None
        except ModbusException:
            if isinstance(client, RtuClient) and client.reply_bytes >= SHORTEST_REPLY_BYTES:
                raise Garbled(self._url) from None
            raise LinkFailed("no_answer", f"{self._url}: device {self._device_id} does not answer") from None
