"""The bench of chaos.py with a device on each of IEC 104, DNP3 and GOOSE, and the faults that befall those.

Each device sends one point, whose value is the number of its sample.
"""

import random
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import yaml

from gridbench.core.clock import SECOND_NS, WallClock
from gridbench.links.registry import SOURCES
from gridbench.sim.devices.point_server import PointServer
from gridbench.store.reader import StoredRun
from gridbench.wire.points.records import GOOD, Update
from tests.chaos import RATE_HZ, Chaos
from tests.damage import detectably_damaged
from tests.fakes import Relay, Threaded
from tests.support import until, write_yaml

KINDS = ("iec104", "dnp3", "goose")
PERIOD_NS = SECOND_NS // RATE_HZ
LONGEST_HELD_S = 4.5  # a value expires after 3 s of silence, and a backlog may add a second
SILENT_S = 6


class Substation(Threaded):
    """A device that can be restarted, silenced, or made to damage a frame."""

    def __init__(self, kind, seed):
        self.kind, self.url, self.is_silent, self.owes_garbage = kind, None, False, False
        self._settings, self._rng, self._lock = SOURCES[kind].model_construct(), random.Random(seed), threading.Lock()
        map_kind = self._settings.map_kind
        self.layout = map_kind.completed({"rate_hz": RATE_HZ, "points": {"number": map_kind.address_of_point(0)}})
        self._map = map_kind.model_validate(self.layout)
        self.first_ns, self.number = time.time_ns() // SECOND_NS * SECOND_NS, 0
        self.switch_on()

    def run(self):
        key = self._map.points["number"].key
        while not self.closing.wait((self.first_ns + (self.number + 1) * PERIOD_NS - time.time_ns()) / SECOND_NS):
            with self._lock:
                self.number += 1
                self._server.publish([Update(key, self.number, GOOD, self.first_ns + self.number * PERIOD_NS)])

    def switch_on(self):
        with self._lock:
            self._services, self._server = ExitStack(), PointServer(self._outstation, WallClock().now_ns)
            self.url = self._settings.listen(self._server, self.url, self._services)

    def switch_off(self):
        self._services.close()

    def _outstation(self, current, now_ns):
        session = self._settings.outstation(self._map, current, now_ns)
        take_sound_frames = session.take_outgoing

        def take_outgoing():
            frames = take_sound_frames()
            if frames and self.owes_garbage:
                self.owes_garbage, frames[0] = False, detectably_damaged(self.kind, self._rng, frames[0])
            return [] if self.is_silent else frames

        session.take_outgoing = take_outgoing
        return session


class SubstationChaos(Chaos):
    """Each fault comes to all three links at once, and is over when all give fresh rows again."""

    def fault_cut_substations(self):
        for relay in self._wires.values():
            relay.cut()
        self._silence(["goose"], self._rng.uniform(0.1, 1))

    def fault_half_open_substations(self):
        for relay in self._wires.values():
            relay.go_deaf(to_server_too=self._rng.random() < 0.5)
        self._await_fresh_rows()

    def fault_silent_substations(self):
        self._silence(KINDS, SILENT_S)

    def fault_restart_substations(self):
        for device in self._devices.values():
            device.switch_off()
        self._pause(0, 1)
        for device in self._devices.values():
            device.switch_on()
        self._await_fresh_rows()

    def fault_garbage_from_substations(self):
        self._await_fresh_rows()
        for kind, device in self._devices.items():
            device.owes_garbage = True
            self._damaged[self._lives[-1].folder, kind] += 1
        until(lambda: not any(device.owes_garbage for device in self._devices.values()))
        self._await_fresh_rows()

    def _silence(self, kinds, for_s):
        for kind in kinds:
            self._devices[kind].is_silent = True
        time.sleep(for_s)
        for kind in kinds:
            self._devices[kind].is_silent = False
        self._await_fresh_rows()

    def _await_fresh_rows(self):
        life, sent = self._lives[-1], {kind: device.number for kind, device in self._devices.items()}

        def are_fresh():
            time.sleep(0.5)  # reading the journal takes time from the other sensors, which share this process
            return all((self._rows(life, kind)[1] > number + 2).any() for kind, number in sent.items())

        until(are_fresh, 60)

    def _set_up(self, stack):
        self._damaged = Counter()
        self._devices = {kind: stack.enter_context(Substation(kind, self._rng.random())) for kind in KINDS}
        ports = {kind: int(self._devices[kind].url.rpartition(":")[2]) for kind in ("iec104", "dnp3")}
        self._wires = {kind: stack.enter_context(Relay(port)) for kind, port in ports.items()}
        for device in self._devices.values():
            stack.callback(device.switch_off)
        super()._set_up(stack)

    def _write_bench(self, addresses):
        super()._write_bench(addresses)
        bench = yaml.safe_load(Path("lab.yaml").read_text())
        for kind, device in self._devices.items():
            url = f"tcp://127.0.0.1:{self._wires[kind].port}" if kind in self._wires else device.url
            layout = write_yaml(Path(f"{kind}.yaml"), device.layout)
            bench["sources"][kind] = {"kind": kind, "url": url, "map": str(layout), "wait": "0.5s"}
        write_yaml(Path("lab.yaml"), bench)

    @staticmethod
    def _rows(life, kind):
        """The times and the values of a source's stored rows."""
        records = StoredRun(life.folder).records(kind="samples")
        blocks = [record.content for record in records if record.content.group.source == kind]
        if not blocks:
            return np.empty(0, np.int64), np.empty(0)
        return np.concatenate([one.device_ns for one in blocks]), np.concatenate([one.clean[:, 0] for one in blocks])

    def _judge(self):
        super()._judge()
        for life in self._lives:
            summary = StoredRun(life.folder).summary_json()
            for kind in KINDS:
                self._judge_rows(life, kind, summary)

    def _judge_rows(self, life, kind, summary):
        where, fates = f"{life.folder} {kind}", self.outcome.fates[kind]
        time_ns, values = self._rows(life, kind)
        if not len(values):
            return
        account = summary["streams"][kind]
        rows = np.rint((time_ns - self._devices[kind].first_ns) / PERIOD_NS)
        holes = int(rows[-1] - rows[0] + 1 - len(rows))
        self._expect(len(set(rows)) == len(rows) == account["stored"], f"{where}: stored twice")
        self._expect(holes <= account["missed"], f"{where}: {account['missed']} missed, but {holes} never came")
        is_valid = ~np.isnan(values)
        ages_s = (rows - values)[is_valid] / RATE_HZ
        self._expect((np.diff(values[is_valid]) >= 0).all(), f"{where}: a value went back")
        self._expect((values[is_valid] % 1 == 0).all(), f"{where}: a value that was never sent")
        oldest_s = ages_s.max(initial=0)
        self._expect(oldest_s <= LONGEST_HELD_S, f"{where}: a value was held for {oldest_s:.1f} s")
        counted, damaged = sum(account["rejected"].values()), self._damaged[life.folder, kind]
        self._expect(life.killed or counted >= damaged, f"{where}: {damaged} frames were damaged, {counted} counted")
        fates["rows with their own sample"] += int((ages_s == 0).sum())
        fates["rows with a held value"] += int((ages_s > 0).sum())
        fates["rows with a later value"] += int((ages_s < 0).sum())
        fates["rows with a missing value"] += int((~is_valid).sum())
        fates["rows counted as missed"] += account["missed"]
        fates["damaged frames"] += damaged
