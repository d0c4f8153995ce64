"""One row of the table."""

from collections.abc import Callable
from typing import NamedTuple


class Times(NamedTuple):
    ours_s: float
    peer_s: float


class Row(NamedTuple):
    name: str  # of a command, or of a Python call
    input: str
    peer: str  # or the floor
    measure: Callable[[], Times]  # it raises if either side has not done the job
