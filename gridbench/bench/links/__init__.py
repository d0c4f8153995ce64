"""The kinds of source that a bench file can name. A link joins a source to hardware or to its emulator."""

from gridbench.bench.links import fdr, modbus, mqtt, pmu
from gridbench.bench.links.link import LinkSettings

SOURCES: dict[str, type[LinkSettings]] = {
    "modbus": modbus.ModbusLinkSettings,
    "fdr": fdr.FdrLinkSettings,
    "mqtt": mqtt.MqttLinkSettings,
    "pmu": pmu.PmuLinkSettings,
}
