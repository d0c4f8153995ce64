"""Options that are checked as settings, and groups of options that a command receives as one."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

S = TypeVar("S")


def options(model: type[S], **given: Any) -> S:
    """Settings from the options that were given, checked as they would be in a file."""
    from gridbench.core.settings import Document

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
