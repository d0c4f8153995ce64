"""A hypothetical pressurizer in saturated equilibrium, and its PI controller. Units are MPa, kg, kJ, kW and s.

It does not suit fast insurges, and has no relief valves, reactor trip or level control.
"""

import bisect
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import NORMAL
from gridbench.sim.plants.simulation import Sample, Simulation

NOMINAL_MPA, BAND_MPA, VALID_MPA = 15.5, 1.0, (13.0, 17.0)
VOLUME_M3, START_LEVEL = 51.0, 0.6
LOSS_KW, HEATER_KW, HEATER_LAG_S, SPRAY_LAG_S = 200.0, 1800.0, 10.0, 3.0
LOOP_KG_PER_MPA = 550.0  # the primary loop's compressibility
HOT_LEG_KJ_KG, COLD_LEG_KJ_KG = 1484.0, 1295.0
SPRAY_KG_S = {"untuned": 42.0, "calibrated": 74.0}  # when fully open; the second is fitted to the paper's threshold
OUT_OF_BAND, OUTSIDE_MODEL = "out_of_band", "outside_model"
STEP_NS = SECOND_NS // 10  # of Euler's method


class Fit(NamedTuple):
    """A saturation property, within 0.13% of IAPWS-IF97 from 13 to 17 MPa."""

    constant: float
    linear: float
    square: float

    def at(self, pressure_mpa: float) -> tuple[float, float]:
        """The value and its slope."""
        excess = pressure_mpa - NOMINAL_MPA
        return self.constant + excess * (self.linear + excess * self.square), self.linear + 2 * excess * self.square


LIQUID_KG_M3 = Fit(594.30, -18.659, -0.433)
STEAM_KG_M3 = Fit(101.971, 10.797, 0.534)
LIQUID_KJ_KG = Fit(1629.95, 39.683, 0.140)
STEAM_KJ_KG = Fit(2596.13, -30.194, -1.425)


class Register:
    """An actuator's setting from 0 to 100. The last write holds, whoever made it."""

    def __init__(self, value: float) -> None:
        self._value = value
        self._writes: list[tuple[int, float]] = []

    def write(self, at_ns: int, value: float) -> None:
        bisect.insort(self._writes, (at_ns, min(max(value, 0), 100)))

    def mean(self, start_ns: int, end_ns: int) -> float:
        total, reached_ns = 0.0, start_ns
        while self._writes and self._writes[0][0] < end_ns:
            at_ns, value = self._writes.pop(0)
            total += self._value * max(at_ns - reached_ns, 0)
            reached_ns = max(at_ns, reached_ns)
            self._value = value
        return (total + self._value * (end_ns - reached_ns)) / (end_ns - start_ns)


