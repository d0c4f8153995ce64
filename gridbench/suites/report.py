"""A suite's report: every drill's verdict, its expectations, and its detectors' figures over the seeds."""

from collections.abc import Iterator
from typing import Any

from gridbench.core.words import listed, listed_briefly
from gridbench.reports.findings import Cell, Findings, Tone
from gridbench.reports.words import WHAT_CAUGHT_IS, WHAT_SOP_IS, counted, number, percent
from gridbench.store.layout import REPORT
from gridbench.suites.suite import NOT_PLAYED, DrillOverSeeds, Estimate, PlayedSeed, SuiteResult, is_share

FIGURES = {
    "sop": "SOP",
    "misclassification": "Wrong, attacked",
    "misclassification_clean": "Wrong, clean",
    "misclassification_always_normal": "Wrong, always normal",
    "missed_events": "Missed events",
    "false_alarms": "False alarms",
    "delay_s.median": "Median delay (s)",
}
# A detector of attacks should change its verdict under attack, so the blindest one would have the best SOP.
FIGURES_OF_ATTACKS = {
    "caught": "Caught",
    "normal_time_in_alarm": "Normal time in alarm",
    "availability": "Verdicts given",
    "missed_events": "Missed attacks",
    "false_alarms": "False alarms",
    "delay_s.median": "Median delay (s)",
}
TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: "dim"}
RESULTS = {True: "pass", False: "FAIL", None: "no verdict"}
INTERVALS = "Each figure is the mean over the seeds, with a 95% interval for that mean."


def report(result: SuiteResult) -> Findings:
    seeds = len(result.drills[0].runs)
    findings = Findings("Suite", f"{counted(len(result.drills), 'drill')}, each on {counted(seeds, 'seed')}.")
    findings.passed = result.passed
    findings.headlines = [("The verdict", list(_sentences(result)))]
    findings.data = result.as_json()
    note = INTERVALS if seeds > 1 else ""
    rows = [
        [drill.name, _verdict(drill), f"{sum(run.passed is True for run in drill.runs)} of {seeds}"]
        for drill in result.drills
    ]
    findings.table("Drills", ["Drill", "Verdict", "Seeds that passed"], rows, text_columns=2)
    expectations = [
        [
            drill.name,
            one.text,
            _shown(one, False),
            Cell(f"{one.held} of {seeds}", one.held, "good" if one.held == seeds else "bad"),
        ]
        for drill in result.drills
        for one in drill.expectations
    ]
    if expectations:
        findings.table("Expectations", ["Drill", "Expectation", "Measured", "Held"], expectations, note, 2)
    for title, figures, meaning, of_attacks in (
        ("Detectors", FIGURES, WHAT_SOP_IS, False),
        ("Detectors of attacks", FIGURES_OF_ATTACKS, WHAT_CAUGHT_IS, True),
    ):
        if rows := list(_detector_rows(result, figures, of_attacks)):
            headings = ["Drill", "Detector", *figures.values()]
            findings.table(title, headings, rows, f"{meaning} {note}".strip(), 2, is_detail=seeds == 1)
    runs = [
        [
            drill.name,
            Cell(f"seed {run.seed}", run.seed, TONES[run.passed], _link(run)),
            RESULTS[run.passed],
            " ".join(run.problems),
        ]
        for drill in result.drills
        for run in drill.runs
    ]
    findings.table("Runs", ["Drill", "Seed", "Result", "Problems"], runs, text_columns=4, is_detail=True)
    return findings


def _detector_rows(result: SuiteResult, figures: dict[str, str], of_attacks: bool) -> Iterator[list[Any]]:
    for drill in result.drills:
        for name, metrics in drill.detectors.items():
            if (name in drill.detectors_of_attacks) == of_attacks:
                shown = (_shown(metrics[metric], metric != "sop" and is_share(metric)) for metric in figures)
                yield [drill.name, name, *shown]


def _sentences(result: SuiteResult) -> Iterator[str]:
    failed = [drill for drill in result.drills if drill.passed is False]
    if not failed:
        yield "Every drill passed." if result.passed else "Nothing failed, but some drill has no verdict."
    else:
        yield f"{len(failed)} of {counted(len(result.drills), 'drill')} failed: {listed([one.name for one in failed])}."
    for drill in failed:
        for expectation in (one for one in drill.expectations if one.held < len(one.values)):
            failed_on = len(expectation.values) - expectation.held
            seeds = f" on {failed_on} of {counted(len(expectation.values), 'seed')}" if len(drill.runs) > 1 else ""
            yield f"In {drill.name}, \u201c{expectation.text}\u201d failed{seeds}."
        failing = [str(run.seed) for run in drill.runs if run.passed is False and NOT_PLAYED not in run.problems]
        if 0 < len(failing) < len(drill.runs):
            yield f"{drill.name} failed with the seed{'s' * (len(failing) > 1)} {listed_briefly(failing, 10)}."
        yield from (f"{drill.name}: {text}" for text in dict.fromkeys(t for run in drill.runs for t in run.problems))


def _verdict(drill: DrillOverSeeds) -> Cell:
    """Make a drill's cell, which links to the first run that failed, if any did."""
    run = next((run for run in drill.runs if run.passed is False), drill.runs[0])
    return Cell(
        RESULTS[drill.passed],
        None,
        TONES[drill.passed],
        _link(run),
    )


def _link(run: PlayedSeed) -> str:
    return "" if NOT_PLAYED in run.problems else f"{run.run}/{REPORT}"


def _shown(figure: Estimate, as_share: bool) -> str:
    show = percent if as_share else number
    mean = show(figure.mean)
    return mean if figure.low is None else f"{mean} ({show(figure.low)} to {show(figure.high)})"
