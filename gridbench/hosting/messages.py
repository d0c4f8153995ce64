"""What passes between the bench and a child process, as pickles on a socket of their own."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """The child is to call `function(its_object, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    is_verbose: bool


class Question(NamedTuple):
    """In the middle of a call, the child wants a method of the object that the caller serves."""

    method: str
    arguments: tuple[Any, ...]


class Outcome(NamedTuple):
    """The result of a call or a question."""

    value: Any = None
    error: Exception | None = None
    files: tuple[str, ...] = ()  # the user's files that have been imported or read since the last outcome
    log: tuple[str, ...] = ()
