"""Units as titles and cells write them. The letter case of a prefix matters, since mW is not MW."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.ingest.files.table import Table


class Unit(NamedTuple):
    base: str
    power: int  # of ten


_PREFIXES = {"n": -9, "u": -6, "\u03bc": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12}
_WITH_PREFIXES = "Hz V A W Wh var varh VA VAh Ah J Pa bar N g l L m s S H F \u03a9 ohm"
_WITHOUT_PREFIXES = "pu rad deg rpm % °C °F K min h ppm dB dBm psi m2 m3"
_KNOWN = {prefix + base: Unit(base, power) for prefix, power in _PREFIXES.items() for base in _WITH_PREFIXES.split()}
_KNOWN |= {base: Unit(base, 0) for base in _WITHOUT_PREFIXES.split()} | {"cm": Unit("m", -2), "hPa": Unit("Pa", 2)}


def _folded(unit: str) -> str:
    """Fold a unit's letter case, but for an M that may be a prefix."""
    return unit[0] + unit[1:].casefold() if unit.startswith("M") else unit.casefold()


_IN_ANY_CASE = "Hz mHz kHz MHz V kV A kA W kW MW kWh MWh var kvar Mvar VA kVA MVA pu rad deg rad/s rpm °C bar"
_SPELLINGS = {_folded(unit): unit for unit in _IN_ANY_CASE.split()}
_SPELLINGS |= {"p.u.": "pu", "°": "deg", "degrees": "deg", "sec": "s", "seconds": "s", "\u03bcs": "us"}
_SPELLINGS |= {"Min": "min", "mvar": "Mvar"}


def symbol(written: str) -> str:
    """Give a unit its usual spelling, such as kV for KV. Any other stays as it is written."""
    return _SPELLINGS.get(_folded(written), written)


def known(written: str) -> Unit | None:
    """Split a unit, such as kW or kW/m2, into its base and its prefix."""
    above, stroke, below = unicodedata.normalize("NFKC", symbol(written)).partition("/")
    if above not in _KNOWN or (stroke and below not in _KNOWN):
        return None
    return Unit(_KNOWN[above].base + stroke + below, _KNOWN[above].power)


def within_title(title: str) -> str:
    """Find a unit in brackets that more words follow, as in `Load [MW] - DE`. A lone (A) there may be a phase."""
    bracketed = re.findall(r"\[([^\[\]]+)\]|\((?![ANS]\))([^()]+)\)", title)
    found = [square or round_ for square, round_ in bracketed if known(square or round_)]
    return found[0] if len(found) == 1 else ""


def at_the_end(title: str) -> str:
    """Read the unit of a name such as p_mw. Where all is in lower case, a grid's power is in MW."""
    match = re.fullmatch(r"(?i).+_(kv|kw|mw|kwh|kvar|mvar|kva|pu)", title)
    if not match:
        return ""
    return "MW" if match[1] == "mw" else symbol(match[1])


def converted(values: Floats, given: str, wanted: str) -> Floats | None:
    """Convert values between two units that differ at most in their prefixes. Any other pair gives None."""
    if given == wanted:
        return values
    old, new = known(given), known(wanted)
    if old is None or new is None or old.base != new.base:
        return None
    power = old.power - new.power
    with np.errstate(over="ignore"):
        return values * 10**power if power > 0 else values / 10**-power


def to_one_unit(table: Table, name: str, values: Floats, row_units: Sequence[str], stated: str) -> str:
    """Convert values in place, and return their unit: the title's, their only one, or else one with no prefix."""
    written = [unit for unit in dict.fromkeys(row_units) if unit]
    if len(written) == 1 and not known(stated):
        return written[0]
    in_rows = np.array(row_units, object)
    first = known(written[0])
    wanted = written[0]
    if known(stated):
        wanted = symbol(stated)
    elif first:
        wanted = first.base
        if (is_unclear := (in_rows == "") & (np.abs(values) > 0)).any():
            cause = f"this number in column {name!r} has no unit, and others are in {' and '.join(written)}"
            raise table.error(int(is_unclear.argmax()), cause)
    for unit in written:
        rows = in_rows == unit
        scaled = converted(values[rows], unit, wanted)
        if scaled is None:
            raise table.error(int(rows.argmax()), f"the column {name!r} mixes {wanted} and {unit}")
        values[rows] = scaled
        if unit != wanted:
            table.read_as.append(f"{unit} in {name!r} turned into {wanted}")
    return wanted
