"""Scores answered tasks against the steps of one timeline."""

from collections.abc import Callable

from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.judge import Task
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.core.arrays import Flags
from gridbench.core.notes import Note
from gridbench.scoring.outages import Outages
from gridbench.scoring.scoreboard import Scoreboard

Reach = Callable[[Selection], Flags]  # says which of a task's verdicts have inputs among an attack's targets


class TaskScorer:
    def __init__(
        self, equipment: Equipment, timeline: Timeline, note: Callable[[Note], None], is_unarmed: bool = False
    ) -> None:
        self._timeline = timeline
        cards = {name: installed.detector.card for name, installed in equipment.detectors.items()}
        self.scoreboard = Scoreboard(cards, timeline.grace_ns, note, equipment.relays, is_unarmed)
        self.outages = {name: Outages() for name in cards}

    def add(self, task: Task, reach: Reach, in_steps: Flags | bool = True) -> None:
        verdicts = task.verdicts
        self.outages[verdicts.detector].follow(verdicts, task.empty)
        self.scoreboard.add(verdicts, task.elapsed_ns, self._timeline.intervals(reach), in_steps)
