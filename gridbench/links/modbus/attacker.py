"""An attacker who writes to actuators as a Modbus client of its own."""

from gridbench.attack_injector.attacks.actuator import Writer
from gridbench.core.clock import SECOND_NS
from gridbench.ingest.clients.modbus_client import ModbusClient, ModbusSettings, Refused
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import LinkFailed, Source
from gridbench.ingest.writes import LATE_NS
from gridbench.wire.registers import RegisterMap

LOOK_EVERY_S = 0.1  # an operator may end the attack early


class LiveWriter(Source):
    def __init__(self, name: str, inbox: Inbox, settings: ModbusSettings, layout: RegisterMap, writer: Writer) -> None:
        super().__init__(name, inbox)
        self._settings, self._writer = settings, writer
        self._writes = [layout.actuators[actuator].as_write(value) for actuator, value in writer.settings.items()]

    def session(self, url: str) -> None:
        if self.inbox.clock.now_ns() < self._writer.end_ns():
            with ModbusClient(url, self._settings) as client:
                try:
                    self._keep_writing(client)
                except Refused as refusal:
                    raise LinkFailed("write_refused", f"{url}: {refusal}") from None
        self.ask_to_stop()

    def report(self, failure: LinkFailed) -> None:
        effect = self._writer.effect
        effect.failure = effect.failure or f"a write did not reach the actuator: {failure}"
        super().report(failure)

    def _keep_writing(self, client: ModbusClient) -> None:
        writer, clock = self._writer, self.inbox.clock
        while not writer.done:
            until_next_s = max(0, writer.next_ns - clock.now_ns()) / SECOND_NS
            if self.stopping.wait(min(LOOK_EVERY_S, until_next_s)):
                return
            now_ns = clock.now_ns()
            # Several that are overdue make one write, and none is made long after the attack's end.
            if list(writer.due(now_ns)) and now_ns - LATE_NS < writer.end_ns():
                for write in self._writes:
                    client.write(*write)
