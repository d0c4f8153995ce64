"""The kinds of source, and of label, that a bench file can name."""

from gridbench.links.dnp3 import Dnp3LinkSettings
from gridbench.links.fdr import FdrLinkSettings
from gridbench.links.goose import GooseLinkSettings
from gridbench.links.iec104 import Iec104LinkSettings
from gridbench.links.labels import LabelSettings
from gridbench.links.link import LinkSettings
from gridbench.links.modbus.labels import CoilSettings
from gridbench.links.modbus.link import ModbusLinkSettings
from gridbench.links.mqtt.labels import TopicSettings
from gridbench.links.mqtt.link import MqttLinkSettings
from gridbench.links.packed.link import PackedLinkSettings
from gridbench.links.pmu import PmuLinkSettings
from gridbench.links.python import PythonLinkSettings

SOURCES: dict[str, type[LinkSettings]] = {
    "modbus": ModbusLinkSettings,
    "fdr": FdrLinkSettings,
    "mqtt": MqttLinkSettings,
    "pmu": PmuLinkSettings,
    "packed": PackedLinkSettings,
    "iec104": Iec104LinkSettings,
    "dnp3": Dnp3LinkSettings,
    "goose": GooseLinkSettings,
    "python": PythonLinkSettings,
}
LABELLERS: dict[str, type[LabelSettings]] = {"mqtt": TopicSettings, "coil": CoilSettings}
