"""pymodbus's server, in front of an emulated device."""

import logging
from collections.abc import Callable
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from gridbench.core.errors import ServiceFailed
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.servers.background import BackgroundLoop

LEAST_INPUT_REGISTERS = 400
READ_HOLDING, READ_INPUT, WRITE_COIL, WRITE_ONE, WRITE_COILS, WRITE_MANY = 3, 4, 5, 6, 15, 16

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)


class Relay:
    """A device with nothing but coil 0."""

    def __init__(self, switched: Callable[[bool], None]) -> None:
        self._switched, self._on = switched, False

    def holding(self) -> list[int]:
        return [0]

    def switch(self, address: int, on: bool) -> None:
        if address == 0 and on != self._on:
            self._on = on
            self._switched(on)


class ModbusServer:
    def __init__(self, device: RegisterBank | Relay, host: str = "127.0.0.1", port: int = 0) -> None:
        self._device = device
        channels_end = 0 if isinstance(device, Relay) else 1 + max(address for _, address in device.inputs)
        self._input_registers = max(LEAST_INPUT_REGISTERS, channels_end)
        self._loop = BackgroundLoop("modbus server")
        try:
            self.port = self._loop.run(self._start(host, port))
        except (OSError, RuntimeError):
            self._loop.close()
            raise ServiceFailed(f"cannot listen on {host}:{port}; is the port in use, or below 1024?") from None
        self.url = f"tcp://{host}:{self.port}"

    def close(self) -> None:
        self._loop.run(self._server.shutdown())
        self._loop.close()

    async def _start(self, host: str, port: int) -> int:
        coils, discrete = ([SimData(0, values=[False] * 16, datatype=DataType.BITS)] for _ in range(2))
        holding, inputs = (
            [SimData(0, count=count, datatype=DataType.REGISTERS)]
            for count in (len(self._device.holding()), self._input_registers)
        )
        unit = SimDevice(1, simdata=(coils, discrete, holding, inputs), action=self._serve)
        self._server = ModbusTcpServer(unit, address=(host, port))
        await self._server.serve_forever(background=True)
        transport: Any = self._server.transport
        return transport.sockets[0].getsockname()[1]

    async def _serve(
        self, function: int, _start: int, address: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if isinstance(self._device, Relay):
            if function in (WRITE_COIL, WRITE_COILS) and written is not None:
                self._device.switch(address, bool(written[0]))
        elif function == READ_INPUT:
            image = self._device.inputs
            for offset in range(address, min(address + count, self._input_registers)):
                registers[offset] = image.get(("input", offset), 0)
        elif function == READ_HOLDING:
            holding = self._device.holding()
            registers[: len(holding)] = holding
        elif function not in (WRITE_ONE, WRITE_MANY):
            return ExcCodes.ILLEGAL_FUNCTION
        elif written is not None:
            try:
                self._device.write(address, written)
            except ValueError:
                return ExcCodes.ILLEGAL_VALUE
        return None
