"""Matches the names by which a model knows its columns to a detector's channels."""

import re
from collections.abc import Iterable


def channel_named(name: str, channels: Iterable[str]) -> str | None:
    """Find the one channel of this name. Letter case, a unit in brackets, and _ for another sign do not count."""
    channels = list(channels)
    if name in channels:
        return name
    matches = [channel for channel in channels if _plain(channel) == _plain(name)]
    return matches[0] if len(matches) == 1 else None


def _plain(name: str) -> str:
    without_unit = re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", name.strip())
    return re.sub(r"\W", "_", without_unit).casefold()
