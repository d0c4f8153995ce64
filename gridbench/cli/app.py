"""What all commands share: the app, how results are shown, and how a run is stopped."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from typer.core import TyperGroup

from gridbench.cli.output.json_output import print_json
from gridbench.core.printable import printable

QUESTIONS = {
    "How do I begin?": ("demo", "init", "doctor"),
    "Can my detector be trusted?": ("audit", "drill", "replay", "evaluate", "campaign", "compare"),
    "How do I get a better one?": ("train", "harden", "tune"),
    "How do I watch live sensors?": ("run", "mark", "reload", "grafana"),
    "What happened?": ("alarms", "runs", "report", "export", "pin", "sync"),
    "What is in this file?": ("inspect",),
    "How do I feed other tools, or repeat a paper?": ("emulate", "study"),
}


class _ByQuestion(TyperGroup):
    """The help lists each command under the question that it answers."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [name for names in QUESTIONS.values() for name in names]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for question, names in QUESTIONS.items():
            for name in names:
                self.commands[name].rich_help_panel = question  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)


app = typer.Typer(
    cls=_ByQuestion,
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
