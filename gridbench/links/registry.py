"""The kinds of source that a bench file can name. A link joins a source to hardware or to its emulator."""

from gridbench.links import fdr, mqtt, pmu
from gridbench.links.link import LinkSettings
from gridbench.links.modbus import link as modbus

SOURCES: dict[str, type[LinkSettings]] = {
    "modbus": modbus.ModbusLinkSettings,
    "fdr": fdr.FdrLinkSettings,
    "mqtt": mqtt.MqttLinkSettings,
    "pmu": pmu.PmuLinkSettings,
}
