"""Benches on which the example relay reads each wire."""

import sys

from support import ROOT

import gridbench
from gridbench.core.settings import Document
from gridbench.sim.servers.mqtt_broker import free_port

EXAMPLE = ROOT / "examples/relay"
RELAY = [sys.executable, str(EXAMPLE / "relay.py")]
RULE = {"below": 59.5, "for": 0.2, "within": 2}
AT_BUS_5 = {"plant": "microgrid", "buses": [5]}
SHED = {"name": "shed", "alarm": "relay", "event": "load_step", "bus": 3, "size": -0.9}


def relay_bench(wire, broker_url=""):
    """Return the bench, and the name of the frequency that the relay reads."""
    port, broker_port = free_port(), broker_url.rpartition(":")[2]
    proxy, channel, actions = f"tcp://127.0.0.1:{port}", "grid.frequency", [SHED]
    external = {"mqtt": {"url": broker_url, "topic": "relay/trip"}}
    if wire == "modbus":
        source = {"kind": "modbus", "emulate": {"plant": "microgrid"}, "proxy": proxy}
        external, arguments, channel, actions = {"command": "load_step"}, [port], "grid.bus5_frequency", []
    elif wire == "mqtt":
        source = {"kind": "mqtt", "url": broker_url, "topic": "meters/+", "payload": "json", "proxy": "attacked/+"}
        source["emulate"], arguments = AT_BUS_5, [broker_port]
    else:
        source, arguments = {"kind": "pmu", "idcode": 5, "emulate": AT_BUS_5, "proxy": proxy}, [port, broker_port]
    relay = {"source": "grid", "external": external, "launch": [*RELAY, wire, *arguments]}
    relay["should_alarm"] = RULE | {"channel": channel}
    return {"sources": {"grid": source}, "detectors": {"relay": relay}, "actions": actions}, channel


def play_example(name, bench, channel="grid.bus5_frequency", **options):
    drill = Document.read(EXAMPLE / f"{name}.yaml").data
    del drill["bench"]
    for step in drill["timeline"]:
        step |= {"target": channel} if "attack" in step else {}
    return gridbench.run_drill(drill, bench=bench, **{"live": True, "report": False} | options)
