"""Compiles the few loops that NumPy cannot make fast. To load this takes half a second."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    dispatcher = numba.njit(function)
    with contextlib.suppress(RuntimeError):  # with no folder to write to, it is compiled in each run
        dispatcher.enable_caching()
    return dispatcher
