"""A run's summary in the terminal: what came of it, then the figures, then its verdict."""

from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding

from gridbench.cli.output import run_sentences, run_tables
from gridbench.cli.output.tables import MORE_WITH_ALL, table
from gridbench.core.words import counted
from gridbench.reports.trips import pass_tables
from gridbench.reports.words import WHAT_SOP_IS, counts, measured, of_the_guard, percent
from gridbench.scoring.summary import Summary

MOST_STREAMS, MOST_ATTACKS = 8, 6

Line = tuple[str, str]  # its text and its style


def print_summary(console: Console, summary: Summary, everything: bool = False) -> None:
    console.print()
    console.print(run_sentences.of_frames(summary))
    for sentence in (run_sentences.of_the_clean_twin(summary.detectors), *run_sentences.of_gaps(summary.detectors)):
        if sentence:
            console.print(sentence)
    console.print()
    _print_attacks(console, summary, everything)
    _print_detectors(console, summary, everything)
    for one in pass_tables(summary):
        console.print(table(one.headings, one.rows), one.note, "", sep="\n")
    _print_streams(console, summary, everything)
    for line, style in (*_of_the_bench(summary), *_of_storage(summary), *_verdict(summary)):
        console.print(line, style=style, soft_wrap=True)


def _print_attacks(console: Console, summary: Summary, everything: bool) -> None:
    attacks = [
        (f"{whose}, {step.title}", step)
        for whose, steps in (("Attack", summary.steps), ("Shadow attack", summary.shadow))
        for step in steps
        if step.attack and summary.detectors
    ]
    by_harm = sorted(range(len(attacks)), key=lambda place: run_sentences.lowest_sop(attacks[place][1]))
    shown = sorted(by_harm if everything else by_harm[:MOST_ATTACKS])
    for title, step in map(attacks.__getitem__, shown):
        console.print(title, style="bold")
        console.print(Padding(run_sentences.of_attack(step), (0, 0, 0, 2), expand=False))
    if left_out := len(attacks) - len(shown):
        console.print(f"Those attacks gave the lowest SOP, and there were {left_out:,} more. {MORE_WITH_ALL}")
    if attacks:
        console.print(WHAT_SOP_IS, style="dim", end="\n\n")


def _print_detectors(console: Console, summary: Summary, everything: bool) -> None:
    makers = [run_tables.windows_table, run_tables.events_table] if everything else [run_tables.brief_table]
    for make in makers if summary.detectors else ():
        console.print(make(summary.detectors), "")


def _print_streams(console: Console, summary: Summary, everything: bool) -> None:
    streams = [
        (name, one) for name, one in summary.streams_troubled_first() if everything or one.is_troubled or one.flagged
    ]
    shown = streams if everything else streams[:MOST_STREAMS]
    if shown:
        console.print(run_tables.streams_table(shown))
        left_out = len(streams) - len(shown)
        console.print(f"{counted(left_out, 'more stream')} had losses or flags. {MORE_WITH_ALL}\n" if left_out else "")


def _of_the_bench(summary: Summary) -> Iterator[Line]:
    for source, failures in summary.links.items():
        yield f"Link failures of {source}: {counts(failures)}", "yellow"
    problems = summary.findings("problem")
    for name, scores in summary.detectors.items():
        if scores.failures and not any(problem.text.startswith(f"{name} failed") for problem in problems):
            yield f"{name} failed on {counted(scores.failures, 'window')}", "red"
        if scores.skipped and not any(problem.text.startswith(f"{name} had no time") for problem in problems):
            yield f"{name} had no time for {counted(scores.skipped, 'window')}", "red"
        proved = {"lost sensors": scores.certified_losses, "small changes": scores.certified_change}
        shares = [f"{percent(share)} against {kind}" for kind, share in proved.items() if share is not None]
        if shares:
            yield f"Certified verdicts of {name}: {', '.join(shares)}", ""
        if scores.certified_liars is not None:
            yield f"The guard of {name}: {of_the_guard(scores)}", ""
    for name, result in summary.actions.items():
        yield f"{name}: {result.in_words()}", ""
    for source, overruns in summary.overruns.items():
        if overruns:
            yield f"The emulator of {source} was late with {counted(overruns, 'sample')}", "yellow"


def _of_storage(summary: Summary) -> Iterator[Line]:
    discarded, influx = summary.discarded, summary.influxdb
    if discarded and discarded.rows:
        never = f", of which InfluxDB never received {discarded.unsent_rows:,}" if discarded.unsent_rows else ""
        yield f"Retention deleted {counted(discarded.rows, 'row')}{never}", "red" if never else ""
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
        yield "This run is still going, or was cut off. The figures cover what it has stored so far.", "yellow"
    if summary.passed is False:
        yield "Failed.", "bold red"
    elif summary.passed and summary.expectations:
        yield "Passed.", "bold green"
    yield f"{summary.duration_s:g} s stored in {summary.run}", ""
    if summary.report:
        yield f"Report: {summary.report}", ""
