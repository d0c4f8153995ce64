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
from gridbench.cli.output.news import News
from gridbench.cli.output.tables import lead, table
from gridbench.core.words import counted
from gridbench.reports.words import counts, percent

REFRESH_S = 0.25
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
        Text(f"InfluxDB: {influx.error or 'up'}; {counted(influx.backlog, 'row')} waiting\n" if influx else ""),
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


class LiveView(Observer):
    """Draws in its own thread, so that a stalled terminal never holds up the pipeline."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def announce(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        if run.plan.follows is None:  # what is frozen is never freed, and so a reload must not freeze the run before
            gc.freeze()  # a full collection would walk all that has been loaded, and hold every verdict up meanwhile
        else:
            self._console.print(f"Reloaded: {'; '.join(run.plan.changes)}", soft_wrap=True)
        self._console.print(f"Recording to {run.journal.folder}", soft_wrap=True)
        done = threading.Event()
        thread = threading.Thread(target=self._draw, args=(run, done), name="view", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(timeout=0.5)

    def _draw(self, run: Run, done: threading.Event) -> None:
        if self._console.is_terminal:
            with Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
                while not done.wait(REFRESH_S):
                    live.update(_screen(run.status), refresh=True)
        else:
            news, is_done = News(shows_progress=run.plan.duration_s is not None), False
            while not is_done:
                is_done = done.wait(REFRESH_S)
                for line in news.lines(run.status):
                    self._console.print(line, soft_wrap=True)
