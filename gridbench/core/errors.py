"""The failures that a user is told about in words, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class GridbenchError(Exception):
    exit_code: int


class BadInput(GridbenchError):
    """A file or an argument is wrong."""

    exit_code = 2


class ServiceFailed(GridbenchError):
    """A device, a server or the disk failed."""

    exit_code = 3


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Say that a name is not known, and which valid one is nearest."""
    names = list(valid)
    by_folded = {option.casefold(): option for option in names}
    message = f"unknown {what} {str(name)!r}"
    if near := get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.5):
        return f"{message}; did you mean {by_folded[near[0]]!r}?"
    if not names:
        return f"{message}; there is none"
    return f"{message}; choose from {', '.join(names[:24])}{', ...' if len(names) > 24 else ''}"
