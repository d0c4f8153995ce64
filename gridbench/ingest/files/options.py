"""What a user can say about a file where the file itself does not."""

from typing import Literal

from pydantic import Field, field_validator

from gridbench.core.settings import Duration, File, Patterns, Rate, Settings


class ReadOptions(Settings):
    rate_hz: Rate | None = None
    """Samples a second, for a file with no time column."""
    time_column: str | None = None
    """The column that holds the time."""
    time_unit: Literal["s", "ms", "us", "ns", "min", "h", "excel", "matlab"] | None = None
    """With `excel` or `matlab`, the times are that program's day numbers."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year, where the dates do not show it."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the numbers do not show it."""
    encoding: str | None = None
    """The encoding of a text that is not UTF-8."""
    sheet: str | None = None
    """The sheet of a workbook, if several hold data."""
    record_type: str | None = None
    """The cells with which the wanted lines begin, in a file whose lines are of several types."""
    unnamed_column: Literal["first", "last"] | None = None
    """The column that has no name, where the header is one name short."""
    columns: Patterns = ()
    """The columns that hold readings, as names or patterns."""
    unit: Literal["Hz", "mHz", "rad/s", "rad", "deg", "none"] | None = None
    """Says that those columns give the grid's frequency, and in what unit. With `none`, no column does."""
    angle_unit: Literal["rad", "deg"] | None = None
    """The unit of the angle that goes with a frequency."""
    sensor_column: str | None = None
    """In a long table, the column that names each row's sensor; or `none`."""
    nominal_hz: float | None = Field(None, gt=0)
    """The grid's frequency, for files that hold deviations or angles."""
    map: File | None = None
    """For a capture of IEC 104, DNP3 or GOOSE, the map that a live source of its device would have."""
    device: str | None = None
    """The one device of such a capture that is wanted, as `inspect` names it."""
    expire_s: Duration | None = Field(None, alias="expire")
    """How long a device of IEC 104 or DNP3 may be silent in a capture before its values are missing."""
    invalid: Literal["missing", "keep"] | None = None
    """With `keep`, the values in a capture are read although their device marks them as invalid."""

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"unknown encoding {name!r}; give one such as cp1252, cp1251, gbk or utf-16") from None
        return name


def flag_of(option: str) -> str:
    return "--" + option.removesuffix("_hz").replace("_", "-")


def ask(option: str, example: str) -> str:
    """The words that ask for an option, which has one name in a bench file and one on the command line."""
    return f"give {flag_of(option)} {example} (in a bench file, `{option}: {example}`)"
