"""A day's curve of load, and the dispatch that follows it."""

import math
from dataclasses import fields, replace
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from gridbench.core.arrays import Floats
from gridbench.core.settings import Duration, Settings
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Rest

HOURS = 24
# A made-up working day, as shares of its evening peak. No hour asks more of a case than its own loading does.
NIGHT, MORNING = (0.70, 0.66, 0.63, 0.62, 0.62, 0.65), (0.73, 0.83, 0.90, 0.92, 0.93, 0.93)
AFTERNOON, EVENING = (0.92, 0.91, 0.90, 0.90, 0.93, 0.98), (1.00, 0.99, 0.95, 0.90, 0.83, 0.76)
SHORTEST_DAY_S = 60
SOLVED_EVERY = 0.025  # of loading; between two power flows, the dispatch lies on a line
REDISPATCHED_EVERY = 0.0005  # of loading, which is less than a load wanders in one sample
LOOKS_AHEAD = 600  # samples


class Daily(Settings):
    hourly: tuple[Annotated[float, Field(ge=0.05, le=3)], ...] = (*NIGHT, *MORNING, *AFTERNOON, *EVENING)
    """The load at each full hour from midnight on, as a multiple of `loading`."""
    start_hour: float = Field(0.0, ge=0, lt=HOURS)
    """The hour of the day at which the plant starts."""
    length_s: Duration = Field(HOURS * 3600.0, alias="length")
    """How long the day takes."""

    @field_validator("hourly")
    @classmethod
    def _has_every_hour(cls, hourly: tuple[float, ...]) -> tuple[float, ...]:
        if len(hourly) != HOURS:
            raise ValueError(f"give {HOURS} values, one for each hour from midnight on, and not {len(hourly)}")
        return hourly

    @field_validator("length_s")
    @classmethod
    def _is_slow_enough(cls, length_s: float) -> float:
        if length_s < SHORTEST_DAY_S:
            raise ValueError(f"a day must last at least {SHORTEST_DAY_S} s, or the machines could not follow it")
        return length_s

    def multiple_at(self, elapsed_s: Floats | float) -> Any:
        """The curve's value at these times from the plant's start. It runs straight from hour to hour, and repeats."""
        hour = (self.start_hour + HOURS * elapsed_s / self.length_s) % HOURS
        return np.interp(hour, range(HOURS + 1), [*self.hourly, self.hourly[0]])


FLAT = Daily(hourly=(1.0,) * HOURS)


def _in_full(given: Any) -> Any:
    match given:
        case True:
            return {}
        case False:
            return FLAT
        case list() | tuple():
            return {"hourly": given}
        case dict() | Daily():
            return given
    raise ValueError(f"give `true`, a list of {HOURS} hourly values, or `hourly`, `start_hour` and `length`")


DailySetting = Annotated[Daily, BeforeValidator(_in_full, json_schema_input_type=bool | list[float] | Daily)]


class Dispatcher:
    """Takes one trajectory's loads, set powers and field voltages through a day, from one power flow to the next."""

    def __init__(self, grid: Grid, own: OperatingPoint, daily: Daily, period_s: float) -> None:
        self._own_loading, self._daily, self._period_s = own.loading, daily, period_s
        self._first_loading = own.loading * daily.multiple_at(0.0)
        least, most = own.loading * min(daily.hourly), own.loading * max(daily.hourly)
        evenly = np.linspace(least, most, 1 + math.ceil((most - least) / SOLVED_EVERY))
        self._loadings = np.union1d(evenly, [self._first_loading])
        solved = Rest.at(grid, [own._replace(loading=loading) for loading in self._loadings.tolist()])
        self._solved = replace(solved, angle_rad=np.unwrap(solved.angle_rad, axis=0))
        self.due_sample = 0  # the number of the next sample that needs a new dispatch

    def dispatch(self, sample: int) -> Rest:
        """The equilibrium for this sample, which holds until `due_sample`."""
        elapsed_s = np.arange(sample, sample + LOOKS_AHEAD, dtype=np.float64) * self._period_s
        moved = self._own_loading * self._daily.multiple_at(elapsed_s) - self._first_loading
        steps = np.rint(moved / REDISPATCHED_EVERY)
        self.due_sample = sample + int(np.flatnonzero(steps != steps[0]).min(initial=LOOKS_AHEAD))
        return self._rest_at(self._first_loading + steps[0] * REDISPATCHED_EVERY)

    def _rest_at(self, loading: float) -> Rest:
        place = np.interp(loading, self._loadings, range(len(self._loadings)))
        below, above = math.floor(place), math.ceil(place)

        def between(rows: Any) -> Any:
            return rows[[below]] + (place - below) * (rows[above] - rows[below])

        return Rest(*(between(getattr(self._solved, field.name)) for field in fields(Rest)))
