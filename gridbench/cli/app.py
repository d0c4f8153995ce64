"""What all commands share: the app, common options, and how results and errors are shown."""

import functools
import inspect
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console

from gridbench.cli.output.json_output import print_json

app = typer.Typer(
    help="Can this detector be trusted when its sensors lie? A hardware-in-the-loop testbed for power grids.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

S = TypeVar("S")


def seconds_parser(text: str) -> float:
    from gridbench.settings import parse_seconds

    try:
        if (seconds := parse_seconds(text)) <= 0:
            raise ValueError("a duration must be longer than 0 s")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return seconds


def seconds_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=seconds_parser, metavar="S", help=help)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to make. It must be new or empty.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**63 - 1, help="The seed of all that is random.")]
Quick = Annotated[bool, typer.Option("--quick", help="A small fraction of the work, to try things out.")]
Duration = Annotated[float | None, seconds_option(help="How long: seconds, or such as 90s, 5min or 2h.")]


def console(as_json: bool) -> Console:
    """Where words go. Users' text is never read as markup."""
    terminal = (sys.stderr if as_json else sys.stdout).isatty()
    return Console(stderr=as_json, markup=False, highlight=False, emoji=False, width=None if terminal else 150)


def show(result: dict[str, Any], as_json: bool, in_words: Callable[[Console, dict[str, Any]], None]) -> None:
    in_words(console(as_json), result)
    if as_json:
        print_json(result)


def options(model: type[S], **given: Any) -> S:
    """Settings from the options that were given, checked as they would be in a file."""
    from gridbench.settings import Document

    data = {name: value for name, value in given.items() if value is not None and value != []}
    return Document(data, "options").parse(model)  # type: ignore[type-var]


def option_group(
    parameter: str, title: str, gather: Callable[..., Any], **members: tuple[Any, ...]
) -> Callable[[Any], Any]:
    """A decorator that gives a command several options, which it receives gathered in one parameter.

    Each member is a type, a flag, its help, and perhaps further settings of typer's.
    """

    def decorate(command: Callable[..., None]) -> Any:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> None:
            gathered = gather(**{name: arguments.pop(name) for name in members})
            command(**arguments, **{parameter: gathered})

        parameters = [own for name, own in inspect.signature(command).parameters.items() if name != parameter]
        for name, (kind, flag, text, *more) in members.items():
            option = typer.Option(flag, help=text, rich_help_panel=title, **dict(*more))
            parameters.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
                )
            )
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_options

    return decorate


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM asks for a clean end. A second one does not wait."""
    stopping = threading.Event()

    def handle(_number: int, _frame: object) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        stopping.set()

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stopping
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
