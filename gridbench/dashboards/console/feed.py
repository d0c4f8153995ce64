"""What the console shows, built from the descriptions of the bench's plants and detectors."""

from typing import Any

import numpy as np

from gridbench.bench.files.equipment import Equipment, InstalledDetector
from gridbench.bench.running.run import Run
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.labels import BETWEEN_SUSPECTS
from gridbench.core.streams import Group
from gridbench.dashboards.console import offers
from gridbench.dashboards.console.recent import SHOWN_S, Recent, StreamNow, as_rows
from gridbench.reports import one_line, words
from gridbench.scoring.summary import RollingScores, Scores, Summary

TRACES = 3
AFFECTED_LISTED, ATTACKED_LISTED = 50, 20

Json = dict[str, Any]


class Feed:
    def __init__(self, run: Run, recent: Recent) -> None:
        self._run, self._recent, self._equipment = run, recent, run.plan.equipment
        self._diagrams = self._equipment.diagrams
        self._commanded: dict[str, list[str]] = {}  # the elements of each source's diagram; replaced whole
        run.control.follow(self._take_snapshot)

    def _take_snapshot(self) -> None:
        run = self._run
        now_ns = run.origin_ns + to_ns(run.status.elapsed_s)
        self._commanded = {source: run.timeline.commands.elements_at(source, now_ns) for source in self._diagrams}

    def _groups(self) -> dict[str, Group]:
        """By stream. The bench file foresees some, and those that are heard take their place."""
        groups = [*self._equipment.groups, *self._recent.groups.copy().values()]
        return {stream: group for group in groups for stream in group.streams}

    def layout(self) -> Json:
        """What is on the bench."""
        detectors = self._equipment.detectors
        kinds = {
            installed.detector.card.detects for installed in detectors.values() if not installed.detector.is_monitor
        }
        meanings = {"events": words.WHAT_SOP_IS, "attacks": words.WHAT_CAUGHT_IS}
        return {
            "run": self._run.id,
            "name": self._run.plan.name,
            "shown_s": SHOWN_S,
            "meaning": " ".join(text for kind, text in meanings.items() if kind in kinds),
            "controls": _controls(self._equipment),
            "diagrams": {source: one_line.as_svg(diagram) for source, diagram in self._diagrams.items()},
            "streams": list(self._groups()),
            "detectors": [_detector(name, one) for name, one in detectors.items() if not one.detector.is_monitor],
            "monitors": [name for name, installed in detectors.items() if installed.detector.is_monitor],
        }

    def stream(self, name: str) -> Json:
        group = self._groups().get(name)
        if group is None:
            raise BadInput(f"there is no stream {name}")
        plant, names = self._equipment.plant_of(group), group.channel_names
        block, _ = self._recent.samples(name, 0)
        recent = block.clean if block and block.group is group else np.zeros((0, len(names)))
        return {
            "name": name,
            "period_s": group.arrival_period_ns / SECOND_NS,
            "channels": [[channel.name, channel.unit] for channel in group.channels],
            "reaches": offers.reaches(self._equipment, group, recent),
            "shown_first": [one for one in (plant.shown_first if plant else ()) if one in names] or names[:TRACES],
            "attacked_first": [one for one in (plant.attacked_first if plant else ()) if one in names] or names[:1],
            "offers": list(offers.offers(self._equipment, group, name)),
        }

    def state(self, stream: str, after_block: int, after_s: float) -> Json:
        """The status, with the scores and one stream's samples that the browser does not have yet."""
        run, recent = self._run, self._recent
        status = run.status
        now_ns = run.origin_ns + to_ns(status.elapsed_s)
        block, newest = recent.samples(stream, after_block)
        streams, attacked = recent.each_stream(now_ns), recent.attacked(now_ns)
        affected = [
            one for one in streams if one.trouble and not self._equipment.detectors[one.detector].detector.is_monitor
        ]
        return status.as_json() | {
            "run": run.id,
            "detectors": {
                name: _card(scores, name, streams) | {"is_out_of_range": name in status.out_of_range}
                for name, scores in status.detectors.items()
            },
            "scores": [
                [then.at_s, {name: _figures(scores) for name, scores in then.detectors.items()}, then.is_attacked]
                for then in recent.scores.copy()
                if then.at_s > after_s
            ],
            "samples": as_rows(block, run.origin_ns) if block else [],
            "block": newest,
            "affected": [one._asdict() for one in affected[:AFFECTED_LISTED]],
            "affected_count": len(affected),
            "attacked": dict(list(attacked.items())[:ATTACKED_LISTED]),
            "truths": {source: recent.newest_truth(source) for source in status.sources},
            "grids": {source: self._grid(source, status.detectors, attacked) for source in self._diagrams},
        }

    def _grid(self, source: str, scores: dict[str, RollingScores], attacked: dict[str, list[str]]) -> Json:
        """For each mark on its diagram, the names that it stands for and the parts that get it."""
        diagram, truth = self._diagrams[source], self._recent.newest_truth(source)
        commanded = self._commanded.get(source, [])
        targets = [f"{stream}.{channel}" for stream, channels in attacked.items() for channel in channels]
        targets = [target for target in targets if diagram.parts_of_sensors(source, [target])]
        by_detector = {}
        for name, installed in self._equipment.detectors.items():
            if source in installed.sources and not installed.detector.is_monitor:
                seen, suspects = scores[name].seen, (scores[name].suspect or "").split(BETWEEN_SUSPECTS)
                by_detector[name] = {"detected": [[seen or "no verdict"], diagram.parts_of_labels([seen])]}
                if installed.detector.card.detects == "attacks":
                    by_detector[name]["true"] = [[scores[name].truth or "unknown"], []]
                if installed.guard:
                    by_detector[name]["suspect"] = [
                        list(filter(None, suspects)),
                        diagram.parts_of_sensors(source, suspects, self._equipment.zones),
                    ]
        true_parts = diagram.parts_of_labels([truth]) or diagram.parts_of_labels(commanded)
        marks = {
            "true": [[truth or "unknown"], true_parts],
            "attacked": [targets, diagram.parts_of_sensors(source, targets)],
        }
        return {"marks": marks, "detectors": by_detector}


