"""Grids for the tests and the benchmarks, and oracles for them."""

import importlib.util
import json
import re
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from gridbench.core.clock import to_ns
from gridbench.sim.plants.grid.description import ENGINES
from gridbench.sim.plants.grid.simulation import Ambient, GridSimulation
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.registry import load_grid
from gridbench.wire import c37118

CASES = Path(importlib.util.find_spec("andes").origin).parent / "cases"  # they are GPL, so none is copied
ORACLE = """
import andes, json, sys
raw, dyr = sys.argv[1], sys.argv[2] or None
system = andes.load(raw, addfile=dyr, no_output=True, default_config=True)
assert system.PFlow.run()
found = {"buses": system.Bus.idx.v, "size": system.Bus.v.v.tolist(), "angle": system.Bus.a.v.tolist()}
if dyr:
    system.EIG.run()
    found["modes_hz"] = sorted(root.imag / 6.283185307 for root in system.EIG.mu if root.imag > 1)
print(json.dumps(found))
"""


def by_andes(raw, dyr=""):
    """ANDES's own reading of the files, with nothing of gridbench between."""
    return json.loads(subprocess.check_output([sys.executable, "-c", ORACLE, raw, dyr]).splitlines()[-1])


def grid(case, dynamics=None):
    return load_grid("grid", str(case), dynamics)[0]


def classical_kundur(damping_pu):
    """ANDES's Kundur network, with a GENCLS for each machine, and one governor that is too slow to damp them."""
    dyr = Path("classical.dyr")
    machines = [f"{bus} 'GENCLS' 1 13 {damping_pu} /" for bus in (1, 2, 3, 4)]
    dyr.write_text("\n".join([*machines, "1 'TGOV1' 1 0.05 1000 1 0 2 7 0 /"]))
    return grid(CASES / "kundur/kundur.raw", dyr)


class Trace:
    """A run with fixed loads and exact sensors."""

    def __init__(self, plant, seconds, *events, engine="fast", point=()):
        simulation = GridSimulation(
            plant.grid, [OperatingPoint(*point)], Ambient(0, 0), np.random.default_rng(0), engine=ENGINES[engine]
        )
        with closing(simulation):
            simulation.start(lambda: False)
            for settings in events:
                event = plant.events[settings["event"]].model_validate(settings)
                simulation.schedule(event, to_ns(event.at_s))
            samples = [simulation.step() for _ in range(round(10 * seconds) + 1)]
        self._names, self._inertia_s = list(plant.units), simulation.rest.inertia_s[0]
        self.values = np.concatenate([sample.values for sample in samples])
        self.labels = [sample.label[0] for sample in samples]
        self.notices = [*simulation.remarks, *(notice.text for sample in samples for notice in sample.notices)]

    def __getitem__(self, pattern):
        """The channels that match, with a row for each sample."""
        return self.values[:, [bool(re.fullmatch(pattern, name)) for name in self._names]].squeeze()

    @property
    def spells(self):
        return [label for place, label in enumerate(self.labels) if not place or label != self.labels[place - 1]]

    @property
    def mean_hz(self):
        """Of the machines that run, weighted by their inertia."""
        return np.ma.average(np.ma.masked_invalid(self[".*_speed"]), axis=1, weights=self._inertia_s).data


def pmu_frames(port, count):
    """The configuration, and then data frames, as a client gets them."""
    frames, decoder = [], c37118.PmuDecoder()
    with socket.create_connection(("127.0.0.1", port), 30) as link:
        link.sendall(c37118.command(1, c37118.Command.SEND_CFG2) + c37118.command(1, c37118.Command.DATA_ON))
        while len(frames) <= count:
            frames += [frame.raw for frame in decoder.feed(link.recv(65536))]
    return frames[: count + 1]
