"""What the console shows, built from the descriptions of the bench's plants and detectors."""

from typing import Any

from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.running.run import Run
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.streams import Group
from gridbench.dashboards.console.cards import final_card, with_failed_attacks
from gridbench.dashboards.console.diagrams import GridView
from gridbench.dashboards.console.recent import SHOWN_S, as_rows
from gridbench.dashboards.console.recorder import Recorder
from gridbench.dashboards.console.targets import Targets, shown_first
from gridbench.reports import words
from gridbench.scoring.summary import Summary
from gridbench.sim.plants.description import PlantDescription

AFFECTED_LISTED, ATTACKED_LISTED = 50, 20

Json = dict[str, Any]


class Feed:
    def __init__(self, run: Run) -> None:
        self._run, self._equipment = run, run.plan.equipment
        self.recorder = Recorder(run)
        self._recent = self.recorder.recent
        self._grids = [GridView(source, one, self._equipment) for source, one in self._equipment.diagrams.items()]
        self._commanded: dict[str, list[str]] = {}  # the elements of each source's diagram; replaced whole
        run.control.follow(self._follow_commands)

    def layout(self) -> Json:
        """What is on the bench."""
        detectors, groups = self._equipment.detectors, self._groups()
        streams: dict[Group, list[str]] = {}
        for stream, group in groups.items():
            streams.setdefault(group, []).append(stream)
        return {
            "run": self._run.id,
            "name": self._run.plan.name,
            "shown_s": SHOWN_S,
            "meanings": {"SOP": words.WHAT_SOP_IS, "Caught": words.WHAT_CAUGHT_IS},
            "controls": _controls(self._equipment),
            "diagrams": {grid.source: grid.layout(groups) for grid in self._grids},
            "groups": [self._group(group, own) for group, own in streams.items()],
            "zones": list(self._equipment.zones),
            "detectors": [self._detector(name, one) for name, one in detectors.items() if not one.detector.is_monitor],
            "monitors": [name for name, installed in detectors.items() if installed.detector.is_monitor],
        }

    def target(self, name: str) -> Json:
        return Targets(self._equipment, self._groups(), self._recent).describe(name)

    def state(self, stream: str, after_block: int, after_s: float) -> Json:
        """The status, with the scores and one stream's samples that the browser does not have yet."""
        run, recent = self._run, self._recent
        status, cards, affected = self.recorder.snapshot()
        block, newest = recent.samples(stream, after_block)
        attacked = recent.attacked(run.origin_ns + to_ns(status.elapsed_s))
        truths = {source: recent.newest_truth(source) for source in status.sources}
        grids = {
            grid.source: {
                "marks": grid.marks(truths[grid.source], self._commanded.get(grid.source, []), attacked),
                "detectors": grid.marks_of_detectors(status.detectors),
            }
            for grid in self._grids
        }
        return status.as_json() | {
            "run": run.id,
            "cards": {name: card.as_json() for name, card in cards.items()},
            "scores": [then for then in self.recorder.scores.copy() if after_s < then.at_s <= status.elapsed_s],
            "samples": as_rows(block, run.origin_ns) if block else [],
            "block": newest,
            "affected": [one._asdict() for one in affected[:AFFECTED_LISTED]],
            "affected_count": len(affected),
            "attacked": dict(list(attacked.items())[:ATTACKED_LISTED]),
            "truths": truths,
            "grids": grids,
        }

    def result(self, summary: Summary) -> Json:
        """What the page shows once the run is over."""
        findings = summary.findings()
        failures = [
            f"{one.text} ({words.measured(one)})" if one.kind == "expectation" else one.text
            for one in findings
            if one.failed
        ]
        actions = [f"Action {name}: {action.in_words()}" for name, action in summary.actions.items()]
        failed = with_failed_attacks(self._run.timeline.entries, self._equipment)
        verdict = "Passed" if summary.passed and summary.expectations else "Finished"
        return {
            "verdict": "Failed" if summary.passed is False else verdict,
            "duration_s": summary.duration_s,
            "failures": failures,
            "remarks": [*actions, *(one.in_words() for one in summary.left_switched)],
            "cards": {name: final_card(name, summary, self._equipment, failed).as_json() for name in summary.detectors},
            "folder": summary.run,
            "report": summary.report,
        }

    def _follow_commands(self) -> None:
        run = self._run
        now_ns = run.origin_ns + to_ns(run.status.elapsed_s)
        self._commanded = {grid.source: run.timeline.commands.elements_at(grid.source, now_ns) for grid in self._grids}

    def _groups(self) -> dict[str, Group]:
        """By stream. The bench file foresees some, and those that are heard take their place."""
        groups = [*self._equipment.groups, *self._recent.groups.copy().values()]
        return {stream: group for group in groups for stream in group.streams}

    def _group(self, group: Group, streams: list[str]) -> Json:
        return {
            "streams": streams,
            "period_s": group.arrival_period_ns / SECOND_NS,
            "channels": [{"name": channel.name, "unit": channel.unit} for channel in group.channels],
            "shown_first": shown_first(self._equipment, group),
        }

    def _detector(self, name: str, installed: InstalledDetector) -> Json:
        model = "external device" if name in self._equipment.devices else installed.detector.card.name
        return {
            "name": name,
            "about": f"{model} on {installed.source}",
            "certify": installed.written().get("certify", {}),
            "should_alarm": installed.written().get("should_alarm"),
            "is_guarded": installed.guard is not None,
        }


def _controls(equipment: Equipment) -> list[Json]:
    """For each plant that has any: its buttons, and the sources that they can act on."""
    by_name: dict[str, Json] = {}
    for source, plant in equipment.plants.items():
        if buttons := _buttons(plant):
            sources = by_name.setdefault(plant.name, {"buttons": buttons, "sources": []})["sources"]
            if not (plant.is_shared and sources):
                sources.append(source)
    return list(by_name.values())


def _buttons(plant: PlantDescription) -> list[Json]:
    """Each choice is its words and the steps that it begins. Contingencies head the first button's menu."""
    buttons: list[Json] = [
        {"button": control.button, "choices": [(text, [step]) for text, step in control.choices.items()]}
        for control in plant.offered_controls
    ]
    if buttons:
        buttons[0]["choices"][:0] = [
            (text, steps)
            for text, steps in plant.contingencies.items()
            if all(step["event"] in plant.events for step in steps)
        ]
    return buttons
