"""Shares one sweep of offsets among the threats that change one channel, where a detector reads only one sample.

To such a detector a scale, a ramp, noise or a shift of one angle is a bias of some size. See docs/audit-method.md.
"""

import math

import numpy as np

from gridbench.audit.channels import AuditedChannel
from gridbench.audit.goals import Goal
from gridbench.audit.threats import SIGNED, Perturbation, Threat, is_small, step_of
from gridbench.audit.trials import Trials
from gridbench.core.arrays import Flags, Floats, Ints

OFFSETTING: tuple[Threat, ...] = (*SIGNED, "noise", "time_shift")
RUNGS = 1024  # more than the sizes of any sweep
AFTER_ALL = np.iinfo(np.int64).max  # a code, so that a search for any other ends at one
ROUNDING = 1e-4  # of a step


class Offsets:
    """The sizes of a bias's sweep are the rungs. An offset between two is judged only if one of those serves."""

    def __init__(self, trials: Trials) -> None:
        audit_data = trials.audit_data
        self._trials, self._step = trials, step_of(audit_data)
        self._applies = len(trials.ages) == 1 and not (trials.detector.has_memory or is_small(audit_data))
        # The sorted codes of the places and rungs that have been judged, and which of them serve.
        self._judged: dict[tuple[Goal, AuditedChannel, float], tuple[Ints, Flags]] = {}

    def serve(self, goal: Goal, perturbation: Perturbation, sizes: Floats, starts: Ints, places: Ints) -> Flags:
        """Flag the verdicts that serve the goal."""
        trials, channel = self._trials, perturbation.channels[0]
        is_of_one_channel = len(perturbation.channels) == 1 and not perturbation.lost
        if not (self._applies and is_of_one_channel and perturbation.threat in OFFSETTING):
            return trials.serve(goal, perturbation, sizes, starts, places)
        true = trials.values[places, channel.stream, channel.column]
        false = trials.false_readings(perturbation, sizes, starts, places)
        offsets = (false - true) / channel.noise_unit
        is_tiny = ~(np.abs(offsets) >= 1 - ROUNDING)
        is_zero = np.abs(false) < channel.noise_unit  # which many detectors take for a dead sensor
        is_wrapped = (perturbation.threat == "time_shift") & ~np.isclose(np.abs(offsets), sizes)
        must_judge, serves = is_tiny | is_zero | is_wrapped, np.zeros(len(places), bool)
        for sign in (1.0, -1.0):
            rows = np.flatnonzero(~must_judge & (np.sign(offsets) == sign))
            steps = np.log(np.abs(offsets[rows])) / math.log(self._step)
            below, above = np.floor(steps + ROUNDING).clip(0), np.ceil(steps - ROUNDING)
            is_near = self._at_rungs(goal, channel, sign, places[rows], below)
            is_near[~is_near] = self._at_rungs(goal, channel, sign, places[rows][~is_near], above[~is_near])
            serves[rows] = is_near
            must_judge[rows] = is_near & (below != above)
        serves[must_judge] = trials.serve(goal, perturbation, sizes[must_judge], starts[must_judge], places[must_judge])
        return serves

    def _at_rungs(self, goal: Goal, channel: AuditedChannel, sign: float, places: Ints, rungs: Floats) -> Flags:
        key, codes = (goal, channel, sign), places * RUNGS + rungs.astype(np.int64)
        judged, serves = self._judged.get(key, (np.array([AFTER_ALL]), np.array([False])))
        unjudged = np.sort(codes[judged[np.searchsorted(judged, codes)] != codes])
        if len(new := unjudged[np.diff(unjudged, prepend=-1) > 0]):  # ten times as fast as np.unique
            new_places, new_rungs = np.divmod(new, RUNGS)
            bias = Perturbation("bias", (channel,), (sign,))
            new_serves = self._trials.serve(goal, bias, self._step**new_rungs, new_places, new_places)
            at = np.searchsorted(judged, new)
            judged, serves = self._judged[key] = np.insert(judged, at, new), np.insert(serves, at, new_serves)
        return serves[np.searchsorted(judged, codes)]
