"""A run's summary in words and tables."""

from collections.abc import Iterator, Mapping

from rich.console import Console
from rich.table import Table

from gridbench.cli.output.tables import lead, table
from gridbench.reports.trips import pass_tables
from gridbench.reports.words import counts, measured, number, of_the_guard, percent
from gridbench.scoring.summary import Scores, Summary

MOST_STREAMS, MOST_ATTACKS = 12, 40

Line = tuple[str, str]  # its text and its style


def print_summary(console: Console, summary: Summary) -> None:
    console.print()
    console.print(_streams_table(summary), "")
    if summary.detectors:
        console.print(_windows_table(summary.detectors), "")
        console.print(_events_table(summary.detectors), "")
    for one in pass_tables(summary):
        console.print(table(one.headings, one.rows), one.note, "", sep="\n")
    attacks = [
        (
            f"{whose}{step.title}",
            ", ".join(filter(None, [name, step.overlap_in_words(name)])),
            lead(scores),
            percent(scores.misclassification),
            percent(scores.misclassification_clean),
        )
        for whose, steps in (("", summary.steps), ("shadow, ", summary.shadow))
        for step in steps
        for name, scores in step.detectors.items()
        if scores.touched and step.attack
    ]
    if attacks:
        headings = ["Attack", "Detector", "SOP", "Wrong attacked", "Wrong clean"]
        titles = ["", *(row[0] for row in attacks)]
        rows = [
            ("" if title == above else title, *rest) for (title, *rest), above in zip(attacks, titles, strict=False)
        ]
        console.print(table(headings, rows[:MOST_ATTACKS], 2), "")
    for line, style in (*_of_the_bench(summary), *_of_storage(summary), *_verdict(summary)):
        console.print(line, style=style, soft_wrap=True)


def _streams_table(summary: Summary) -> Table:
    streams = summary.streams_troubled_first()
    rows: list[list[object]] = [
        [name, one.received, one.stored, one.missed, counts(one.rejected), counts(one.flagged)]
        for name, one in streams[:MOST_STREAMS]
    ]
    rest = [(one.received, one.stored, one.missed, sum(one.rejected.values())) for _, one in streams[MOST_STREAMS:]]
    if rest:
        rows.append([f"{len(rest)} more", *map(sum, zip(*rest, strict=True)), ""])
    return table(["Stream", "Received", "Stored", "Missed", "Rejected", "Flagged"], rows)


def _windows_table(detectors: Mapping[str, Scores]) -> Table:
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


def _events_table(detectors: Mapping[str, Scores]) -> Table:
    headings = ["Events\ndetected", "Events\nidentified", "Median\ndelay", "Alarms", "False\nalarms"]
    rows = [
        (
            name,
            "-" if scores.events is None else f"{scores.detected} of {scores.events}",
            "-" if scores.events is None else f"{scores.identified} of {scores.events}",
            number(scores.delay_s.median, " s"),
            number(scores.alarms),
            number(scores.false_alarms),
            percent(scores.normal_time_in_alarm),
        )
        for name, scores in detectors.items()
    ]
    return table(["Detector", *headings, "Normal time\nin alarm"], rows)


def _of_the_bench(summary: Summary) -> Iterator[Line]:
    for source, failures in summary.links.items():
        yield f"Link failures of {source}: {counts(failures)}", "yellow"
    problems = summary.findings("problem")
    for name, scores in summary.detectors.items():
        if scores.failures and not any(problem.text.startswith(f"{name} failed") for problem in problems):
            yield f"{name} failed on {scores.failures} windows", "red"
        if scores.skipped and not any(problem.text.startswith(f"{name} had no time") for problem in problems):
            yield f"{name} had no time for {scores.skipped:,} windows", "red"
        proved = {"losses": scores.certified_losses, "change": scores.certified_change}
        shares = [f"{percent(share)} against {kind}" for kind, share in proved.items() if share is not None]
        if shares:
            yield f"Certified verdicts of {name}: {', '.join(shares)}", ""
        if scores.certified_liars is not None:
            yield f"The guard of {name}: {of_the_guard(scores)}", ""
    for name, result in summary.actions.items():
        yield f"{name}: {result.in_words()}", ""
    for source, overruns in summary.overruns.items():
        if overruns:
            yield f"The emulator of {source} was late with {overruns} samples", "yellow"


def _of_storage(summary: Summary) -> Iterator[Line]:
    discarded, influx = summary.discarded, summary.influxdb
    if discarded and discarded.rows:
        never = f", of which InfluxDB never received {discarded.unsent_rows:,}" if discarded.unsent_rows else ""
        yield f"Retention deleted {discarded.rows:,} rows{never}", "red" if never else ""
    if influx:
        yield f"InfluxDB: {influx.sent:,} points sent, {influx.refused:,} refused", ""
        if influx.error:
            yield influx.error, "yellow"
        if influx.backlog:
            command = f"gridbench sync {summary.run} --url {influx.url} --database {influx.database}"
            yield f"{influx.backlog:,} rows wait in the journal. Send them with: {command}", "yellow"


def _verdict(summary: Summary) -> Iterator[Line]:
    for finding in summary.findings():
        text = f"{finding.text} ({measured(finding)})" if finding.kind == "expectation" else finding.text
        if finding.kind == "remark":
            yield text, "yellow"
        else:
            yield (f"FAIL  {text}", "red") if finding.failed else (f"pass  {text}", "green")
    if summary.unfinished:
        yield "This run is still going, or was cut off. The figures are those of its last commit.", "yellow"
    if summary.passed is False:
        yield "Failed.", "bold red"
    elif summary.passed and summary.expectations:
        yield "Passed.", "bold green"
    yield f"{summary.duration_s:g} s stored in {summary.run}", ""
    if summary.report:
        yield f"Report: {summary.report}", ""
