"""A bench under random faults, judged by what its senders counted. Each frame's voltage is its number.

One sensor for each of TCP, serial, MQTT and Modbus sends 20 frames a second to a bench that forwards to InfluxDB.
Once a second, the MQTT sensor's frame sets off a message and a coil. The alarm's class gives the receiver that second.
"""

import contextlib
import json
import random
import signal
import socket
import struct
import subprocess
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from gridbench.core.clock import iso
from gridbench.ingest.clients.mqtt_client import Login, Publisher
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import Pty
from gridbench.store.reader import StoredRun
from gridbench.wire import fdr
from tests.fakes import Meter, Relay, Switchgear, Threaded
from tests.support import GRIDBENCH, Subscriber, balanced, mosquitto, until, write_yaml

RATE_HZ = 20
KILL_LOSES_S = 0.5  # as docs/storage.md says
STREAMS = {"tcp": "tcp/7", "serial": "serial/7", "mqtt": "mqtt/7", "modbus": "modbus"}
DETECTOR = """
import time, pathlib, numpy
def predict(windows):
    while pathlib.Path("hang").exists():
        time.sleep(0.05)
    return numpy.zeros(len(windows), int)
def second(windows):
    predict(windows)
    number = numpy.nan_to_num(windows[:, -1, 0], nan=1).astype(int)
    return numpy.where(number % 20 == 0, 1 + number // 20 % 4000, 0)
"""
SECONDS = [f"second {number}" for number in range(4000)]
OLDEST_ACTED_ON_S = 5.0  # a reading and its verdict may each be 2.05 s late, and the command 0.5 s, as the manual says
AWAY_S = 7
ALLOWED, DENIED = "topic readwrite lab/#\n", "topic read lab/#\n"


@dataclass
class Life:
    """One run of the bench."""

    folder: Path
    process: subprocess.Popen
    began_s: float
    ended_s: float = 0.0
    killed: bool = False


