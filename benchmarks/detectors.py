"""The built-in detectors' accuracy, on data that they were not trained on.

python benchmarks/detectors.py [FOLDER_OF_REAL_FDR_RECORDINGS]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from gridbench.bench.api import run_drill
from gridbench.ingest.files.recordings import read_recording
from gridbench.sim.plants.ninebus.scenarios import random_events
from gridbench.sim.plants.outlet.dynamics import spike_hz

UNSEEN_SEED = 2027


def unseen_hour(out):
    """One hour of `bench` through the whole pipeline, with a fault every few seconds."""
    events = list(random_events(np.random.default_rng(UNSEEN_SEED), 3580, network_share=0.2))
    drill = {"bench": "ninebus", "seed": UNSEEN_SEED, "duration": 3600, "timeline": [e.written() for e in events]}
    kinds = [event.event for event in events]
    return {kind: kinds.count(kind) for kind in sorted(set(kinds))}, run_drill(drill, out=out, report=False)[
        "detectors"
    ]


def load_change(path, out, seed=None):
    """A real recording; with a seed, under synthetic switchings of 10 to 30 mHz, half of them of exactly 10."""
    bench = {
        "sources": {"outlet": {"kind": "fdr", "emulate": {"recording": str(path)}}},
        "detectors": {"load": {"model": "load-change", "source": "outlet"}},
    }
    timeline = []
    if seed is not None:
        rng = np.random.default_rng(seed)
        for at_s in np.arange(3, 112, 7) + rng.uniform(0, 1, 16):
            size_hz = 0.010 if rng.random() < 0.5 else rng.uniform(0.010, 0.030)
            timeline.append({"at": at_s, "for": 3, "event": "load_switch", "watts": size_hz / abs(spike_hz(1))})
    drill = {"duration": len(read_recording(path).values) / 10, "timeline": timeline}
    return run_drill(drill, bench=bench, out=out, report=False)["detectors"]["load"]


def real_recordings(folder, out, seeds=3):
    paths = sorted(folder.glob("*.csv"))
    quiet = [load_change(path, out / path.stem) for path in paths]
    switched = [load_change(p, out / f"{p.stem}-{s}", 100 * s + n) for n, p in enumerate(paths) for s in range(seeds)]
    return {
        "recordings": len(paths),
        "alarms_with_no_switching": sum(scores["alarms"] for scores in quiet),
        **{
            key: sum(scores[key] for scores in switched) for key in ("events", "detected", "identified", "false_alarms")
        },
        "longest_delay_s": max(scores["delay_s"]["max"] for scores in switched),
        **{
            key: float(np.mean([scores[key] for scores in switched]))
            for key in ("normal_time_in_alarm", "misclassification", "misclassification_always_normal")
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(unseen_hour(Path(scratch, "hour")), indent=1))
        if len(sys.argv) > 1:
            print(json.dumps(real_recordings(Path(sys.argv[1]), Path(scratch)), indent=1))
