"""The register maps of the built-in plants."""

from gridbench.steps import CORRIDORS
from gridbench.streams import NORMAL
from gridbench.wire.registers import Point, RegisterMap, plant_map

NINEBUS_UNITS = {
    **{f"omega{machine}": "rad/s" for machine in (1, 2, 3)},
    **{f"delta{machine}": "rad" for machine in (2, 3)},
    **{f"{power}{machine}": "pu" for power in "pq" for machine in (1, 2, 3)},
}
NINEBUS_CLASSES = (NORMAL, *(f"corridor_{corridor}" for corridor in CORRIDORS), "network_fault")

IEEE14_BRANCHES = (
    (1, 2), (1, 5), (2, 3), (2, 4), (2, 5), (3, 4), (4, 5), (4, 7), (4, 9), (5, 6),
    (6, 11), (6, 12), (6, 13), (7, 8), (7, 9), (9, 10), (9, 14), (10, 11), (12, 13), (13, 14),
)  # fmt: skip
IEEE14_UNITS = {f"inj{bus}": "pu" for bus in range(1, 15)} | {f"flow{a}-{b}": "pu" for a, b in IEEE14_BRANCHES}

PRESSURIZER_UNITS = {"pressure": "MPa", "level": "", "heater_power": "kW", "spray_flow": "kg/s"}
PRESSURIZER_ACTUATORS = {
    name: Point(address=address, table="holding", scale=0.01, unit="%")
    for name, address in (("heater", 20), ("spray", 21))
}

MAPS: dict[str, RegisterMap] = {
    "ninebus": plant_map(NINEBUS_UNITS, NINEBUS_CLASSES, rate_hz=10.0),
    # In double precision, so that the wire's rounding does not give a hidden attack away.
    "ieee14": plant_map(IEEE14_UNITS, (NORMAL,), rate_hz=10.0, double=True),
    "pressurizer": plant_map(PRESSURIZER_UNITS, (NORMAL, "out_of_band", "outside_model"), rate_hz=1.0).model_copy(
        update={"commands": None, "actuators": PRESSURIZER_ACTUATORS}
    ),
}
