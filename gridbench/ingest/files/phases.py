"""Tells a phase in a title's brackets from a unit: Voltage (A) is not in amperes."""

import re

_LAST_BRACKETS = re.compile(r"(?P<stem>.+?)\s*[(\[](?P<phase>[ABCNRSTabcn]|L[123]|AB|BC|CA)[)\]]")
_SETS = ({"A", "B"}, {"B", "C"}, {"R", "S", "T"})
_VOLTAGE = re.compile(r"(?i)[uv]|.*\bvolt(age|s)?")
_CURRENT = re.compile(r"(?i)i|.*\bcurrent")


def without_brackets(titles: list[str]) -> list[str]:
    """Turn `Voltage (A)` into `Voltage A`, and leave a `Current (A)` that has no sister phases as it is."""
    matches = [_LAST_BRACKETS.fullmatch(title) for title in titles]
    letters: dict[str, set[str]] = {}
    for match in filter(None, matches):
        letters.setdefault(match["stem"], set()).add(match["phase"].upper())
    return [
        f"{match['stem']} {match['phase']}" if match and _is_phase(match, letters[match["stem"]]) else title
        for title, match in zip(titles, matches, strict=True)
    ]


def _is_phase(title: re.Match[str], letters_of_stem: set[str]) -> bool:
    if len(title["phase"]) > 1 or any(letters_of_stem >= phases for phases in _SETS):
        return True
    if _CURRENT.fullmatch(title["stem"]):
        return title["phase"].upper() != "A"
    return bool(_VOLTAGE.fullmatch(title["stem"]))
