"""The options that say how to read a recording or a table."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gridbench.cli.app import options

_OPTIONS: dict[str, tuple[Any, str, str]] = {
    "rate_hz": (float, "--rate", "Samples a second, for a file with no time column."),
    "columns": (list[str], "--columns", "A column that holds readings, or a pattern. May be repeated."),
    "unit": (str, "--unit", "The unit of those columns: Hz, mHz, rad or deg."),
    "nominal_hz": (float, "--nominal", "The grid's frequency, for deviations or angles."),
    "time_column": (str, "--time-column", "The column that holds the time."),
    "time_unit": (str, "--time-unit", "The unit of a numeric time: s, ms, us, ns, min or h."),
    "date_order": (str, "--date-order", "dmy, mdy or ymd."),
    "decimal": (str, "--decimal", "The decimal mark: . or ,"),
    "sheet": (str, "--sheet", "The sheet of a workbook."),
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options. It receives them as one ReadOptions, in its parameter `reading`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        from gridbench.ingest.files.options import ReadOptions

        given = {name: arguments.pop(name) for name in _OPTIONS}
        command(**arguments, reading=options(ReadOptions, **given))

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(flag, help=text, rich_help_panel="Reading a file")],
        )
        for name, (kind, flag, text) in _OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return with_options
