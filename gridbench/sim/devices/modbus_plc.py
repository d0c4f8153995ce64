"""A plant's controller as a Modbus client of its own. A real PLC can take its place."""

from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import LinkFailed, Source
from gridbench.sim.plants.simulation import Controller
from gridbench.wire.registers import RegisterMap, Registers


class Plc(Source):
    """An emulated controller, which reads and writes once for each of the plant's samples."""

    def __init__(self, name: str, inbox: Inbox, controller: Controller, register_map: RegisterMap) -> None:
        super().__init__(name, inbox)
        self._controller, self._map = controller, register_map

    def session(self, url: str) -> None:
        clock, period_s = self.inbox.clock, 1 / self._map.rate_hz
        with ModbusClient(url, ModbusSettings()) as client:
            self.came_up(f"controlling {url}")
            due_ns = clock.now_ns()
            while not self.stopping.wait(max(0, due_ns - clock.now_ns()) / SECOND_NS):
                due_ns += to_ns(period_s)
                try:
                    for name, value in self._controller.settings(self._read(client), period_s).items():
                        client.write(*self._map.actuators[name].as_write(value))
                except Refused as refusal:
                    raise LinkFailed("refused", f"{url}: {refusal}") from None

    def _read(self, client: ModbusClient) -> dict[str, float]:
        registers: Registers = {}
        for read in self._map.reads(self._map.points.values()):
            registers |= client.read(read)
        return {name: point.decode(registers) for name, point in self._map.points.items()}
