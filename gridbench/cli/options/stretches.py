"""The options that name a stretch of a bench's time."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gridbench.core.errors import BadInput

if TYPE_CHECKING:
    from gridbench.core.spans import TimeSpan
    from gridbench.store.stretch import BenchStretch

PANEL = "A stretch of a bench's time"
FROM_HELP = "Its start, such as 2027-01-05T14:30, 14:30, yesterday or 2h. With no zone, a time is local."

From = Annotated[str | None, typer.Option("--from", "--since", metavar="TIME", help=FROM_HELP, rich_help_panel=PANEL)]
To = Annotated[
    str | None, typer.Option("--to", metavar="TIME", help="Its end. A day begins at midnight.", rich_help_panel=PANEL)
]
Against = Annotated[
    str | None,
    typer.Option(
        "--against",
        "--against-from",
        metavar="TIME",
        help="--from and --to give B. This is when A begins, or how long before B, as in 7d.",
        rich_help_panel=PANEL,
    ),
]
AgainstTo = Annotated[
    str | None,
    typer.Option(
        "--against-to", metavar="TIME", help="When A ends; it is as long as B by default.", rich_help_panel=PANEL
    ),
]
BenchName = Annotated[
    str | None, typer.Option("--bench", metavar="NAME", help="The bench, if several ran.", rich_help_panel=PANEL)
]
RunsFolder = Annotated[
    Path | None, typer.Argument(help="A run, or a folder of runs. By default this folder and its `runs`.")
]


def time_of(option: str, text: str, now_ns: int) -> int:
    from gridbench.core.local_times import parse_time

    try:
        return parse_time(text, now_ns)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from None


@dataclass
class StretchChoice:
    start: str | None
    end: str | None
    bench: str | None = None

    @property
    def has_times(self) -> bool:
        return self.start is not None or self.end is not None

    def takes_the_place_of(self, run: Path | None) -> bool:
        """Tell whether a command is to read a stretch, and not the one whole run or file that it was given."""
        if self.has_times or self.bench is not None:
            return True
        if run is None:
            raise BadInput(
                "name a run, or a stretch of time with --from and --to; `gridbench runs` lists what there is"
            )
        return False

    def span(self) -> "TimeSpan":
        from gridbench.core.local_times import local_time
        from gridbench.core.spans import ALWAYS, TimeSpan

        now_ns = time.time_ns()
        start_ns = ALWAYS.start_ns if self.start is None else time_of("--from", self.start, now_ns)
        end_ns = ALWAYS.end_ns if self.end is None else time_of("--to", self.end, now_ns)
        if start_ns >= end_ns:
            raise BadInput(f"--to is {local_time(end_ns)}, which is not after --from, {local_time(start_ns)}")
        return TimeSpan(start_ns, end_ns)

    def find(self, folder: Path | None, past_damage: bool = False) -> "BenchStretch":
        return _stretch_in(folder, self.span(), self.bench, past_damage)

    def find_both(
        self, folder_a: Path | None, folder_b: Path | None, against: str | None, against_end: str | None
    ) -> "tuple[BenchStretch, BenchStretch]":
        """Find the stretches A and B of a comparison. This choice is B."""
        from gridbench.core.local_times import ago_ns, span_in_words
        from gridbench.core.spans import TimeSpan

        if against is None and folder_b and against_end is None:
            return self.find(folder_a), self.find(folder_b)
        if against is None or self.start is None:
            raise BadInput("name both stretches, as in --from today --against 7d, or --from today --against 2027-01-05")
        now_ns, span_b = time.time_ns(), self.span()
        start_ns = time_of("--against", against, now_ns)
        if against_end is not None:
            span_a = TimeSpan(start_ns, time_of("--against-to", against_end, now_ns))
        else:
            if "ago" not in against.lower() and (earlier_ns := ago_ns(against)) is not None:
                start_ns = span_b.start_ns - earlier_ns
            end_of_b_ns = now_ns if self.end is None else span_b.end_ns
            span_a = TimeSpan(start_ns, start_ns + end_of_b_ns - span_b.start_ns)
        after = _stretch_in(folder_b or folder_a, span_b, self.bench)
        if span_a.is_empty:
            raise BadInput(f"A would be {span_in_words(span_a)}, which is no time")
        return _stretch_in(folder_a, span_a, self.bench if folder_b else after.bench_name), after


def _stretch_in(folder: Path | None, span: "TimeSpan", bench: str | None, past_damage: bool = False) -> "BenchStretch":
    from gridbench.store.stretch import BenchStretch

    if folder is not None and folder.is_file():
        raise BadInput(f"{folder}: --from, --to and --bench choose among runs, and this is a file")
    return BenchStretch.find(folder or Path(), span, bench, past_damage)
