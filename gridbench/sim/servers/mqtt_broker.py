"""A private MQTT broker on loopback: mosquitto if it is installed, else amqtt."""

import logging
import os
import shutil
import socket
import subprocess
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gridbench.core.errors import ServiceFailed
from gridbench.core.scratch import scratch_folder
from gridbench.sim.servers.background import BackgroundLoop

HOST = "127.0.0.1"
START_WITHIN_S = 10.0
_MOSQUITTO_CONF = """\
listener {port} {host}
allow_anonymous true
set_tcp_nodelay true
max_queued_messages 100000
"""
# The shell ends the broker when its input closes, which happens even if the bench is killed outright.
_WATCHDOG = '"$0" -c "$1" & read -r _; kill $!; wait'


def free_port() -> int:
    """A port for a server that is about to start, which the system gives to nobody else meanwhile.

    The port is left in TIME_WAIT. For a minute, only a server that names it and sets SO_REUSEADDR can then bind it.
    """
    with socket.create_server((HOST, 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/local/sbin"]))


@contextmanager
def local_broker() -> Iterator[str]:
    """Yields the broker's URL."""
    port = free_port()
    program = find_mosquitto()
    with _mosquitto(program, port) if program and os.name == "posix" else _amqtt(port):
        _await_port(port)
        yield f"mqtt://{HOST}:{port}"


@contextmanager
def _mosquitto(program: str, port: int) -> Iterator[None]:
    with scratch_folder() as folder:
        conf = Path(folder, "mosquitto.conf")
        conf.write_text(_MOSQUITTO_CONF.format(port=port, host=HOST))
        # Its own session keeps Ctrl-C from it until the bench has read what is under way.
        with subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, program, conf],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ):
            yield


@contextmanager
def _amqtt(port: int) -> Iterator[None]:
    from amqtt.broker import Broker

    async def start() -> Any:
        listeners = {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}}
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        broker = Broker({"listeners": listeners, "plugins": plugins})
        await broker.start()
        return broker

    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    loop = BackgroundLoop("broker")
    try:
        with warnings.catch_warnings(action="ignore"):
            broker = loop.run(start())
        try:
            yield
        finally:
            loop.run(broker.shutdown())
    finally:
        loop.close()


def _await_port(port: int) -> None:
    deadline_s = time.monotonic() + START_WITHIN_S
    while time.monotonic() < deadline_s:
        try:
            with socket.create_connection((HOST, port), timeout=1):
                return
        except OSError:
            time.sleep(0.02)
    raise ServiceFailed(f"the bench's own MQTT broker did not start on port {port}")
