"""Holds one stretch of a bench's time against another. It needs no labels."""

from collections.abc import Iterator

from gridbench.comparing import differences, runs
from gridbench.comparing.changes import Change, chance_of_rates
from gridbench.comparing.evidence import Rates, Sampling
from gridbench.comparing.report import findings_of
from gridbench.comparing.runs import ComparedRun
from gridbench.core.spans import TimeSpan, united
from gridbench.reports.findings import Findings
from gridbench.reports.words import number, percent
from gridbench.scoring.episodes import HOLD_OFF_NS
from gridbench.scoring.stretch_summary import summary_of
from gridbench.store.stretch import BenchStretch

HEADINGS = ("Detector", "Stretch", "Hours recorded", "Alarms", "Incidents an hour", "SOP", "Availability")
NOTE = "An incident is a detector's alarms that overlap, on any streams. SOP needs an attack, such as a shadow's."


class ComparedStretch(ComparedRun):
    stored: BenchStretch

    def __init__(self, stretch: BenchStretch) -> None:
        stretch.check_not_deleted()
        self.stored, self.summary = stretch, summary_of(stretch)
        self._alarms = list(stretch.notes(kinds=("alarm",)))

    def has_the_data_of(self, other: ComparedRun) -> bool:
        return False

    def incidents(self, detector: str) -> tuple[int, float]:
        """Count a detector's incidents, and the hours of its runs. Alarms outlast retention, so deleted hours count.

        One event raises an alarm on each sensor that feels it, and those are not separate pieces of evidence.
        """
        own = (note for note in self._alarms if note.detector == detector)
        incidents = united((TimeSpan(note.time_ns, (note.end_ns or note.time_ns) + 1) for note in own), HOLD_OFF_NS)
        watched_ns = sum(span.length_ns for run, span in self.stored.pieces if detector in run.manifest.models)
        return len(incidents), watched_ns / 3600e9


def compared_stretches(before: BenchStretch, after: BenchStretch) -> Findings:
    sides = {"A": ComparedStretch(before), "B": ComparedStretch(after)}
    changes = [*runs.changes("", [sides["A"]], [sides["B"]]), *_of_alarm_rates(*sides.values())]
    remarks = [f"{side} is {one.stored}." for side, one in sides.items()]
    remarks += [f"{side}: {text}" for side, one in sides.items() for text in one.summary.remarks]
    if before.span.overlaps(after.span) and before.bench_name == after.bench_name:
        remarks.append("A and B share some of their time, which makes them look more alike than they are.")
    settings = (differences.of_runs([run.manifest for run in side.runs]) for side in (before, after))
    findings = findings_of(
        changes, differences.between(*settings), str(before), str(after), remarks, played="a stretch"
    )
    rows = list(_rows(sides))
    findings.table("Each stretch", HEADINGS, sorted(rows, key=lambda row: row[:2]), NOTE, text_columns=2)
    findings.data["stretches"] = {side: one.summary.as_json() for side, one in sides.items()}
    return findings


def _of_alarm_rates(before: ComparedStretch, after: ComparedStretch) -> Iterator[Change]:
    """A detector that gave no verdict has not shown that it is quiet."""
    for name, scores in after.summary.detectors.items():
        earlier = before.summary.detectors.get(name)
        if earlier is None or earlier.alarms is None or scores.alarms is None:
            continue
        old, new = before.incidents(name), after.incidents(name)
        old_rate, new_rate = old[0] / old[1], new[0] / new[1]
        chance = chance_of_rates(old, new) if old_rate != new_rate else None
        words = number(old_rate), number(new_rate)
        evidence = Sampling(Rates(old, new), None)
        yield Change(name, "incidents of alarm an hour", *words, new_rate > old_rate, chance, evidence=evidence)


def _rows(sides: dict[str, ComparedStretch]) -> Iterator[list[str]]:
    for side, one in sides.items():
        for name, scores in one.summary.detectors.items():
            count, hours = one.incidents(name)
            rate = None if scores.alarms is None else count / hours
            lead = f"caught {percent(scores.caught)}" if scores.detects == "attacks" else number(scores.sop)
            yield [name, side, *map(number, (hours, scores.alarms, rate)), lead, percent(scores.availability)]
