"""Finds the next sample that a virtual drill will react to, so that all before it can be played in one step.

A step that waits for an alarm, and an action that causes an event, need each verdict before the next sample. But most
verdicts set nothing off. So the coming samples are first made on copies of the plants, and judged on copies of the
attacks. Nothing of that trial is kept: it only says how long the next real step may be.
"""

from collections.abc import Mapping
from contextlib import ExitStack

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.attacks.counterfeit import Counterfeit
from gridbench.attack_injector.attacks.registry import is_plain_arithmetic
from gridbench.attack_injector.targets import may_reach
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.forecast import Forecast, can_forecast
from gridbench.bench.pipeline.judge import Task
from gridbench.bench.running.run import Run
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SetClock
from gridbench.core.ledger import Ledger
from gridbench.core.notes import ignore_note
from gridbench.core.sent_steps import SentStep
from gridbench.core.steps import Step
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.intake import Intake
from gridbench.links.link import Link
from gridbench.sim.devices.device import Device


class Lookahead:
    def __init__(self, run: Run, links: Mapping[str, Link], inbox: Inbox, clock: SetClock) -> None:
        self._run, self._inbox, self._clock = run, inbox, clock
        equipment, steps = run.plan.equipment, run.plan.drill.steps
        conditions = [step.when for step in steps if step.when]
        awaited = {when.alarm for when in conditions if when.alarm}
        awaited |= {action.alarm for action in equipment.actions.values() if action.event}
        self._detectors = {name: equipment.detectors[name] for name in sorted(awaited)}
        sources = {source for installed in self._detectors.values() for source in installed.sources}
        watches_readings = any(not when.alarm for when in conditions)
        self._links = [link for name, link in links.items() if watches_readings or name in sources]
        self._forecasts: dict[Group, Forecast] = {}

    @property
    def is_possible(self) -> bool:
        """Whether a trial would show just what the run will then do."""
        plan = self._run.plan
        return (
            all(map(can_forecast, self._detectors.values()))
            and all(
                link.can_send_twice and link.device.simulation.is_cheap_to_try for link in self._links if link.device
            )
            and all(_can_be_tried(step, plan.equipment) for step in plan.drill.steps)
            and not self._run.timeline.awaits_commands
        )

    def first_reaction_ns(self, until_ns: int) -> int:
        """Return the time of the first sample before `until_ns` that sets off a step or an action, or NEVER_NS.

        The timeline must have been advanced to `until_ns`, and the inbox must be empty.
        """
        timeline, actions = self._run.timeline, self._run.actions
        blocks = self._coming_blocks(until_ns)
        tasks = [task for block in blocks for task in self._tasks(block)]
        watched: list[Block | Verdicts] = [*blocks, *(task.verdicts.due() for task in tasks)]
        return min([NEVER_NS, *map(timeline.first_firing_ns, watched), *map(actions.first_event_ns, tasks)])

    def close(self) -> None:
        for forecast in self._forecasts.values():
            forecast.close()

    def _coming_blocks(self, until_ns: int) -> list[Block]:
        devices = [link.device for link in self._links if link.device]
        now_ns = self._clock.time_ns
        with ExitStack() as trials:
            for plant in {device.running for device in devices}:
                trials.enter_context(plant.on_a_copy())
                plant.leave_undisturbed(until_ns)
            for device in devices:
                trials.enter_context(device.rewound_afterwards())
                self._sample_until(until_ns, device)
        self._clock.time_ns = now_ns
        return Intake(self._inbox, Ledger(), ignore_note).drain(len(self._inbox))

    def _sample_until(self, until_ns: int, device: Device) -> None:
        while (due_ns := device.due_ns) < until_ns:
            self._clock.time_ns = due_ns
            device.tick()

    def _tasks(self, block: Block) -> list[Task]:
        group, timeline = block.group, self._run.timeline
        if group not in self._forecasts:
            own = {name: installed for name, installed in self._detectors.items() if installed.source == group.source}
            history = self._run.pipeline.history_of(group, int(block.time_ns[0]))
            self._forecasts[group] = Forecast(history, own)
        return self._forecasts[group].tasks(block, timeline.active_attacks(), timeline.lookbacks())


def _can_be_tried(step: Step, equipment: Equipment) -> bool:
    if isinstance(step, SentStep | Actuator | Counterfeit):  # these reach beyond the samples
        return False
    if not isinstance(step, Attack):
        return True
    # Several groups would share the attack's random numbers, in an order that depends on the length of a step.
    reached = [group for group in equipment.groups if may_reach(equipment.expanded(step.target), group)]
    return is_plain_arithmetic(step) and len(reached) <= 1
