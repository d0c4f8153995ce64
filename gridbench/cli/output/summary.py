"""Results in words and tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gridbench.reports.words import counts, events_found, number, percent, problems_in, remarks_in

MOST_STREAMS = 12


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        result.add_column(heading, justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(str(cell)) for cell in row))
    return result


def sop(value: float | None) -> Text:
    colour = "" if value is None else "green" if value >= 0.95 else "yellow" if value >= 0.8 else "bold red"
    return Text("-" if value is None else f"{value:.3f}", colour)


def streams_table(streams: Mapping[str, Any]) -> Table:
    troubled_first = sorted(streams.items(), key=lambda item: not (item[1]["rejected"] or item[1]["missed"]))
    rows = [
        (name, s["received"], s["stored"], s["missed"], counts(s["rejected"]), counts(s.get("flagged", {})))
        for name, s in troubled_first[:MOST_STREAMS]
    ]
    if rest := [account for _, account in troubled_first[MOST_STREAMS:]]:
        totals = (sum(account[key] for account in rest) for key in ("received", "stored", "missed"))
        rows.append((f"{len(rest)} more", *totals, sum(sum(a["rejected"].values()) for a in rest), ""))  # type: ignore[arg-type]
    return table(["Stream", "Received", "Stored", "Missed", "Rejected", "Flagged"], rows)


def windows_table(detectors: Mapping[str, Any]) -> Table:
    rows = [
        (
            name,
            sop(s["sop"]),
            *(percent(s[f"misclassification{which}"]) for which in ("", "_clean", "_always_normal")),
            percent(s["availability"]),
        )
        for name, s in detectors.items()
    ]
    return table(["Detector", "SOP", "Wrong\nattacked", "Wrong\nclean", "Always\nnormal", "Available"], rows)


def events_table(detectors: Mapping[str, Any]) -> Table:
    headings = ["Events\ndetected", "Events\nidentified", "Median\ndelay", "Alarms", "False\nalarms"]
    rows = [
        (
            name,
            events_found(s, "detected"),
            events_found(s, "identified"),
            number(s["delay_s"]["median"], " s"),
            number(s["alarms"]),
            number(s["false_alarms"]),
            percent(s.get("normal_time_in_alarm")),
        )
        for name, s in detectors.items()
    ]
    return table(["Detector", *headings, "Normal time\nin alarm"], rows)


def print_summary(console: Console, summary: dict[str, Any]) -> None:
    console.print()
    console.print(streams_table(summary["streams"]), "")
    if summary["detectors"]:
        console.print(windows_table(summary["detectors"]), "")
        console.print(events_table(summary["detectors"]), "")
    attacks = [
        (step["name"], name, sop(s["sop"]), percent(s["misclassification"]), percent(s["misclassification_clean"]))
        for step in summary.get("steps", [])
        for name, s in step["detectors"].items()
        if s["touched"] and step["attack"]
    ]
    if attacks:
        console.print(table(["Attack", "Detector", "SOP", "Wrong attacked", "Wrong clean"], attacks[:40], 2), "")
    for line, style in _remarks(summary):
        console.print(line, style=style, soft_wrap=True)


def _remarks(summary: dict[str, Any]) -> Iterable[tuple[str, str]]:
    for source, failures in summary["links"].items():
        yield f"Link failures of {source}: {counts(failures)}", "yellow"
    for name, scores in summary["detectors"].items():
        if scores["failures"] and not any(text.startswith(f"{name} failed") for text in problems_in(summary)):
            yield f"{name} failed on {scores['failures']} windows", "red"
        proved = {kind: scores.get(f"certified_{kind}") for kind in ("losses", "change")}
        if shares := [f"{percent(share)} against {kind}" for kind, share in proved.items() if share is not None]:
            yield f"Certified verdicts of {name}: {', '.join(shares)}", ""
    for source, overruns in summary.get("overruns", {}).items():
        if overruns:
            yield f"The emulator of {source} was late with {overruns} samples", "yellow"
    if (discarded := summary.get("discarded")) and discarded["rows"]:
        unsent = discarded["unsent_rows"]
        never = f", of which InfluxDB never received {unsent:,}" if unsent else ""
        yield f"Retention deleted {discarded['rows']:,} rows{never}", "red" if unsent else ""
    if influx := summary.get("influxdb"):
        yield f"InfluxDB: {influx['sent']:,} points sent, {influx['refused']:,} refused", ""
        if influx["error"]:
            yield influx["error"], "yellow"
        if influx["backlog"]:
            command = f"gridbench sync {summary['run']} --url {influx['url']} --database {influx['database']}"
            yield f"{influx['backlog']:,} rows wait in the journal. Send them with: {command}", "yellow"
    for result in summary.get("expectations", []):
        got = "it could not be computed" if result["value"] is None else f"got {number(result['value'])}"
        yield (
            f"{'pass' if result['passed'] else 'FAIL'}  {result['text']} ({got})",
            "green" if result["passed"] else "red",
        )
    for problem in problems_in(summary):
        yield f"FAIL  {problem}", "red"
    for remark in remarks_in(summary):
        yield remark, "yellow"
    if summary.get("unfinished"):
        yield "This run is still going, or was killed. The figures are those of its last commit.", "yellow"
    if summary["passed"] is False:
        yield "Failed.", "bold red"
    elif summary["passed"] and summary.get("expectations"):
        yield "Passed.", "bold green"
    yield f"{summary['duration_s']:g} s stored in {summary['run']}", ""
    if "report" in summary:
        yield f"Report: {summary['report']}", ""
