"""The pressurizer's controller as a Modbus client of its own. A real PLC can take its place."""

from gridbench.clock import SECOND_NS
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import LinkFailed, Source
from gridbench.sim.plants.pressurizer.dynamics import PiController
from gridbench.wire.maps import MAPS
from gridbench.wire.registers import Read

PERIOD_S = 1.0


class Plc(Source):
    def __init__(self, name: str, inbox: Inbox) -> None:
        super().__init__(name, inbox)
        self._controller = PiController()

    def session(self, url: str) -> None:
        layout, clock = MAPS["pressurizer"], self.inbox.clock
        pressure = layout.points["pressure"]
        with ModbusClient(url, ModbusSettings()) as client:
            self.came_up(f"controlling {url}")
            due_ns = clock.now_ns()
            while not self.stopping.wait(max(0, due_ns - clock.now_ns()) / SECOND_NS):
                due_ns += round(PERIOD_S * SECOND_NS)
                try:
                    pressure_mpa = pressure.decode(client.read(Read(pressure.table, pressure.address, pressure.size)))
                    for name, value in self._controller.settings(pressure_mpa, PERIOD_S).items():
                        client.write(*layout.actuators[name].as_write(value))
                except Refused as refusal:
                    raise LinkFailed("refused", f"{url}: {refusal}") from None
