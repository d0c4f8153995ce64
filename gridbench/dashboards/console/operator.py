"""What an operator does from the console, and the drill that would do the same."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.drill_file import MAX_STEPS, parse_step
from gridbench.bench.pipeline.timeline import Occurrence
from gridbench.bench.running.run import Run
from gridbench.clock import NEVER_NS, SECOND_NS
from gridbench.errors import BadInput, unknown
from gridbench.settings import Document, as_yaml
from gridbench.store import layout
from gridbench.windows import LEAST_HISTORY_S

DRILL_FILE = "operator.yaml"
ANSWER_WITHIN_S = 10


class Operator:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.occurrences: list[Occurrence] = []

    def start(self, settings: Any) -> str:
        """Begin an event or an attack now, and return its name."""
        if not isinstance(settings, dict) or settings.keys() & {"at", "at_s", "when", "repeat", "name"}:
            raise BadInput("send one step, without `at`, `when`, `repeat` or `name`")
        if "attack" in settings and str(settings["attack"]) not in ATTACKS:  # a browser must not make us import code
            raise BadInput(unknown("attack", settings["attack"], ATTACKS))
        if len(self.occurrences) >= MAX_STEPS:
            raise BadInput(f"a run takes at most {MAX_STEPS} steps from the console")
        run = self._run
        step = parse_step(Document(settings, "step"), run.plan.equipment, run.plan.drill.settings.holds)
        if isinstance(step, Attack) and step.lookback_s > LEAST_HISTORY_S:
            raise BadInput(f"from the console, an attack can look back at most {LEAST_HISTORY_S:g} s")
        occurrence = self._in_pipeline(lambda: run.timeline.add(step, max(run.clock.now_ns(), run.origin_ns)))
        self._await_device(occurrence)
        self.occurrences.append(occurrence)
        return occurrence.entry.name

    @staticmethod
    def _await_device(occurrence: Occurrence) -> None:
        deadline_s = time.monotonic() + ANSWER_WITHIN_S
        while occurrence.sending and not occurrence.entry.unsent and time.monotonic() < deadline_s:
            time.sleep(0.01)
        if occurrence.entry.unsent:
            raise BadInput(occurrence.entry.unsent)

    def stop(self, name: str | None) -> list[str]:
        """End one attack, or all that are under way, and return their names."""

        def stop() -> list[str]:
            now_ns = self._run.clock.now_ns()
            timeline = self._run.timeline
            occurrences = [
                occurrence for occurrence in timeline.attacks_at(now_ns) if name in (None, occurrence.entry.name)
            ]
            for occurrence in occurrences:
                timeline.stop(occurrence, now_ns)
            return [occurrence.entry.name for occurrence in occurrences]

        return self._in_pipeline(stop)

    def save(self) -> str:
        """Write the drill into the run's folder, and return its text."""
        run, steps = self._run, []
        duration_s = max(0, run.clock.now_ns() - run.origin_ns) / SECOND_NS
        for occurrence in list(self.occurrences):
            step = {"at": round((occurrence.start_ns - run.origin_ns) / SECOND_NS, 3)} | occurrence.entry.step.written()
            if occurrence.entry.is_attack and occurrence.end_ns < NEVER_NS:
                step["for"] = max(0.001, round((occurrence.end_ns - occurrence.start_ns) / SECOND_NS, 3))
            duration_s = max(duration_s, step["at"] + step.get("for", 0))
            steps.append(step)
        bench = str((run.journal.folder / layout.BENCH).resolve())
        settings = {"bench": bench, "seed": run.plan.drill.settings.seed, "duration": math.floor(duration_s) + 1}
        holds = {"holds": list(run.plan.drill.settings.holds)} if run.plan.drill.settings.holds else {}
        text = as_yaml(settings | holds | {"timeline": steps})
        (run.journal.folder / DRILL_FILE).write_text(text, encoding="utf-8")
        return text

    def _in_pipeline(self, work: Callable[[], Any]) -> Any:
        result: Future[Any] = Future()
        self._run.calls.append(lambda: result.set_result(work()))
        try:
            return result.result(ANSWER_WITHIN_S)
        except TimeoutError:
            raise BadInput("the run has ended, or is too busy to answer") from None
