"""What operators do from the console. The server holds the attacks that are running, so all tabs see the same."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.attack_injector.describing import Slider
from gridbench.bench.files.drill_file import MAX_STEPS, parse_step
from gridbench.bench.pipeline.occurrences import Occurrence
from gridbench.bench.running.control import ANSWER_WITHIN_S
from gridbench.bench.running.run import Run
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document, as_yaml
from gridbench.core.steps import Step
from gridbench.core.windows import LEAST_HISTORY_S
from gridbench.dashboards.console.saved_drill import as_drill
from gridbench.dashboards.console.sizes import slider_of

DRILL_FILE = "operator.yaml"
ACTS_WITHIN_S = 2.0  # of a click; any later, it would surprise the operator


@dataclass
class _Sized:
    """An attack that an operator began. Each new size is a step of its own, so that it is scored apart."""

    occurrence: Occurrence
    size: Slider


class Operator:
    def __init__(self, run: Run) -> None:
        self._run, self._control = run, run.control
        self._has_acted = self.is_over = False
        self.running: list[dict[str, Any]] = []  # every attack under way, whoever began it; replaced whole
        self._final_drill: dict[str, Any] | BadInput | None = None
        self._happened: list[Occurrence] = []  # the script's too
        self._sized: dict[str, _Sized] = {}  # by the name of its first step
        run.timeline.on_occurrence = self._remember
        run.control.follow(self._take_snapshot)

    def _remember(self, occurrence: Occurrence) -> None:
        if occurrence.entry.is_of_an_action:  # the saved drill's bench has the action, which will cause it again
            return
        if len(self._happened) < MAX_STEPS or occurrence.entry.index >= len(self._run.timeline.scripted):
            self._happened.append(occurrence)

    def _take_snapshot(self) -> None:
        sized = {one.occurrence: (name, one.size._asdict()) for name, one in self._sized.items()}
        attacks = []
        for occurrence in self._run.timeline.attacks_at(self._now_ns()):
            name, size = sized.get(occurrence, (occurrence.entry.name, None))
            value = occurrence.entry.step.written()[size["setting"]] if size else None
            attacks.append(
                {
                    "name": name,
                    "title": occurrence.entry.title,
                    "size": size,
                    "value": value,
                    "is_scripted": occurrence.entry.index < len(self._run.timeline.scripted),
                    "failure": occurrence.entry.effect.failure,
                    "is_given_up": _is_given_up(occurrence),
                }
            )
        self.running = attacks

    def close(self) -> None:
        """Keep what has happened, for a browser that asks after the end. Call this in the pipeline's thread."""
        try:
            self._final_drill = as_drill(self._run, self._happened)
        except BadInput as error:  # too much has happened for one drill
            self._final_drill = error
        self.running, self.is_over = [], True
        if self._has_acted and not isinstance(self._final_drill, BadInput):
            with suppress(OSError):  # the journal reports a folder that cannot be written
                self.save()

    @property
    def now_s(self) -> float:
        """The run's time, by which a page dates its clicks."""
        return (self._run.clock.now_ns() - self._run.origin_ns) / SECOND_NS

    def check_is_timely(self, clicked_at_s: float) -> None:
        """Refuse a request that has waited in the socket of a paused bench, or on the network."""
        if not self.now_s - clicked_at_s <= ACTS_WITHIN_S:
            raise BadInput("the bench was paused or too busy when you clicked, so nothing was done")

    def start(self, settings: dict[str, Any]) -> str:
        """Begin an event or an attack now, and return its name."""
        if settings.keys() & {"at", "at_s", "when", "repeat", "name"}:
            raise BadInput("send one step, without `at`, `when`, `repeat` or `name`")
        if "attack" in settings and str(settings["attack"]) not in ATTACKS:  # a browser must not make us import code
            raise BadInput(unknown("attack", settings["attack"], ATTACKS))
        step = self._parsed(settings)
        size = slider_of(step, self._run.plan.equipment) if isinstance(step, Attack) else None

        def start() -> Occurrence:
            self._check_room()
            self._check_is_new(step)
            occurrence = self._run.timeline.add(step, self._now_ns())
            if size:
                self._sized[occurrence.entry.name] = _Sized(occurrence, size)
            return occurrence

        occurrence = self._control.ask(start, ACTS_WITHIN_S)
        self._await_device(occurrence)
        self._has_acted = True
        return str(occurrence.entry.name)

    def resize(self, name: str, value: Any) -> str:
        """The old size ends at the very moment at which the new one begins. Returns the new step's name."""

        def resize() -> str:
            if name not in self._sized:
                raise BadInput(f"{name} is not an attack whose size can be changed")
            sized, now_ns = self._sized[name], self._now_ns()
            step = self._parsed(sized.occurrence.entry.step.written() | {sized.size.setting: value})
            if sized.occurrence.end_ns <= now_ns:
                raise BadInput("that attack has ended")
            self._check_room()
            self._run.timeline.stop(sized.occurrence, now_ns)
            sized.occurrence = self._run.timeline.add(step, now_ns)
            return sized.occurrence.entry.name

        return self._control.ask(resize, ACTS_WITHIN_S)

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
            self._has_acted |= bool(occurrences)
            return [occurrence.entry.name for occurrence in occurrences]

        return self._control.ask(stop)

    def save(self) -> str:
        """Write the drill into the run's folder, and return its text."""
        drill = self._final_drill or self._control.ask(partial(as_drill, self._run, self._happened))
        if isinstance(drill, BadInput):
            raise drill
        text = as_yaml(drill)
        (self._run.journal.folder / DRILL_FILE).write_text(text, encoding="utf-8")
        return text

    def _now_ns(self) -> int:
        return max(self._run.clock.now_ns(), self._run.origin_ns)

    def _check_room(self) -> None:
        timeline = self._run.timeline
        if len(timeline.entries) - len(timeline.scripted) >= MAX_STEPS:
            raise BadInput(f"a run takes at most {MAX_STEPS} steps from the console")

    def _check_is_new(self, step: Step) -> None:
        """A second click, or a second operator, must not double an attack."""
        for occurrence in self._run.timeline.attacks_at(self._now_ns()):
            if occurrence.entry.step.written() == step.written() and not _is_given_up(occurrence):
                raise BadInput(f"this attack is already running, as {occurrence.entry.name}")

    def _parsed(self, settings: dict[str, Any]) -> Step:
        run = self._run
        step = parse_step(Document(settings, "the new step"), run.plan.equipment, run.plan.drill.settings.holds)
        if isinstance(step, Attack) and step.lookback_s > LEAST_HISTORY_S:
            raise BadInput(f"from the console, an attack can look back at most {LEAST_HISTORY_S:g} s")
        return step

    def _await_device(self, occurrence: Occurrence) -> None:
        def is_on_its_way() -> bool:
            if occurrence.entry.unsent:
                raise BadInput(occurrence.entry.unsent)
            return occurrence.sending is not None

        deadline_s = time.monotonic() + ANSWER_WITHIN_S
        while self._control.ask(is_on_its_way) and time.monotonic() < deadline_s:
            time.sleep(0.01)


def _is_given_up(occurrence: Occurrence) -> bool:
    return occurrence.active_attack is not None and occurrence.active_attack.is_given_up
