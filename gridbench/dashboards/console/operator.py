"""What operators do from the console. The server holds the attacks that are running, so all tabs see the same."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.drill_file import MAX_STEPS, parse_step
from gridbench.bench.pipeline.timeline import Occurrence
from gridbench.bench.running.run import Run
from gridbench.dashboards.console.offers import Size, size_of
from gridbench.dashboards.console.saved_drill import as_drill
from gridbench.errors import BadInput, unknown
from gridbench.settings import Document, as_yaml
from gridbench.steps import Step
from gridbench.windows import LEAST_HISTORY_S

DRILL_FILE = "operator.yaml"
ANSWER_WITHIN_S = 10


@dataclass
class _Sized:
    """An attack that an operator began. Each new size is a step of its own, so that it is scored apart."""

    occurrence: Occurrence
    size: Size


class Operator:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.has_acted = self.is_over = False
        self._happened: list[Occurrence] = []  # the script's too
        self._sized: dict[str, _Sized] = {}  # by the name of its first step
        run.timeline.on_occurrence = self._remember

    def _remember(self, occurrence: Occurrence) -> None:
        if occurrence.entry.is_of_an_action:  # the saved drill's bench has the action, which will cause it again
            return
        if len(self._happened) < MAX_STEPS or occurrence.entry.index >= len(self._run.timeline.scripted):
            self._happened.append(occurrence)

    def running(self) -> list[dict[str, Any]]:
        """Every attack under way, whoever began it."""
        sized = {one.occurrence: (name, one.size._asdict()) for name, one in self._sized.copy().items()}
        attacks = []
        for occurrence in self._run.timeline.attacks_at(self._now_ns()):
            name, size = sized.get(occurrence, (occurrence.entry.name, None))
            value = occurrence.entry.step.written()[size["setting"]] if size else None
            attacks.append({"name": name, "title": occurrence.entry.title, "size": size, "value": value})
        return attacks

    def start(self, settings: dict[str, Any]) -> str:
        """Begin an event or an attack now, and return its name."""
        if settings.keys() & {"at", "at_s", "when", "repeat", "name"}:
            raise BadInput("send one step, without `at`, `when`, `repeat` or `name`")
        if "attack" in settings and str(settings["attack"]) not in ATTACKS:  # a browser must not make us import code
            raise BadInput(unknown("attack", settings["attack"], ATTACKS))
        step = self._parsed(settings)
        size = size_of(step, self._run.plan.equipment) if isinstance(step, Attack) else None

        def start() -> Occurrence:
            occurrence = self._run.timeline.add(step, self._now_ns())
            if size:
                self._sized[occurrence.entry.name] = _Sized(occurrence, size)
            return occurrence

        occurrence = self._in_pipeline(start)
        self._await_device(occurrence)
        self.has_acted = True
        return str(occurrence.entry.name)

    def resize(self, name: str, value: Any) -> str:
        """The old size ends at the very moment at which the new one begins. Returns the new step's name."""
        if name not in self._sized:
            raise BadInput(f"{name} is not an attack whose size can be changed")
        sized, timeline = self._sized[name], self._run.timeline
        step = self._parsed(sized.occurrence.entry.step.written() | {sized.size.setting: value})

        def resize() -> bool:
            now_ns = self._now_ns()
            if sized.occurrence.end_ns <= now_ns:
                return False
            timeline.stop(sized.occurrence, now_ns)
            sized.occurrence = timeline.add(step, now_ns)
            return True

        if not self._in_pipeline(resize):
            raise BadInput("that attack has ended")
        return sized.occurrence.entry.name

    def stop(self, name: str | None) -> list[str]:
        """End one attack, or all that are under way, and return the names of their steps."""
        if not isinstance(name, str | None):
            raise BadInput("`name` must be the name of one step")

        def stop() -> list[str]:
            now_ns, timeline = self._now_ns(), self._run.timeline
            step = self._sized[name].occurrence.entry.name if name in self._sized else name
            occurrences = [one for one in timeline.attacks_at(now_ns) if step in (None, one.entry.name)]
            for occurrence in occurrences:
                timeline.stop(occurrence, now_ns)
            self.has_acted |= bool(occurrences)
            return [occurrence.entry.name for occurrence in occurrences]

        return list(self._in_pipeline(stop))

    def save(self) -> str:
        """Write the drill into the run's folder, and return its text."""
        happened = partial(as_drill, self._run, self._happened)
        text = as_yaml(happened() if self.is_over else self._in_pipeline(happened))
        (self._run.journal.folder / DRILL_FILE).write_text(text, encoding="utf-8")
        return text

    def _now_ns(self) -> int:
        return max(self._run.clock.now_ns(), self._run.origin_ns)

    def _parsed(self, settings: dict[str, Any]) -> Step:
        run = self._run
        if len(run.timeline.entries) - len(run.timeline.scripted) >= MAX_STEPS:
            raise BadInput(f"a run takes at most {MAX_STEPS} steps from the console")
        step = parse_step(Document(settings, "step"), run.plan.equipment, run.plan.drill.settings.holds)
        if isinstance(step, Attack) and step.lookback_s > LEAST_HISTORY_S:
            raise BadInput(f"from the console, an attack can look back at most {LEAST_HISTORY_S:g} s")
        return step

    @staticmethod
    def _await_device(occurrence: Occurrence) -> None:
        deadline_s = time.monotonic() + ANSWER_WITHIN_S
        while occurrence.sending and not occurrence.entry.unsent and time.monotonic() < deadline_s:
            time.sleep(0.01)
        if occurrence.entry.unsent:
            raise BadInput(occurrence.entry.unsent)

    def _in_pipeline(self, work: Callable[[], Any]) -> Any:
        if self.is_over:
            raise BadInput("the run has ended")
        result: Future[Any] = Future()

        def call() -> None:
            if not result.set_running_or_notify_cancel():
                return
            try:
                result.set_result(work())
            except Exception as error:  # the request's failure, and not the run's
                result.set_exception(error)

        self._run.calls.append(call)
        try:
            return result.result(ANSWER_WITHIN_S)
        except TimeoutError:
            if not result.cancel():  # it has only just begun
                return result.result()
            raise BadInput("the bench is too busy to answer, so nothing was done") from None
