"""The tables of a run's report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from gridbench.core.labels import ABSENT
from gridbench.core.ledger import StreamCounts
from gridbench.core.notes import WRITE_OUTCOMES, Note
from gridbench.reports import moments
from gridbench.reports.digest import DetectorDigest, Digest
from gridbench.reports.moments import Moment
from gridbench.reports.words import ALARM_OUTCOMES, alarm_in_words, counts, event_in_words, number, percent
from gridbench.scoring.summary import Scores, StepScores

MOST_CLASSES, MOST_MIXED_UP = 8, 15
MOST_LEDGER_ROWS = 12


def _found(metric: str) -> Callable[[Scores], str]:
    return lambda scores: f"{scores.metric(metric)} of {scores.events}" if scores.events else "-"


FIGURES: dict[str, Callable[[Scores], str]] = {
    "Wrong, attacked": lambda scores: percent(scores.misclassification),
    "Wrong, clean": lambda scores: percent(scores.misclassification_clean),
    "Wrong, if always normal": lambda scores: percent(scores.misclassification_always_normal),
    "Verdicts given": lambda scores: percent(scores.availability),
    "Events detected": _found("detected"),
    "Events classified correctly": _found("identified"),
    "Events missed": lambda scores: number(scores.missed_events),
    "Median delay": lambda scores: number(scores.delay_s.median, " s"),
    "Longest delay": lambda scores: number(scores.delay_s.max, " s"),
    "Alarms": lambda scores: number(scores.alarms),
    "False alarms": lambda scores: number(scores.false_alarms),
    "False alarms an hour": lambda scores: number(scores.false_alarms_per_hour),
    "Normal time in alarm": lambda scores: percent(scores.normal_time_in_alarm),
}


def involved(part: StepScores, bench: Mapping[str, Any]) -> dict[str, Scores]:
    """The detectors that an attack touched, or those that watch an event's source; failing the latter, all."""
    if part.attack and not part.text.startswith("actuator "):
        return {name: scores for name, scores in part.detectors.items() if scores.touched}
    watching = {name for name, entry in bench["detectors"].items() if entry["source"] == part.source}
    return {name: scores for name, scores in part.detectors.items() if name in (watching or part.detectors)}


class EpisodeRow(NamedTuple):
    moment: Moment
    what: str
    outcome: str
    tone: str
    delay_s: float | None = None


def episodes(digest: Digest, detector: str) -> list[EpisodeRow]:
    """What went wrong comes first."""
    notes = (note for note in digest.notes("event", "alarm") if note.detector == detector and note.outcome != "true")
    found = [_episode(digest, note) for note in notes]
    for moment, wrong in moments.wrong_alarms(digest, detector):
        lasted = f"the wrong class, for {wrong.end_s - wrong.start_s:,.1f} s"
        found.append(EpisodeRow(moment, alarm_in_words(wrong.label), lasted, "bad"))
    return sorted(found, key=lambda one: (("bad", "warn", "", "good").index(one.tone), one.moment.start_s))


def _episode(digest: Digest, note: Note) -> EpisodeRow:
    moment = moments.of_note(digest, note)
    if note.kind == "alarm":
        outcome = ALARM_OUTCOMES.get(note.outcome, note.outcome)
        return EpisodeRow(moment, alarm_in_words(note.text), outcome, "bad" if note.outcome == "false" else "")
    event = event_in_words(note.text)
    if note.outcome == "detected" and note.identified is False:
        return EpisodeRow(moment, event, "detected, but misclassified", "warn", note.delay_s)
    return EpisodeRow(
        moment, event, note.outcome, {"detected": "good", "missed": "bad"}.get(note.outcome, ""), note.delay_s
    )


class WriteRow(NamedTuple):
    first: Note
    last: Note
    times: int
    outcome: str


def writes(digest: Digest) -> list[WriteRow]:
    """A row for each write through a proxy, together with its repeats by the same client."""
    repeats: dict[tuple[str, str, str], list[Note]] = {}
    for note in digest.notes("write"):
        repeats.setdefault((note.subject, note.text, note.outcome), []).append(note)
    return [WriteRow(notes[0], notes[-1], len(notes), WRITE_OUTCOMES[notes[0].outcome]) for notes in repeats.values()]


def write_total(digest: Digest) -> int:
    return sum(digest.note_counts["write", outcome] for outcome in WRITE_OUTCOMES)


def write_counts(digest: Digest) -> str:
    counted = ((digest.note_counts["write", outcome], words) for outcome, words in WRITE_OUTCOMES.items())
    return ", ".join(f"{count:,} {words}" for count, words in counted if count)


def confusions(detector: DetectorDigest, classes: list[str]) -> Iterator[dict[str, Any]]:
    """A matrix, or for many classes a list of the commonest mistakes."""
    titles = {"clean": "Clean twin", "seen": "Attacked twin"}
    sides = "rows are the truth, columns the verdict"
    if not detector.confusion["clean"]:
        titles = {"twins": "Both twins"}
        sides = "rows are the clean twin's verdict, columns the attacked twin's"
    for key, title in titles.items():
        cells = detector.confusion[key]
        if len(classes) > MOST_CLASSES:
            mistakes = [(*pair, count) for pair, count in cells.most_common() if pair[0] != pair[1]]
            yield {"title": title, "mistakes": mistakes[:MOST_MIXED_UP], "kinds": len(mistakes)}
            continue
        actual = {row for row, _ in cells}
        rows = [name for name in classes if name in actual] + sorted(actual - set(classes))
        columns = [*classes, ABSENT] if any(said == ABSENT for _, said in cells) else classes
        yield {
            "title": f"{title}: {sides}",
            "columns": columns,
            "rows": {row: [cells[row, said] for said in columns] for row in rows},
        }


def ledger(digest: Digest) -> list[list[str]]:
    """A row for each stream. With many, the troubled ones, and then the rest of each source together."""
    streams = digest.summary.streams_troubled_first()
    alone = (
        streams
        if len(streams) <= MOST_LEDGER_ROWS
        else [one for one in streams[:MOST_LEDGER_ROWS] if one[1].is_troubled]
    )
    sources = {stream: group.source for group in digest.groups for stream in group.streams}
    others: dict[str, dict[str, StreamCounts]] = {}
    for name, account in streams[len(alone) :]:
        others.setdefault(sources.get(name, name), {})[name] = account
    rows = [_ledger_row(name, [account]) for name, account in alone]
    for source, own in others.items():
        other = "other " if any(sources.get(name) == source for name, _ in alone) else ""
        rows.append(
            _ledger_row(
                f"{source}: {len(own):,} {other}streams" if len(own) > 1 else next(iter(own)), list(own.values())
            )
        )
    return rows


def _ledger_row(name: str, accounts: list[StreamCounts]) -> list[str]:
    received, stored, missed = (
        number(sum(getattr(one, key) for one in accounts)) for key in ("received", "stored", "missed")
    )
    rejected, flagged = (
        sum((Counter(getattr(one, key)) for one in accounts), Counter[str]()) for key in ("rejected", "flagged")
    )
    return [name, received, stored, counts(rejected), missed, counts(flagged)]
