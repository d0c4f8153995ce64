"""A live run in the terminal: a table that redraws, or plain lines where there is no terminal."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from gridbench.bench.running.health import Status
from gridbench.bench.running.run import Observer, Run
from gridbench.cli.output.tables import lead, table
from gridbench.reports.words import counts, number, percent
from gridbench.scoring.summary import RollingScores

REFRESH_S, LINE_EVERY_S = 0.25, 2.0
SHOWN_NOTES = 6


def _log(status: Status) -> list[str]:
    return [f"{entry.at_s:6.1f} s  {entry.text}" for entry in status.log]


def _screen(status: Status) -> Group:
    of = f" of {status.duration_s:g}" if status.duration_s else ""
    detectors = [
        (
            name,
            s.truth or "-",
            s.clean or "-",
            Text(s.seen or "-", "" if s.seen == (s.truth or s.clean) else "bold red"),
            lead(s),
            percent(s.misclassification),
            percent(s.misclassification_clean),
            percent(s.availability),
        )
        for name, s in status.detectors.items()
    ]
    sources = [
        (
            name,
            Text(s.error or ("silent" if s.silent else "up"), "red" if s.error or s.silent else "green"),
            s.streams,
            f"{s.rate_hz:.0f}",
            s.missed,
            counts(s.rejected),
        )
        for name, s in status.sources.items()
    ]
    influx = status.influxdb
    said = "Acted on" if status.guest else "Attacked"
    return Group(
        Text(f"{status.elapsed_s:.0f}{of} s. Ctrl-C ends the run.\n", "bold"),
        table(["Detector", "Truth", "Clean twin", said, "SOP", "Wrong", "Clean", "Available"], detectors, 4),
        Text(),
        table(["Source", "Link", "Streams", "Frames/s", "Missed", "Rejected"], sources, 2),
        Text(f"InfluxDB: {influx.error or 'up'}; {influx.backlog:,} rows waiting\n" if influx else ""),
        *(Text(trouble, "bold red") for trouble in status.troubles),
        *(Text(f"ALARM  {alarm}", "bold white on red") for alarm in status.alarms),
        Text(_of_the_guest(status), "dim"),
        Text(f"Attack: {'; '.join(status.attacks.values()) or 'none'}\n", "bold red" if status.attacks else ""),
        *(Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in _log(status)[-SHOWN_NOTES:]),
    )


def _of_the_guest(status: Status) -> str:
    guest = status.guest
    if guest is None:
        return ""
    misled = [
        f"{name} would say {s.unarmed}" for name, s in status.detectors.items() if s.unarmed not in (None, s.seen)
    ]
    return f"{guest.title}: {'; '.join([*guest.attacks, *misled]) or 'between attacks'}"


def _in_a_line(name: str, scores: RollingScores) -> str:
    sop = "-" if scores.sop is None else f"{scores.sop:.2f}"
    first = f"SOP {sop}" if scores.detects == "events" else f"caught {percent(scores.caught)}"
    available = "" if scores.availability == 1 else f", available {percent(scores.availability)}"
    return f"{name}: {scores.seen or 'no verdict'}, {first}, wrong {percent(scores.misclassification)}{available}"


class _Lines:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._said: list[str] = []
        self._next_s = 0.0

    def update(self, status: Status) -> None:
        log = _log(status)
        lines = [line for line in log if line not in self._said]
        self._said = log
        parts = [
            _in_a_line(name, scores) for name, scores in status.detectors.items() if scores.availability is not None
        ]
        if not status.detectors and status.elapsed_s >= 1:
            parts = [f"{name}: {number(s.received)} frames" for name, s in status.sources.items()]
        if parts and status.elapsed_s >= self._next_s:
            self._next_s = status.elapsed_s + LINE_EVERY_S
            lines.append(f"{status.elapsed_s:6.1f} s  {' | '.join(parts)}")
        for line in lines:
            self._console.print(line, soft_wrap=True)


class LiveView(Observer):
    """Draws in its own thread, so that a stalled terminal never holds up the pipeline."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._done = threading.Event()

    def announce(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        gc.freeze()  # a full collection would walk all that has been loaded, and hold every verdict up meanwhile
        self._console.print(f"Recording to {run.journal.folder}", soft_wrap=True)
        thread = threading.Thread(target=self._draw, args=(run,), name="view", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join(timeout=0.5)

    def _draw(self, run: Run) -> None:
        if self._console.is_terminal:
            with Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
                while not self._done.wait(REFRESH_S):
                    live.update(_screen(run.status), refresh=True)
        else:
            lines = _Lines(self._console)
            while not self._done.wait(REFRESH_S):
                lines.update(run.status)
