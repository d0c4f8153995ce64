"""Asks attacks for their proposals, and gives up on one that would hold up the recording."""

import math
from collections import Counter

from gridbench.attack_injector.attack import Proposal, View
from gridbench.attack_injector.attacks.registry import ATTACKS, is_plain_arithmetic
from gridbench.attack_injector.injector import ActiveAttack, ask_attack
from gridbench.bench.pipeline.timeouts import Timeouts
from gridbench.core.worker import Worker

LIVE_BLOCK_S = 1.0  # the time that one attack may take over one block of a live run


class AttackCalls:
    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._worker = Worker("attacks")
        self._left: dict[int, Worker] = {}  # by the step's place: that of a call which was given up
        self._spent_s: Counter[ActiveAttack] = Counter()

    def begin_block(self) -> None:
        self._spent_s.clear()

    def ask(self, active: ActiveAttack, view: View) -> Proposal | None:
        timeouts = self._timeouts
        if is_plain_arithmetic(active.attack):
            return ask_attack(active, view)
        if active.is_given_up or self._is_stuck(active) or timeouts.is_over:
            self._give_up(active, "it had not answered when the run was stopped")
            return None
        if timeouts.live:
            limit_s = LIVE_BLOCK_S - self._spent_s[active]
        else:
            is_ours = active.attack.attack in ATTACKS and not (active.detector and active.detector.hosted)
            limit_s = math.inf if is_ours else timeouts.timeout_s
        began_s = timeouts.awake_s()
        answer = self._worker.submit(lambda: ask_attack(active, view))
        if timeouts.wait_for(answer, limit_s):
            self._spent_s.update({active: timeouts.awake_s() - began_s})
            if active.is_given_up:  # its process has died
                self._left[active.place] = Worker("attacks")
            return answer.result()
        self._give_up(active, self._cause())
        # A slow attack may be in a call to a sound detector, whose process must not be killed for that.
        self._worker.give_up(timeouts.timeout_s if timeouts.live and active.attack.needs != "nothing" else 0)
        self._left[active.place] = self._worker
        self._worker = Worker("attacks")
        return None

    def close(self) -> None:
        for worker in (self._worker, *self._left.values()):
            worker.close()

    def _is_stuck(self, active: ActiveAttack) -> bool:
        """Only a live run tries an attack again, at its next occurrence, and only once its last call has ended."""
        if active.place not in self._left:
            return False
        if self._left[active.place].is_busy or not self._timeouts.live:
            return True
        del self._left[active.place]
        return False

    def _cause(self) -> str:
        if self._timeouts.is_over:
            return "it had not answered when the run was stopped"
        if self._timeouts.live:
            return f"it held the samples up for {LIVE_BLOCK_S:g} s, so the true values passed from then on"
        return f"it did not answer within the drill's `timeout` of {self._timeouts.timeout_s:g} s"

    @staticmethod
    def _give_up(active: ActiveAttack, cause: str) -> None:
        active.is_given_up = True
        active.effect.failure = active.effect.failure or cause
