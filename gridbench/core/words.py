"""Lists and counts as people read them."""

from collections.abc import Sequence


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def listed_briefly(names: Sequence[str], most: int = 6) -> str:
    return listed([*names[:most], f"{len(names) - most} more"] if len(names) > most else names)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
