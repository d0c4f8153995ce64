"""What every codec returns besides its own kind of frame."""

from typing import NamedTuple


class Garbage(NamedTuple):
    """Bytes that are no frame. They are counted, never just skipped."""

    reason: str
    raw: bytes


class Padding(NamedTuple):
    """Bytes that the format allows between frames."""

    raw: bytes
