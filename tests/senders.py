"""Senders that keep their own count, and benches for them to send to."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from fakes import Threaded
from support import GRIDBENCH, LiveBench, samples, until, write_yaml

from gridbench.ingest.clients.mqtt_client import Login, Publisher
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.reader import StoredRun
from gridbench.wire import fdr

FIRST_NS = 1_800_000_000 * 10**9


def frame(number, unit=7):
    """Its voltage is its number."""
    return fdr.encode(unit, FIRST_NS + number * 10**8, (60.0, float(number), number * 2.399963 % 6.28))


def numbers(run, source="dev"):
    return samples(run, source).clean[:, 1].astype(int).tolist()


class Sender(Threaded):
    def __init__(self, write, every_s=0.01):
        self._write, self._every_s, self.sent_s = write, every_s, []

    def run(self):
        while not self.closing.wait(self._every_s):
            try:
                self._write(frame(len(self.sent_s)))
            except OSError:
                return
            self.sent_s.append(time.time())

    def wait_for(self, more):
        goal = len(self.sent_s) + more
        until(lambda: len(self.sent_s) >= goal, 120)


@contextmanager
def running(bench, out, *more):
    """A bench in a process of its own, once all its links are up."""
    command = [*GRIDBENCH, "run", write_yaml(Path("lab.yaml"), bench), "--out", out, "--json", *more]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: Path(out, "run.json").exists(), 60)
            until(lambda: {note.subject for note in StoredRun(Path(out)).notes(["link"])} >= set(bench["sources"]))
            yield process
        finally:
            process.kill()


def stop(process, within_s=60):
    process.terminate()
    return json.loads(process.communicate(timeout=within_s)[0])


@contextmanager
def dialled_in(out="run", drill=None, **settings):
    source = {"kind": "fdr", "url": f"listen://127.0.0.1:{(port := free_port())}"}
    with LiveBench({"sources": {"dev": source}, **settings}, out, drill) as bench:
        until(lambda: bench.came_up("dev"))
        with socket.create_connection(("127.0.0.1", port)) as link:
            yield bench, link


@contextmanager
def publishing(url, every_s=0.005):
    publisher = Publisher(url, Login())
    assert publisher.up.wait(10)
    with Sender(lambda data: publisher.publish("fdr/7", data), every_s) as sender:
        yield sender
    publisher.close()