def result_of(summary: Summary) -> Json:
    """What the page shows once the run is over."""
    failures = [
        f"{one.text} ({words.measured(one)})" if one.kind == "expectation" else one.text
        for one in summary.findings()
        if one.failed
    ]
    verdict = "Passed" if summary.passed and summary.expectations else "Finished"
    verdict = "Failed" if summary.passed is False else verdict
    return {
        "verdict": verdict,
        "failures": failures,
        "detectors": {name: _card(scores, name, []) for name, scores in summary.detectors.items()},
        "folder": summary.run,
        "report": summary.report,
    }


def _card(scores: RollingScores | Scores, name: str, streams: list[StreamNow]) -> Json:
    """Make a detector's card. With many streams the worst gives its figure and verdict, since a mean would hide it."""
    card = scores.model_dump() | {"lead": words.lead_of(scores)._asdict()}
    own = [one for one in streams if one.detector == name]
    if len(own) > 1:
        worst = own[0]
        card |= {
            "stream": worst.stream,
            "seen": worst.seen or None,
            "clean": worst.clean or None,
            "truth": worst.truth or None,
        }
        card["streams_affected"] = f"{sum(one.trouble > 0 for one in own)} of {len(own)}"
        if worst.trouble > 0 and scores.detects == "events":
            card["lead"] = words.Lead("SOP", worst.sop, words.tone_of(1 - worst.trouble))._asdict()
    return card


def _figures(scores: RollingScores) -> list[float | None]:
    return [words.lead_of(scores).value, scores.misclassification, scores.misclassification_clean]


def _controls(equipment: Equipment) -> list[Json]:
    """For each plant that has any: its buttons, and the sources that they can act on."""
    by_name: dict[str, Json] = {}
    for source, plant in equipment.plants.items():
        if controls := plant.offered_controls:
            buttons = [control._asdict() for control in controls]
            sources = by_name.setdefault(plant.name, {"buttons": buttons, "sources": []})["sources"]
            sources += [source] if not (plant.is_shared and sources) else []
    return list(by_name.values())


def _detector(name: str, installed: InstalledDetector) -> Json:
    card = installed.detector.card
    return {
        "name": name,
        "model": card.name,
        "source": installed.source,
        "certify": installed.written().get("certify", {}),
    }