class Pressurizer(Simulation):
    def __init__(self, full_spray_kg_s: float) -> None:
        self._full_spray_kg_s = full_spray_kg_s
        self.pressure_mpa, self.liquid_m3 = NOMINAL_MPA, START_LEVEL * VOLUME_M3
        self.heater_kw, self.spray_kg_s = LOSS_KW, 0.0
        self.inflow_kg = self.inflow_kj = 0.0  # all that has crossed its boundary
        self._registers = {"heater": Register(100 * LOSS_KW / HEATER_KW), "spray": Register(0)}
        self._time_ns = -SECOND_NS
        self._label, self._since_ns = NORMAL, 0

    def actuate(self, name: str, value: float, at_ns: int) -> None:
        self._registers[name].write(at_ns, value)

    def step(self) -> Sample:
        for start_ns in range(max(self._time_ns, 0), self._time_ns + SECOND_NS, STEP_NS):
            heater, spray = (register.mean(start_ns, start_ns + STEP_NS) for register in self._registers.values())
            self._advance(heater / 100, spray / 100)
        self._time_ns += SECOND_NS
        label = OUT_OF_BAND if abs(self.pressure_mpa - NOMINAL_MPA) > BAND_MPA else NORMAL
        label = OUTSIDE_MODEL if self._stopped else label
        if label != self._label:
            self._label, self._since_ns = label, self._time_ns
        values = [[self.pressure_mpa, self.liquid_m3 / VOLUME_M3, self.heater_kw, self.spray_kg_s]]
        return Sample(
            np.array(values), np.array([label], dtype=object), np.array([(self._time_ns - self._since_ns) / 1e9])
        )

    @property
    def _stopped(self) -> bool:
        """Where its fits no longer hold, it stands still and says so."""
        return not (VALID_MPA[0] <= self.pressure_mpa <= VALID_MPA[1] and 0 < self.liquid_m3 < VOLUME_M3)

    def _advance(self, heater: float, spray: float) -> None:
        if self._stopped:
            return
        step_s = STEP_NS / SECOND_NS
        pressure = self.pressure_mpa
        liquid = self.liquid_m3
        steam = VOLUME_M3 - self.liquid_m3
        rho_l, rho_l_slope = LIQUID_KG_M3.at(pressure)
        rho_g, rho_g_slope = STEAM_KG_M3.at(pressure)
        h_l, h_l_slope = LIQUID_KJ_KG.at(pressure)
        h_g, h_g_slope = STEAM_KJ_KG.at(pressure)
        # The slopes of its mass and energy, by pressure and by liquid volume.
        mass_p = rho_l_slope * liquid + rho_g_slope * steam
        mass_v = rho_l - rho_g
        energy_p = (rho_l_slope * h_l + rho_l * h_l_slope) * liquid + (rho_g_slope * h_g + rho_g * h_g_slope) * steam
        energy_p, energy_v = energy_p - 1000 * VOLUME_M3, rho_l * h_l - rho_g * h_g
        # The spray comes from the closed loop, so the surge is -spray - K dp/dt, and the mass changes by -K dp/dt.
        volume_by_pressure = -(mass_p + LOOP_KG_PER_MPA) / mass_v
        for surge_kj_kg in (h_l, HOT_LEG_KJ_KG):  # flowing out, or else in
            heat_kw = self.heater_kw - LOSS_KW + self.spray_kg_s * (COLD_LEG_KJ_KG - surge_kj_kg)
            rise_mpa_s = heat_kw / (energy_p + energy_v * volume_by_pressure + LOOP_KG_PER_MPA * surge_kj_kg)
            if (surge_kg_s := -self.spray_kg_s - LOOP_KG_PER_MPA * rise_mpa_s) <= 0:
                break
        self.inflow_kg += step_s * (self.spray_kg_s + surge_kg_s)
        self.inflow_kj += step_s * (
            self.heater_kw - LOSS_KW + self.spray_kg_s * COLD_LEG_KJ_KG + surge_kg_s * surge_kj_kg
        )
        self.pressure_mpa += step_s * rise_mpa_s
        self.liquid_m3 += step_s * rise_mpa_s * volume_by_pressure
        self.heater_kw += step_s * (HEATER_KW * heater - self.heater_kw) / HEATER_LAG_S
        self.spray_kg_s += step_s * (self._full_spray_kg_s * spray - self.spray_kg_s) / SPRAY_LAG_S


class PiController:
    """Proportional and backup heaters, and spray, on bands like those of Westinghouse plants."""

    RESET_S = 900.0

    def __init__(self) -> None:
        self._integral_mpa_s, self._backup = 0.0, False

    def settings(self, readings: Mapping[str, float], elapsed_s: float) -> dict[str, float]:
        """Heater and spray, from 0 to 100. With no reading it writes nothing."""
        error_mpa = readings.get("pressure", np.nan) - NOMINAL_MPA
        if np.isnan(error_mpa):
            return {}
        self._integral_mpa_s += error_mpa * elapsed_s
        signal_mpa = error_mpa + self._integral_mpa_s / self.RESET_S
        self._backup = signal_mpa < (-0.117 if self._backup else -0.172)
        heater_kw = 400 * min(max(0.5 - signal_mpa / 0.207, 0), 1)
        if self._backup:
            heater_kw += 1400
        return {"heater": 100 * heater_kw / HEATER_KW, "spray": 100 * min(max((signal_mpa - 0.172) / 0.345, 0), 1)}
