"""gridbench's Python calls, as a user's program makes them. Each function runs in a fresh process."""

import gridbench

from .peers import BATCH


def run_drills(drills):
    """Return how many verdicts were due in all."""
    summaries = [gridbench.run_drill(drill, report=False) for drill in drills]
    return sum(scores["windows"] for summary in summaries for scores in summary["detectors"].values())


def run_drill(drill, bench=None, live=False):
    return gridbench.run_drill(drill, bench=bench, live=live, report=False)


def replay(file, model):
    return gridbench.replay(file, detectors=[model], report=False)


def read_run(folder):
    return len(gridbench.read_run(folder, "samples"))


def read_windows(file):
    return len(gridbench.read_windows([file], window_s=2).windows)


def harden(model, effort, out):
    return gridbench.harden(model, bench="ninebus", effort=effort, out=out)


def hide_sensors(batches, channels):
    import numpy as np

    hide = gridbench.SensorHider([f"meter{number}" for number in range(channels)], ["normal", "event"], seed=1)
    windows, labels = np.random.default_rng(0).normal(size=(BATCH, 10, channels)), np.arange(BATCH) % 2
    for _ in range(batches):
        hidden = hide(windows, labels)
    return float(np.isnan(hidden).mean())
