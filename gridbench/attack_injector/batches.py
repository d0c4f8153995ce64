"""Plays an attack on recorded runs, through the injector that a live run uses."""

from dataclasses import replace

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.injector import ActiveAttack, inject
from gridbench.attack_injector.targets import Selection
from gridbench.core.arrays import Floats
from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import NEVER_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.history import MAX_RUN, History
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector

SOURCE = "runs"  # in the attack's targets, as in runs.p1


def attacked_runs(
    attack: Attack, group: Group, values: Floats, rng: np.random.Generator, detector: Detector | None = None
) -> Floats:
    """The attacked twin of `values`, which are runs by samples by the group's channels."""
    runs, samples, _ = values.shape
    group = replace(group, source=SOURCE, streams=[f"{SOURCE}/{run}" for run in range(runs)])
    window_s = detector.card.window / detector.card.rate_hz if detector else 0
    history = History(group, max(attack.lookback_s, window_s))
    start_ns = to_ns(attack.at_s)
    end_ns = start_ns + to_ns(attack.for_s) if attack.for_s else NEVER_NS
    selection = Selection(attack.target or [SOURCE])
    active = ActiveAttack(attack, start_ns, end_ns, selection, rng, detector, detector.scale if detector else None)
    seen = np.empty_like(values)
    for first in range(0, samples, MAX_RUN):
        run, sample = np.mgrid[:runs, first : min(first + MAX_RUN, samples)].reshape(2, -1)
        time_ns = sample * group.period_ns
        unlabelled = np.full(len(run), ABSENT, object)
        rows = Rows(group, run, time_ns, unlabelled, time_ns)
        block = Block.of_clean(rows, time_ns, time_ns, values[run, sample], unlabelled)
        ranks = sample - first
        inject(block, history.append(block, ranks), ranks, history, [active])
        seen[run, sample] = block.seen
    if active.effect.failure:
        raise BadInput(f"the attack {attack.attack} failed: {active.effect.failure}")
    return seen
