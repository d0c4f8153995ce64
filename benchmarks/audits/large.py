"""The audit of a net on a large grid, beside a brute-force sweep of some sensors that are drawn at random.

gridbench train --bench ieee39 --out NET
gridbench audit ieee39 --detector net=NET --guard net=1 --only net --episodes --out AUDIT
python benchmarks/audits/large.py NET AUDIT [--sensors COUNT] [--goal GOAL] [--threat THREAT] [--guarded]

Sizes are compared in multiples of the noise, since a sensor has several channels. It exits with 1 if one misses its
bound.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
from comparison import Comparison, pairs_of, report
from episodes import GOALS, Cell, Searched, read_searched
from sweep import RAMP_S, SIGNS, smallest
from zoo import Member

from gridbench.core.streams import sensor_of
from gridbench.models import files
from gridbench.models.robustness.guard import Guard

SEED = 0


def swept(member: Member, searched: Searched, channels: list[int], threat: str, goal: str) -> float | None:
    """Return the smallest size on any of a sensor's channels, in multiples of that channel's noise."""
    duration_s = RAMP_S if threat == "ramp" else 1
    sizes = {channel: smallest(member, searched, channel, threat, goal) for channel in channels}
    return min((size * duration_s / searched.noise[channel] for channel, size in sizes.items() if size), default=None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("net")
    parser.add_argument("audit", type=Path)
    parser.add_argument("--sensors", type=int, default=4, metavar="COUNT")
    parser.add_argument("--goal", action="append", choices=GOALS)
    parser.add_argument("--threat", action="append", choices=SIGNS)
    parser.add_argument("--guarded", action="store_true", help="sweep the guarded net, which takes 50 times as long")
    options = parser.parse_args()
    name, net = "net" if options.guarded else "net-unguarded", files.load(options.net)
    detector = Guard().around(net) if options.guarded else net
    member = Member(
        {}, lambda windows: detector.rough_scores(windows).argmax(axis=1), None, net.card.classes, net.card.window
    )
    audited = json.loads((options.audit / "result.json").read_text())["detectors"][name]
    searched = read_searched(options.audit / "episodes" / f"{name}.npz")
    owners = np.array([sensor_of(channel) for channel in net.card.channels])
    began_s, pairs = time.process_time(), []
    for sensor in np.random.default_rng(SEED).permutation(np.unique(owners))[: options.sensors].tolist():
        channels = np.flatnonzero(owners == sensor).tolist()
        for threat, goal in product(options.threat or SIGNS, options.goal or GOALS):
            size = swept(member, searched, channels, threat, goal)
            pairs += pairs_of(audited, {Cell(sensor, threat, goal): size}, figure="times_noise")
            print(pairs[-1], flush=True)
    comparisons = [Comparison(name, pairs, np.nan, time.process_time() - began_s)]
    return report(comparisons)


if __name__ == "__main__":
    raise SystemExit(main())
