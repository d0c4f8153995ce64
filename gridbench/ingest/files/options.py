"""What a user can say about a file where the file itself does not."""

from typing import Literal

from pydantic import Field

from gridbench.settings import Patterns, Rate, Settings


class ReadOptions(Settings):
    rate_hz: Rate | None = None
    """Samples a second, for a file with no time column."""
    time_column: str | None = None
    time_unit: Literal["s", "ms", "us", "ns", "min", "h"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    columns: Patterns = ()
    """The columns that hold readings, as names or patterns."""
    unit: Literal["Hz", "mHz", "rad/s", "rad", "deg", "none"] | None = None
    """Says that those columns give the grid's frequency, and in what unit. With `none`, no column does."""
    angle_unit: Literal["rad", "deg"] | None = None
    """Of the angle that goes with a frequency."""
    sensor_column: str | None = None
    """In a long table, the column that names each row's sensor; or `none`."""
    nominal_hz: float | None = Field(None, gt=0)
    """The grid's frequency, for files that hold deviations or angles."""


def flag_of(option: str) -> str:
    return "--" + option.removesuffix("_hz").replace("_", "-")


def ask(option: str, example: str) -> str:
    """The words that ask for an option, which has one name in a bench file and one on the command line."""
    return f"give {flag_of(option)} {example} (in a bench file, `{option}: {example}`)"
