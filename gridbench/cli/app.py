"""What all commands share: the app, how results are shown, and how a run is stopped."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from gridbench.cli.output.json_output import print_json
from gridbench.core.printable import printable

app = typer.Typer(
    help="Can this detector be trusted when its sensors lie? A hardware-in-the-loop testbed for power grids.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _SafeConsole(Console):
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=printable(segment.text))


def console(as_json: bool) -> Console:
    """Where words go. Users' text is never read as markup."""
    terminal = (sys.stderr if as_json else sys.stdout).isatty()
    return _SafeConsole(stderr=as_json, markup=False, highlight=False, emoji=False, width=None if terminal else 150)


def show(result: dict[str, Any], as_json: bool, in_words: Callable[[Console, dict[str, Any]], None]) -> None:
    in_words(console(as_json), result)
    if as_json:
        print_json(result)