class Sensors(Threaded):
    """`delivered_s` holds when each frame went into a link that the bench had open."""

    def __init__(self, broker_url, tcp_port):
        self.count, self.sent_s, self.delivered_s = 0, [], defaultdict(dict)
        self.lock, self.is_tcp_down = threading.Lock(), False
        self._tcp_port, self._tcp, self.abandoned = tcp_port, None, []
        self.line, self.is_line_read = None, False
        self.meter = Meter({}, alter=self._note_poll)
        self.publisher = Publisher(broker_url, Login())
        self._first_ns = time.time_ns() // 10**9 * 10**9
        self._fill_meter()

    def run(self):
        began_s = time.time()
        while not self.closing.wait(began_s + self.count / RATE_HZ - time.time()):
            with self.lock:
                self.sent_s.append(time.time())
                frame = fdr.encode(7, self._stamp_ns, (60.0, float(self.count), 1.0), RATE_HZ)
                self._send_over_tcp(frame)
                self._send_over_serial(frame)
                self.publisher.publish("fdr/7", frame)
                self._fill_meter()
                self.count += 1

    def drop_tcp(self, without_a_word=False):
        with self.lock:
            if self._tcp:
                self.abandoned.append(self._tcp) if without_a_word else self._tcp.close()
            self._tcp = None

    def plug_in(self):
        self.line = Pty()
        Path("port").symlink_to(self.line.url)

    def unplug(self):
        with self.lock:
            self.is_line_read = False
        time.sleep(0.2)  # what is still in an adapter when it is pulled never reaches the bench
        with self.lock:
            Path("port").unlink()
            self.line.close()
            self.line = None

    @property
    def _stamp_ns(self):
        return self._first_ns + self.count * 10**9 // RATE_HZ

    def _send_over_tcp(self, frame):
        try:
            if not self.is_tcp_down:
                self._tcp = self._tcp or socket.create_connection(("127.0.0.1", self._tcp_port), 1)
                self._tcp.sendall(frame)
                self.delivered_s["tcp"][self.count] = time.time()
        except OSError:
            self._tcp = self._tcp and self._tcp.close()

    def _send_over_serial(self, frame):
        if self.line and self.is_line_read:
            self.line.write(frame)
            self.delivered_s["serial"][self.count] = time.time()

    def _fill_meter(self):
        words = struct.unpack(">8H", struct.pack(">IQI", self.count + 1, self._stamp_ns // 10**6, self.count))
        self.meter.registers = dict(enumerate(words))

    def _note_poll(self, _address, reply):
        if len(reply) == 2 + 16:
            self.delivered_s["modbus"][int.from_bytes(reply[-4:])] = time.time()
        return reply


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    sent: int = 0
    runs: int = 0
    fates: dict = field(default_factory=lambda: defaultdict(Counter))  # for each source
    actions: Counter = field(default_factory=Counter)
    oldest_acted_on_s: float = 0.0
    wrong: list = field(default_factory=list)


class Chaos:
    def __init__(self, influx, seed):
        self._influx, self._rng, self._lives = influx, random.Random(seed), []
        self.outcome = Outcome()
        keeping = f"allow_anonymous true\npersistence true\npersistence_location {Path.cwd()}/"
        self._broker, self._tcp_port = mosquitto(Path.cwd(), keeping), free_port()
        Path("receiver").mkdir()
        Path("acl").write_text(ALLOWED)
        self._receiver = mosquitto(Path.cwd() / "receiver", f"allow_anonymous true\nacl_file {Path.cwd()}/acl")

    def play(self, count):
        """Each kind of fault comes once before any comes again."""
        kinds = [name for name in dir(self) if name.startswith("fault_")]
        order = [kind for _ in range(0, count, len(kinds)) for kind in self._rng.sample(kinds, len(kinds))][:count]
        with contextlib.ExitStack() as stack:
            self._set_up(stack)
            with self._sensors:
                for kind in order:
                    self._pause(0.2, 0.8)
                    getattr(self, kind)()
                    self.outcome.faults[kind.removeprefix("fault_")] += 1
                self.fault_restart()
                time.sleep(1)
            until(lambda: self._sensors.count - 1 in self._stored(self._lives[-1])["mqtt"], 60)
            until(self._is_all_forwarded, 120)
            self._end(signal.SIGTERM)
        self._judge()
        return self.outcome

    def fault_kill(self):
        self._end(signal.SIGKILL)
        self._start()

    def fault_restart(self):
        self._end(signal.SIGTERM)
        self._start()

    def fault_hang_up(self):
        self._end(signal.SIGHUP)
        self._start()

    def fault_backlog(self):
        self._end(signal.SIGTERM)
        time.sleep(AWAY_S)
        self._start()

    def fault_hour_old_backlog(self):
        first_ns = (time.time_ns() // 10**9 - 3600) * 10**9
        for number in range(1000):
            frame = fdr.encode(8, first_ns + number * 10**9 // RATE_HZ, (60.0, float(number), 1.0), RATE_HZ)
            self._sensors.publisher.publish("old/8", frame)

    def fault_denied_publishes(self):
        for rules in (DENIED, ALLOWED):
            Path("acl").write_text(rules)
            self._receiver.process.send_signal(signal.SIGHUP)
            self._pause(2, 3)

    def fault_stop_and_continue(self):
        self._lives[-1].process.send_signal(signal.SIGSTOP)
        self._pause(0.3, 3)
        self._lives[-1].process.send_signal(signal.SIGCONT)
        time.sleep(KILL_LOSES_S)  # a bench that stands still stores nothing, so the bound for a kill starts anew

    def fault_hung_detector(self):
        Path("hang").touch()
        self._pause(1, 3)
        if self._rng.random() < 0.3:
            self._rng.choice([self.fault_kill, self.fault_restart])()
        Path("hang").unlink()

    def fault_cut_tcp(self):
        self._sensors.is_tcp_down = True
        self._sensors.drop_tcp()
        self._pause(0, 1)
        self._sensors.is_tcp_down = False

    def fault_half_open_tcp(self):
        self._sensors.drop_tcp(without_a_word=True)

    def fault_replug_serial(self):
        before = self._came_up("serial")
        self._sensors.unplug()
        self._pause(0, 1)
        self._sensors.plug_in()
        until(lambda: self._came_up("serial") > before)
        self._sensors.is_line_read = True

    def fault_cut_mqtt(self):
        self._relays["mqtt"].cut()

    def fault_half_open_mqtt(self):
        self._relays["mqtt"].go_deaf(to_server_too=self._rng.random() < 0.5)

    def fault_restart_broker(self):
        self._broker.stop()
        self._broker.start()

    def fault_cut_modbus(self):
        self._relays["modbus"].cut()

    def fault_half_open_modbus(self):
        self._relays["modbus"].go_deaf(to_server_too=False)

    def fault_cut_influxdb(self):
        self._rng.choice([self._relays["influxdb"].cut, self._relays["influxdb"].go_deaf])()

    def fault_restart_influxdb(self):
        self._influx.stop()
        self._influx.start()

    def _pause(self, least_s, most_s):
        time.sleep(self._rng.uniform(least_s, most_s))

    def _set_up(self, stack):
        stack.enter_context(self._broker)
        self._heard = stack.enter_context(Subscriber(stack.enter_context(self._receiver)))
        self._switchgear = stack.enter_context(Switchgear())
        self._sensors = sensors = Sensors(self._broker.url, self._tcp_port)
        stack.callback(sensors.publisher.close)
        stack.callback(lambda: [link.close() for link in sensors.abandoned])
        stack.callback(lambda: self._lives[-1].process.kill())
        ports = {
            "mqtt": self._broker.port,
            "modbus": stack.enter_context(sensors.meter).port,
            "influxdb": self._influx.port,
        }
        self._relays = {name: stack.enter_context(Relay(port)) for name, port in ports.items()}
        sensors.plug_in()
        self._write_bench({name: f"127.0.0.1:{relay.port}" for name, relay in self._relays.items()})
        self._start()
        until(lambda: self._came_up("mqtt") and sensors.publisher.up.is_set())

    def _write_bench(self, addresses):
        layout = {"rate_hz": RATE_HZ, "points": {"voltage": {"address": 6, "type": "uint32", "unit": "V"}}}
        layout |= {
            "sequence": {"address": 0, "type": "uint32"},
            "time": {"address": 2, "type": "uint64", "scale": 0.001},
        }
        card = {"callable": "mine:predict", "channels": {"voltage": "V"}, "window": 1, "rate_hz": RATE_HZ}
        Path("mine.py").write_text(DETECTOR)
        model = str(write_yaml(Path("mine.yaml"), card | {"classes": ["normal", "odd"]}))
        urls = {"tcp": f"listen://127.0.0.1:{self._tcp_port}", "serial": str(Path.cwd() / "port")}
        sources = {name: {"kind": "fdr", "url": url, "rate_hz": RATE_HZ} for name, url in urls.items()}
        sources["mqtt"] = {"kind": "mqtt", "url": f"mqtt://{addresses['mqtt']}", "rate_hz": RATE_HZ}
        sources["modbus"] = {"kind": "modbus", "url": f"tcp://{addresses['modbus']}"}
        sources["modbus"]["map"] = str(write_yaml(Path("map.yaml"), layout))
        bench = {"sources": sources, "detectors": {name: {"model": model, "source": name} for name in sources}}
        sources["old"] = sources["mqtt"] | {"topic": "old/+"}
        counting = card | {"callable": "mine:second", "classes": ["normal", *SECONDS]}
        for source in ("mqtt", "old"):
            name = f"seconds of {source}"
            bench["detectors"][name] = {"model": str(write_yaml(Path("second.yaml"), counting)), "source": source}
            publish = {"url": self._receiver.url, "topic": "lab/trip"}
            bench.setdefault("actions", []).append({"name": source, "alarm": name, "mqtt": publish})
        coil = {"url": self._switchgear.url, "writable": True, "reset": "when_clear"}
        bench["actions"].append({"name": "coil", "alarm": "seconds of mqtt", "coil": coil})
        write_yaml(Path("lab.yaml"), bench | {"influxdb": {"url": f"http://{addresses['influxdb']}"}})

    def _start(self):
        folder = Path("runs", f"{len(self._lives):03d}")
        command = [*GRIDBENCH, "run", "lab.yaml", "--out", folder, "--console", "off", "--json"]
        with Path(f"{folder.name}.log").open("w") as log:
            self._lives.append(Life(folder, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log), time.time()))
        until(lambda: (folder / "run.json").exists() and self._came_up("serial") and self._came_up("tcp"), 60)
        self._sensors.is_line_read, self._sensors.is_tcp_down = True, False

    def _end(self, how):
        life, sensors = self._lives[-1], self._sensors
        life.killed, life.ended_s = how == signal.SIGKILL, time.time()
        life.process.send_signal(how)
        output = life.process.communicate(timeout=60)[0]
        sensors.is_line_read, sensors.is_tcp_down = False, True
        sensors.drop_tcp()
        if not life.killed and "streams" not in json.loads(output or "{}"):
            self.outcome.wrong.append(f"{life.folder} ended with no summary: {output}")

    def _came_up(self, source):
        notes = StoredRun(self._lives[-1].folder).notes(["link"])
        return sum(note.subject == source and not note.outcome for note in notes)

    def _is_all_forwarded(self):
        runs = [StoredRun(life.folder) for life in self._lives[:-1]]
        return not any(run.rows_after(run.progress(run.manifest.forwarded_to).cursor) for run in runs)

    @staticmethod
    def _stored(life):
        stored = defaultdict(list)
        for record in StoredRun(life.folder).records(kind="samples"):
            group = record.content.group
            if group.source in STREAMS:
                voltages = record.content.clean[:, group.channel_names.index("voltage")]
                stored[group.source] += voltages.astype(int).tolist()
        return stored

    def _judge(self):
        outcome = self.outcome
        outcome.sent, outcome.runs = self._sensors.count, len(self._lives)
        stored = [self._stored(life) for life in self._lives]
        for life, own in zip(self._lives, stored, strict=True):
            summary = StoredRun(life.folder).summary_json()
            self._expect(not summary["streams"] or balanced(summary), f"{life.folder}: its ledger does not balance")
            self._expect("Traceback" not in Path(f"{life.folder.name}.log").read_text(), f"{life.folder}: a traceback")
            for source, numbers in own.items():
                self._judge_ledger(life, source, numbers, summary["streams"][STREAMS[source]])
            self._judge_influxdb(life, own)
        for source in STREAMS:
            self._judge_frames(source, [own[source] for own in stored])
        self._judge_actions()

    def _judge_actions(self):
        """By what the receivers got. A bench that is killed may not have stored its last firings."""
        outcome, heard = self.outcome, Counter()
        for heard_s, message in self._heard.heard():
            heard[message["run"], message["time"], message["label"]] += 1  # two may fall in one millisecond
            self._expect(message["action"] == "mqtt", f"an hour-old reading acted: {message}")
            age_s = heard_s - self._sensors.sent_s[RATE_HZ * SECONDS.index(message["label"])]
            outcome.oldest_acted_on_s = max(outcome.oldest_acted_on_s, age_s)
            self._expect(age_s <= OLDEST_ACTED_ON_S, f"a reading of {age_s:.1f} s ago acted: {message}")
        for life in self._lives:
            run = StoredRun(life.folder)
            for note in run.notes(["action"]):
                outcome.actions[f"{'coil' if note.subject == 'coil' else 'message'} {note.outcome}"] += 1
                label = note.text.partition(", for ")[2].partition(" on ")[0]
                count = heard[run.manifest.id, iso(note.time_ns), label]
                if note.subject != "coil" and note.outcome in ("done", "not_sent"):
                    self._expect(count == (note.outcome == "done"), f"{life.folder}: {note} came {count} times")
            if not life.killed:
                outcome.actions["verdicts too old"] += sum(
                    one["too_old"] for one in run.summary_json()["actions"].values()
                )
        outcome.actions["messages received"] = heard.total()
        switched = Counter(is_on for _, is_on in self._switchgear.switched)
        outcome.actions.update({"coils switched": switched[True], "coils switched back": switched[False]})
        self._expect(switched[True] >= outcome.actions["coil done"], "a coil was called done, and not switched")
        self._expect(switched[False] >= outcome.actions["coil reset"], "a coil was called reset, and not switched back")

    def _judge_ledger(self, life, source, numbers, account):
        """`missed` is the holes between the first and the last, and at a clean end any silence after that."""
        holes = max(numbers) - min(numbers) + 1 - len(numbers)
        silence = 0 if life.killed else RATE_HZ * (life.ended_s - self._sensors.sent_s[max(numbers)] + KILL_LOSES_S)
        self._expect(len(set(numbers)) == len(numbers) == account["stored"], f"{life.folder} {source}: stored twice")
        self._expect(
            holes <= account["missed"] <= holes + max(silence, 0),
            f"{life.folder} {source}: {account['missed']} missed, but {holes} never came",
        )
        # The meter shares this process, and now and then answers so slowly that its sample changes under each read.
        causes = {"duplicate", "torn"} if source == "modbus" else {"duplicate"}
        self._expect(account["rejected"].keys() <= causes, f"{life.folder} {source}: {account['rejected']}")
        self.outcome.fates[source]["torn polls rejected"] += account["rejected"].get("torn", 0)
        self.outcome.fates[source]["repeats rejected"] += account["rejected"].get("duplicate", 0)

    def _judge_influxdb(self, life, stored):
        rows = self._influx.rows(
            f"SELECT voltage FROM samples WHERE run = '{StoredRun(life.folder).manifest.id}' GROUP BY source"
        )
        there = Counter((row["source"], row["voltage"]) for row in rows if row["source"] in STREAMS)
        here = Counter((source, number) for source, numbers in stored.items() for number in numbers)
        self._expect(
            there == here, f"{life.folder}: InfluxDB has {there.total()} samples, and the journal {here.total()}"
        )

    def _judge_frames(self, source, by_run):
        homes = defaultdict(list)
        for life, numbers in zip(self._lives, by_run, strict=True):
            for number in numbers:
                homes[number].append(life)
        for number in range(self._sensors.count):
            fate = self._fate(source, number, homes[number])
            self.outcome.fates[source][fate] += 1
            self._expect(not fate.isupper(), f"{source} frame {number}: {fate}")

    def _fate(self, source, number, homes):
        if len(homes) == 1:
            return "stored once"
        if homes:
            return "in two runs after a kill" if source == "mqtt" and all(h.killed for h in homes[:-1]) else "TWICE"
        if source == "mqtt":
            return "LOST"
        at_s = self._sensors.delivered_s[source].get(number)
        if at_s is None:
            return "never reached the bench"
        life = next(life for life in reversed(self._lives) if life.began_s <= at_s)
        if at_s >= life.ended_s - 0.01:
            return "sent after the stop"
        if life.killed and at_s >= life.ended_s - KILL_LOSES_S:
            return "in the last half second before a kill"
        # The meter cannot know that its reply arrived whole. The ledger's count of such frames is checked above.
        return "read in a poll that broke off" if source == "modbus" else "LOST"

    def _expect(self, holds, otherwise):
        if not holds:
            self.outcome.wrong.append(otherwise)
