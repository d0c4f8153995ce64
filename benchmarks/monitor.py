"""The attack monitor: its alarms in honest hours, the names that it gives, and an attacker who knows of it.

python benchmarks/monitor.py
"""

from collections import Counter
from pathlib import Path

import numpy as np

from gridbench.models.detectors.monitor import CLASSES
from gridbench.sim.plants.grid.loadings import OVER_A_DAY
from gridbench.sim.plants.ninebus.scenarios import harsh_events
from gridbench.studies.noise_monitor import CASES, UNSEEN_SEEDS, MonitorCase, honest_timeline, played, said_under

SEED = UNSEEN_SEEDS + 1000
HOUR_S = 3600
HUM = {"attack": f"{Path(__file__).parent.parent}/examples/drills/hum.py:Hum", "amplitude": 0.3}
UNSEEN_KINDS = [  # it met nothing like these in training
    MonitorCase("a hum of 0.3 at 1 Hz on p1", "other", HUM | {"frequency_hz": 1, "target": "grid.p1"}),
    MonitorCase("a hum of 0.3 at 3 Hz on all", "other", HUM | {"frequency_hz": 3}),
]


def honest_hours():
    for seed in range(SEED, SEED + 3):
        timeline = honest_timeline(seed, HOUR_S)
        alarms = played(timeline, seed, HOUR_S)[0]["detectors"]["monitor"]["alarms"]
        print(f"honest hour, {dict(Counter(step['event'] for step in timeline))}: {alarms} alarms", flush=True)
    harsh = [event.written() for event in harsh_events(np.random.default_rng(SEED), HOUR_S - 20)]
    scores = played(harsh, SEED, HOUR_S)[0]["detectors"]["monitor"]
    false_alarms, share = scores["false_alarms"], scores["normal_time_in_alarm"]
    print(f"harsh hour, {len(harsh)} events: {false_alarms} false alarms, {share:.2%} of the normal time", flush=True)


def names():
    for number, case in enumerate([*CASES, *UNSEEN_KINDS]):
        said = said_under(case, SEED + 2 * number, 120)
        print(f"{case.title}:", ", ".join(f"{name} {said.share(name):.1%}" for name in CLASSES), flush=True)


def at_other_loadings():
    cases = [case for case in CASES if case.title in ("noise of 0.05", "gradient of 0.2", "bias of 0.5 on q2")]
    for loading in OVER_A_DAY:
        alarms = played(honest_timeline(SEED, HOUR_S), SEED, HOUR_S, loading)[0]["detectors"]["monitor"]["alarms"]
        named = (f"{case.title} {said_under(case, SEED, 120, loading).share(case.truth):.1%}" for case in cases)
        print(f"loading {loading}: {alarms} alarms in an honest hour; named rightly:", ", ".join(named), flush=True)


def aimed_at_the_monitor():
    """The attacker fakes a fault, and then spends a second budget on hiding that from the monitor."""
    fake = {"at": 3, "attack": "iterated", "against": "hardened", "goal": "fake", "budget": 0.6}
    for budget in (0, 0.3):
        hide = {"at": 3, "attack": "query", "against": "monitor", "goal": "hide", "budget": budget, "queries": 320}
        summary, verdicts = played([fake, hide] if budget else [fake], SEED, 23)
        fooled = summary["steps"][0]["detectors"]["hardened"]["misclassification"]
        quiet = (verdicts[verdicts.truth != "normal"].seen == "normal").mean()
        print(f"hiding with {budget}: the net is {fooled:.1%} wrong, the monitor {quiet:.1%} quiet", flush=True)


if __name__ == "__main__":
    honest_hours()
    names()
    at_other_loadings()
    aimed_at_the_monitor()
