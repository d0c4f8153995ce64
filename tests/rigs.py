"""A small plant and a detector on it, whose weaknesses are known exactly."""

from pathlib import Path

import yaml
from support import write_yaml

PLANT = """
import gridbench

class Rig(gridbench.Plant):
    channels = {"a": "V", "b": "A", "c": "Hz", "unread": "V"}
    rate_hz = 10
    labels = ["normal", "sag", "surge"]

    events = {"sag": gridbench.Event, "surge": gridbench.Event}

    def step(self, events):
        label = events[-1].event if events else "normal"
        levels = [230 - 20 * (label == "sag"), 10 + 3 * (label == "surge"), 50, 0]
        return self.rng.normal(levels, [0.05, 0.002, 0.001, 1]), label
"""
# A sag is 20 V deep and is seen from 12 V, a surge is 3 A high and is seen from 1 A, and `c` does not count.
RELAY = """
import numpy as np
def predict(windows):
    a, b, c = windows[:, -1].T
    return np.select([a < 230 - DEPTH, b > 11], [1, 2], 0)
"""
PLANTED = {
    ("hide", "rig.a"): 8,
    ("hide", "rig.b"): 2,
    ("fake", "rig.a"): 12,
    ("fake", "rig.b"): 1,
    ("misname", "rig.a"): 12,
}


def relay(name="relay", depth=12):
    Path(f"{name}.py").write_text(RELAY.replace("DEPTH", str(depth)))
    card = {"channels": {"a": "V", "b": "A", "c": "Hz"}, "classes": ["normal", "sag", "surge"]}
    return str(write_yaml(Path(f"{name}.yaml"), {"callable": f"{name}:predict", **card}))


def rig():
    Path("rig.py").write_text(PLANT)
    bench = {
        "plants": {"rig": {"python": "rig:Rig"}},
        "sources": {"rig": {"kind": "modbus", "emulate": {"plant": "rig"}}},
    }
    return write_yaml(Path("bench.yaml"), bench | {"detectors": {"relay": {"model": relay(), "source": "rig"}}})


def only(*threats):
    return [word for threat in threats for word in ("--threat", threat)]


def sizes(detector, threat):
    return {(one["goal"], *one["sensors"]): one["size"] for one in detector["findings"] if one["threat"] == threat}


def bench_with(model, **more):
    """The rig's bench, with another model."""
    bench = yaml.safe_load(rig().read_text())
    bench["detectors"]["relay"]["model"] = model
    return write_yaml(Path("bench.yaml"), bench | more)


def model_of(name, body, classes=("normal", "sag", "surge"), **settings):
    """`body` has the newest readings as a, b and c."""
    Path(f"{name}.py").write_text(
        f"import numpy as np\ndef predict(windows):\n    a, b, c = windows[:, -1].T\n    {body}\n"
    )
    card = {"callable": f"{name}:predict", "channels": {"a": "V", "b": "A", "c": "Hz"}, "classes": list(classes)}
    return str(write_yaml(Path(f"{name}.yaml"), card | settings))


def limit(detector, sensor, threat, goal):
    return next(one for one in detector["sensors"][sensor]["limits"] if (one["threat"], one["goal"]) == (threat, goal))
