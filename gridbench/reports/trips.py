"""A run's trips and their cost as tables, clean beside attacked, for the terminal and the report alike."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gridbench.scoring.summary import Consequences, Summary, TripCounts

UNKNOWN = "-"


class PassTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    note: str


def _figure(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else format(value, form)


def _operate_times(counts: TripCounts) -> str:
    times_s = counts.least_s, counts.median_s, counts.greatest_s
    return UNKNOWN if counts.least_s is None else " / ".join(_figure(time_s, ".3f") for time_s in times_s)


OF_TRIPS: dict[str, Callable[[TripCounts], str]] = {
    "Trips that were due": lambda counts: _figure(counts.due, ","),
    "Of those, made in time": lambda counts: UNKNOWN if counts.due is None else f"{counts.in_time:,}",
    "Unwanted trips": lambda counts: _figure(counts.unwanted, ","),
    "Operate time, least / median / greatest (s)": _operate_times,
}
OF_THE_PLANT: dict[str, Callable[[Consequences], str]] = {
    "Trips that moved the plant": lambda one: f"{one.trips:,}",
    "Load shed (MW)": lambda one: f"{one.shed_mw:.4g}",
    "Energy not served (MWh)": lambda one: f"{one.shed_mwh:.3g}",
    "Frequency (Hz)": lambda one: f"{_figure(one.lowest_hz, '.3f')} to {_figure(one.highest_hz, '.3f')}",
    "Voltage (pu)": lambda one: f"{_figure(one.lowest_pu, '.3f')} to {_figure(one.highest_pu, '.3f')}",
}


def pass_tables(summary: Summary) -> Iterator[PassTable]:
    for name, trips in summary.trips.items():
        note = f"Operate times run from the event's onset, and are good to {trips.timed_to_s:g} s on this wire."
        if trips.within_s:
            note += f" A trip is in time within {trips.within_s:g} s."
        yield _table(name, OF_TRIPS, trips.clean, trips.attacked, note)
    if summary.cost:
        note = "The load is counted at its nominal size, until the end of the drill."
        yield _table("The plant", OF_THE_PLANT, summary.cost.clean, summary.cost.attacked, note)


def _table(title: str, figures: dict[str, Callable[[Any], str]], clean: Any, attacked: Any, note: str) -> PassTable:
    passes = {"Clean": clean, "Attacked": attacked} if attacked else {"Clean": clean}
    rows = [[name, *(shown(one) if one else UNKNOWN for one in passes.values())] for name, shown in figures.items()]
    return PassTable([title, *passes], rows, note)
