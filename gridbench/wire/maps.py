"""The register maps of the built-in plants."""

from gridbench.events import CORRIDORS
from gridbench.streams import NORMAL
from gridbench.wire.registers import RegisterMap, plant_map

NINEBUS_UNITS = {
    **{f"omega{machine}": "rad/s" for machine in (1, 2, 3)},
    **{f"delta{machine}": "rad" for machine in (2, 3)},
    **{f"{power}{machine}": "pu" for power in "pq" for machine in (1, 2, 3)},
}
NINEBUS_CLASSES = (NORMAL, *(f"corridor_{corridor}" for corridor in CORRIDORS), "network_fault")

MAPS: dict[str, RegisterMap] = {"ninebus": plant_map(NINEBUS_UNITS, NINEBUS_CLASSES, rate_hz=10.0)}
