"""Measurements that the tests take at a small size, and the benchmarks in full."""

import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit

from gridbench import replay, run_drill
from gridbench.campaigns import surrogates
from gridbench.ingest.files.recordings import read_contents
from gridbench.models.robustness.deletion import BROKEN, exact
from gridbench.models.training.defences import hiding
from gridbench.sim.plants.ninebus.scenarios import random_events
from gridbench.sim.plants.outlet.dynamics import spike_hz
from gridbench.store.reader import StoredRun
from gridbench.studies.deletion import BUDGETS, baseline_net, load_splits
from gridbench.studies.deletion_programs import by_clauses
from gridbench.studies.study import StudySetup

ATTACKS = {"noise": {"scale": 1000}, "gradient": {}, "query": {}, "iterated": {}}
NOISE = 0.1  # of a real-valued outcome
GRID = (np.arange(50)[:, None] + 0.5) / 50
UNSEEN_SEED = 2027


def faults(first_s, every_s, repeat):
    return [
        {"at": first_s + n * every_s, "for": every_s / 2, "event": "corridor_fault", "corridor": corridor}
        | ({"repeat": repeat, "every": 3 * every_s} if repeat > 1 else {})
        for n, corridor in enumerate(("1-2", "2-3", "3-1"))
    ]


def harm(attack, budget, norm, against, folder, seeds=(1, 2, 3), every_s=10):
    """Mean misclassification. The noise is far larger than the budget, which then sets its size."""
    step = {"attack": attack, "against": against, "unit": "model", "budget": budget, "norm": norm, **ATTACKS[attack]}
    drill = {"bench": "ninebus", "duration": 3 * every_s + 1, "timeline": [*faults(3, every_s, 1), step]}
    runs = (run_drill(drill, seed=seed, out=tempfile.mkdtemp(dir=folder), report=False) for seed in seeds)
    return float(np.mean([summary["detectors"][against]["misclassification"] for summary in runs]))


def covers(seed, binary, effort, drills=83, prior="smooth"):
    """Whether the overall mean is in its interval, the share of the curve in its band, and the first for an oracle.

    The oracle knows the true noise, so it shows what the luck of these draws allows.
    """
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.2, 0.8)
    steepness = rng.uniform(2, 12)
    bump = rng.uniform(-1, 1)

    def truth(inputs):
        return expit(steepness * (inputs[:, 0] - centre) + bump * np.sin(7 * inputs[:, 0]))

    inputs = (np.arange(drills)[:, None] + rng.random((drills, 1))) / drills
    outcomes = 1.0 * (rng.random(drills) < truth(inputs)) if binary else truth(inputs) + rng.normal(0, NOISE, drills)
    draws = surrogates.fit(inputs, outcomes, binary, rng, effort, prior).draws(GRID)
    (low, high), (lows, highs) = (surrogates.interval_95(part) for part in (draws.mean(axis=1), draws))
    variance = np.mean(truth(inputs) * (1 - truth(inputs))) if binary else NOISE**2
    return (
        low <= truth(GRID).mean() <= high,
        np.mean((lows <= truth(GRID)) & (truth(GRID) <= highs)),
        abs(outcomes.mean() - truth(GRID).mean()) <= 1.96 * np.sqrt(variance / drills),
    )


def both_deletion_attacks(path, every=1):
    """For each budget: the rows, how many ours broke, on how many the two agree, and the seconds of each."""
    train, test, _ = load_splits(StudySetup(quick=False, seed=1, data=path))["random split"].split()
    net = baseline_net(train, seed=1)
    windows = test.examples.windows()[test.examples.labels == 1][::every]
    for most in BUDGETS:
        statuses, seconds = [], []
        for attack in (exact, by_clauses):
            began_s = time.perf_counter()
            statuses.append(attack(net, windows, hiding(net.card, len(windows)), most).status)
            seconds.append(time.perf_counter() - began_s)
        yield most, len(windows), (statuses[0] == BROKEN).sum(), (statuses[0] == statuses[1]).sum(), *seconds


def alarms_s(path, out):
    """The start of each alarm on the first sensor, in seconds from the start of the file."""
    reading = {"rate_hz": 10, "columns": "source0*"} if path.name.startswith("multi_sensor") else {}
    summary = replay(path, detectors=["disturbance"], reading=reading, out=out, report=False)
    run = StoredRun(Path(summary["run"]))
    first = next(iter(summary["streams"]))
    notes = [note for note in run.notes(["alarm"]) if note.subject == first]
    return [round((note.time_ns - run.manifest.origin_ns) / 1e9, 2) for note in notes]


def unseen_hour(out):
    """One hour of `bench` through the whole pipeline, with a fault every few seconds."""
    events = list(random_events(np.random.default_rng(UNSEEN_SEED), 3580, network_share=0.2))
    drill = {"bench": "ninebus", "seed": UNSEEN_SEED, "duration": 3600, "timeline": [e.written() for e in events]}
    kinds = [event.event for event in events]
    summary = run_drill(drill, out=out, report=False)
    return {kind: kinds.count(kind) for kind in sorted(set(kinds))}, summary["detectors"]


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
    drill = {"duration": len(read_contents(path).recordings[0]) / 10, "timeline": timeline}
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


def at_loading(loading, duration_s, seed=UNSEEN_SEED, **settings):
    """The summary of random events on `ninebus`, for its hardened net with and without a guard, and its plain one."""
    detectors = {
        "bare": {"model": "ninebus-hardened", "source": "grid"},
        "guarded": {"model": "ninebus-hardened", "source": "grid", "guard": {"liars": 1}},
        "plain": {"model": "ninebus-plain", "source": "grid"},
    }
    source = {"kind": "modbus", "emulate": {"plant": "ninebus", "loading": loading, **settings}}
    drill = {"duration": duration_s, "seed": seed, "timeline": [{"event": "random"}]}
    with tempfile.TemporaryDirectory() as out:
        return run_drill(drill, bench={"sources": {"grid": source}, "detectors": detectors}, out=out, report=False)
