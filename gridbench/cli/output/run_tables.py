"""A run's figures as tables in the terminal."""

from collections.abc import Mapping, Sequence

from rich.table import Table

from gridbench.cli.output.tables import lead, table
from gridbench.core.ledger import StreamCounts
from gridbench.reports.words import counts, number, percent
from gridbench.scoring.summary import Scores


def streams_table(streams: Sequence[tuple[str, StreamCounts]]) -> Table:
    rows = [
        (name, one.received, one.stored, one.missed, counts(one.rejected), counts(one.flagged)) for name, one in streams
    ]
    return table(["Stream", "Received", "Stored", "Missed", "Rejected", "Flagged"], rows)


def brief_table(detectors: Mapping[str, Scores]) -> Table:
    rows = [
        (
            name,
            lead(scores),
            percent(scores.misclassification),
            percent(scores.misclassification_always_normal),
            _of_events(scores.detected, scores),
            number(scores.alarms),
            number(scores.false_alarms),
        )
        for name, scores in detectors.items()
    ]
    headings = ["Whole run", "SOP", "Wrong", "If always\nnormal", "Events\ndetected", "Alarms", "False\nalarms"]
    return table(headings, rows)


def windows_table(detectors: Mapping[str, Scores]) -> Table:
    rows = [
        (
            name,
            lead(scores),
            percent(scores.misclassification),
            percent(scores.misclassification_clean),
            percent(scores.misclassification_always_normal),
            percent(scores.availability),
        )
        for name, scores in detectors.items()
    ]
    return table(["Detector", "SOP", "Wrong\nattacked", "Wrong\nclean", "Always\nnormal", "Available"], rows)


def events_table(detectors: Mapping[str, Scores]) -> Table:
    headings = ["Events\ndetected", "Events\nidentified", "Median\ndelay", "Alarms", "False\nalarms"]
    rows = [
        (
            name,
            _of_events(scores.detected, scores),
            _of_events(scores.identified, scores),
            number(scores.delay_s.median, " s"),
            number(scores.alarms),
            number(scores.false_alarms),
            percent(scores.normal_time_in_alarm),
        )
        for name, scores in detectors.items()
    ]
    return table(["Detector", *headings, "Normal time\nin alarm"], rows)


def _of_events(count: int | None, scores: Scores) -> str:
    return "-" if scores.events is None else f"{count} of {scores.events}"
