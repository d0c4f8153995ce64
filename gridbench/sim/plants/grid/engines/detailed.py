"""The detailed engine: ANDES, in a process of its own. This side never imports it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np

from gridbench.core.arrays import Complex, Flags, Floats, Ints
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.sim.plants.grid.engines.agreement import check_agreement
from gridbench.sim.plants.grid.engines.engine import Buses, Engine, Rotors
from gridbench.sim.plants.grid.engines.orders import Answer, Orders, Placement, Setup
from gridbench.sim.plants.grid.engines.solvers import network_for
from gridbench.sim.plants.grid.state import Grid, Rest, Switching, Topology

PROCESS = "gridbench.sim.plants.grid.engines.andes_process"
START_WITHIN_S, STEP_WITHIN_S = 600.0, 60.0
LOOK_EVERY_S = 0.1


def check_installed() -> None:
    if find_spec("andes") is None:
        raise ValueError("`engine: andes` needs ANDES, which is GPL and so not included: pip install '.[andes]'")


class DetailedEngine(Engine):
    """The engine that runs ANDES, which has one trajectory."""

    def __init__(self, grid: Grid, rest: Rest, _period_s: float) -> None:
        self._grid, self._rest = grid, rest
        self._network = network_for(grid)(grid, 1)  # for the frequency of each bus
        self._topology = grid.topology(Switching())
        self._orders = Orders()
        self._process: subprocess.Popen[bytes] | None = None
        self._pipe: Connection
        self._errors: IO[bytes]
        self._answer: Answer

    def start(self, is_cancelled: Callable[[], bool]) -> list[str]:
        self._pipe, far_end = multiprocessing.Pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        with far_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", PROCESS, str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._errors,
                stderr=self._errors,
                pass_fds=[far_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the bench, which ends this process after its last sample
            )
        reply = self._ask(Setup(self._grid.case, self._rest), START_WITHIN_S, is_cancelled)
        if reply is None:  # the run ends before its first sample
            return []
        if isinstance(reply, BadInput):
            raise reply
        check_agreement(self._grid, self._rest, reply.at_rest)
        self._answer = reply.at_rest
        return list(reply.remarks)

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with the helpers that generate its code
            self._process.wait()
            self._pipe.close()
            self._errors.close()

    def switch(self, trajectory: int, topology: Topology) -> None:
        self._network.switch(trajectory, topology)
        self._topology, self._orders.switching = topology, topology.switching

    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None:
        self._network.set_draws(admittance_pu, trajectories)
        self._orders.draws_pu = admittance_pu[0]

    def redispatch(self, rest: Rest) -> None:
        self._rest = self._orders.dispatch = rest

    def place_rotors(self, trajectory: int, rotors: Rotors, is_restarted: Flags) -> None:
        self._orders.placement = Placement(rotors, is_restarted)

    def advance(self, seconds: Floats) -> None:
        self._orders.seconds = float(seconds[0])
        self._answer = self._ask(self._orders, STEP_WITHIN_S, lambda: False)
        self._orders = Orders()
        self.is_lost = self._answer.is_lost

    def rotors(self) -> Rotors:
        return Rotors(*(part[None] for part in self._answer.rotors))

    def terminal_power_pu(self) -> Complex:
        return np.where(self._topology.is_running, self._answer.power_pu, 0)[None]

    def buses(self) -> Buses:
        rotors, rest = self.rotors(), self._rest
        emf_pu = rest.emf_pu * np.exp(1j * (rest.angle_rad + rotors.turned_rad))
        voltage_pu = np.where(self._topology.is_live, self._answer.voltage_pu, 0)
        return Buses(voltage_pu[None], self._network.buses(emf_pu, rotors.slip_rad_s).slip_rad_s)

    def _ask(self, question: Setup | Orders, within_s: float, is_cancelled: Callable[[], bool]) -> Any:
        try:
            self._pipe.send(question)
            for _ in range(round(within_s / LOOK_EVERY_S)):
                if self._pipe.poll(LOOK_EVERY_S):
                    return self._pipe.recv()
                if is_cancelled():
                    return None
        except (EOFError, OSError):
            raise ServiceFailed(f"ANDES has stopped on {self._grid.case.origin}: {self._last_words()}") from None
        raise ServiceFailed(f"ANDES has not answered in {within_s:g} s on {self._grid.case.origin}")

    def _last_words(self) -> str:
        if self._errors.closed:
            return "it was closed"
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else "it gave no reason"
