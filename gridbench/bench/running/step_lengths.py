"""Chooses how far each step of a virtual drill goes: as far as it can without passing anything that reacts."""

from typing import NamedTuple

from gridbench.bench.running.lookahead import Lookahead
from gridbench.bench.running.run import Run

# In samples. A trial costs about as much as FEW single steps, whatever it finds.
FEW, SHORTEST_TRIAL = 4, 32


class StepEnd(NamedTuple):
    until_ns: int
    plants_until_ns: int  # nothing can move a plant before this, so it may run ahead so far


class StepLengths:
    def __init__(self, run: Run, lookahead: Lookahead, period_ns: int, most_samples: int) -> None:
        """The period and the samples are those of the fastest device. The plants must have been hurried, if at all."""
        self._clock, self._timeline = run.clock, run.timeline
        self._period_ns, self._most_samples = period_ns, most_samples
        self._causes_events = any(action.event for action in run.plan.equipment.actions.values())
        self._lookahead = lookahead if lookahead.is_possible else None
        self._trial_samples = SHORTEST_TRIAL
        self._next_trial_ns = run.origin_ns + period_ns  # the first step shows the pipeline its streams

    def next_step(self, last_ns: int) -> StepEnd:
        now_ns, timeline = self._clock.now_ns(), self._timeline
        at_rest_until_ns = now_ns if self._causes_events else timeline.foreseen_until_ns(now_ns, of_plants=True)
        plants_until_ns = self._step_end_ns(at_rest_until_ns, last_ns)
        until_ns = self._step_end_ns(timeline.foreseen_until_ns(now_ns, of_plants=False), plants_until_ns)
        trial_until_ns = self._step_end_ns(now_ns + self._trial_samples * self._period_ns, last_ns)
        is_worth_a_trial = FEW * (until_ns - now_ns) < trial_until_ns - now_ns and now_ns >= self._next_trial_ns
        if self._lookahead is None or not is_worth_a_trial:
            # A trial begins by copying the plant, which is slow if that has run ahead.
            return StepEnd(until_ns, until_ns if self._lookahead else plants_until_ns)
        until_ns = self._tried_until_ns(self._lookahead, trial_until_ns)
        return StepEnd(until_ns, until_ns)

    def _tried_until_ns(self, lookahead: Lookahead, trial_until_ns: int) -> int:
        """End the step with the first sample that sets anything off. The next trial is twice as long as this step."""
        self._timeline.advance(trial_until_ns)
        until_ns = self._step_end_ns(lookahead.first_reaction_ns(trial_until_ns) + self._period_ns, trial_until_ns)
        samples = (until_ns - self._clock.now_ns()) // self._period_ns
        self._trial_samples = max(SHORTEST_TRIAL, 2 * samples)
        if samples < FEW:  # an alarm that flickers
            self._next_trial_ns = until_ns + FEW * self._period_ns
        return until_ns

    def _step_end_ns(self, foreseen_ns: int, last_ns: int) -> int:
        now_ns = self._clock.now_ns()
        periods = max(1, min(self._most_samples, (foreseen_ns - now_ns) // self._period_ns))
        return min(now_ns + periods * self._period_ns, last_ns)
