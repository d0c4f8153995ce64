"""Samples in bins of time, as a report's plots take them. Each bin keeps its extremes, so no spike is averaged away."""

import base64
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.blocks import Block
from gridbench.core.streams import LARGEST_READING, Channel, Group

Json = dict[str, Any]
TWINS = ("clean", "seen")


def is_angle(channel: Channel) -> bool:
    return channel.unit == "rad" and channel.name.endswith("angle")


def wrapped(angle_rad: Floats) -> Floats:
    return (angle_rad + math.pi) % math.tau - math.pi


def series(colour: str, start_s: float, bin_s: float, low: Floats, high: Floats, most_bins: int) -> Json:
    """Pack a series as 32-bit floats in Base64, taken from an offset so that they keep their last digits."""
    each = math.ceil(len(low) / most_bins)
    starts = np.arange(0, len(low), each)
    low, high = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    known = low[~np.isnan(low)]
    offset = float(np.median(known)) if len(known) else 0.0
    ends = {"low": low} if np.array_equal(low, high, equal_nan=True) else {"low": low, "high": high}
    packed = {
        name: base64.b64encode((values - offset).astype("<f4").tobytes()).decode() for name, values in ends.items()
    }
    return {
        "colour": colour,
        "start": start_s + (each - 1) * bin_s / 2,
        "step": each * bin_s,
        "offset": offset,
    } | packed


def stretches(flags: Flags, start_s: float, bin_s: float) -> list[list[float]]:
    edges = np.flatnonzero(np.diff(np.r_[0, flags, 0])).reshape(-1, 2)
    return (start_s + (edges - 0.5) * bin_s).round(3).tolist()


class Trace:
    """The binned readings of one stream, or of all the streams of a group together."""

    def __init__(self, group: Group, start_s: float, end_s: float, most_bins: int, is_of_one: bool = True) -> None:
        self.group, self.start_s, self._is_of_one = group, start_s, is_of_one
        period_s = group.arrival_period_ns / 1e9
        self.bin_s = period_s * max(1, math.ceil((end_s - start_s) / period_s / most_bins))
        self.is_whole = self.bin_s == period_s
        shape = math.ceil((end_s - start_s) / self.bin_s) + 1, len(group.channels)
        self.filled = np.zeros(shape[0], bool)
        self.touched, self.lost = np.zeros((2, *shape), bool)
        self.extremes = {twin: np.full((2, *shape), np.nan) for twin in TWINS}
        self._angles = [place for place, channel in enumerate(group.channels) if is_angle(channel)]
        self._errors_rad = np.full((2, shape[0], len(self._angles)), np.nan)
        self._last_rad = np.full(len(self._angles), np.nan)

    def add(self, block: Block, at_s: Floats) -> None:
        bins = np.rint((at_s - self.start_s) / self.bin_s).astype(int)
        rows = np.flatnonzero((bins >= 0) & (bins < len(self.filled)))
        if not len(rows):
            return
        rows = rows[np.argsort(bins[rows], kind="stable")]
        bins, firsts = np.unique(bins[rows], return_index=True)
        touched = block.touched[rows]
        # A stored run can hold larger readings.
        clean, seen = (np.clip(values[rows], -LARGEST_READING, LARGEST_READING) for values in (block.clean, block.seen))
        self.filled[bins] = True
        self.touched[bins] |= np.logical_or.reduceat(touched, firsts)
        self.lost[bins] |= np.logical_or.reduceat(touched & np.isnan(seen), firsts)
        if self._angles and self._is_of_one:
            errors_rad = wrapped(seen[:, self._angles] - clean[:, self._angles])
            clean[:, self._angles] = self._unwrapped(clean[:, self._angles])
            seen[:, self._angles] = clean[:, self._angles] + errors_rad
            _widen(self._errors_rad, errors_rad, bins, firsts)
        _widen(self.extremes["clean"], clean, bins, firsts)
        _widen(self.extremes["seen"], np.where(touched, seen, np.nan), bins, firsts)

    def _unwrapped(self, angles_rad: Floats) -> Floats:
        for column, values in enumerate(angles_rad.T):
            known = ~np.isnan(values)
            if known.any():
                last_rad = self._last_rad[column]
                values[known] = np.unwrap(np.r_[values[known][0] if np.isnan(last_rad) else last_rad, values[known]])[
                    1:
                ]
                self._last_rad[column] = values[known][-1]
        return angles_rad

    def columns(self) -> list[int]:
        """Those that have readings: the attacked ones first, and of many others those that move most."""
        low, high = self.extremes["clean"]
        present = np.flatnonzero(~np.isnan(low).all(axis=0))
        if not self._is_of_one:
            present = np.setdiff1d(present, self._angles)  # they wrap, so their extremes show nothing
        jitter = np.nan_to_num(np.abs(np.diff(low[:, present], axis=0, prepend=np.nan)), nan=np.inf)
        moves = (
            (np.nanmax(high[:, present], axis=0) - np.nanmin(low[:, present], axis=0)) if len(present) else low[0, :0]
        )
        unrest = np.round(np.log2(1 + moves / (np.quantile(jitter, 0.25, axis=0, method="lower") + 1e-12)) / 2)
        return present[np.lexsort((-unrest, ~self.touched[:, present].any(axis=0)))].tolist()

    def plots(self, column: int, owner: str, most_bins: int) -> Iterator[Json]:
        """A channel, and for an attacked angle also its error."""
        channel = self.group.channels[column]
        is_attacked = self.touched[:, column].any()
        shown = {"clean": "clean", "seen": "attacked"} if is_attacked else {"clean": "clean"}
        lines = [self._series(colour, self.extremes[twin][:, :, column], most_bins) for twin, colour in shown.items()]
        unit = f" ({channel.unit})" if channel.unit else ""
        yield {
            "title": f"{owner}.{channel.name}{unit}",
            "series": lines[::-1],
            "lost": self._stretches(self.lost[:, column]),
        }
        if is_attacked and column in self._angles and self._is_of_one:
            errors = self._series("attacked", self._errors_rad[:, :, self._angles.index(column)], most_bins)
            yield {"title": f"{owner}.{channel.name}, attacked minus clean{unit}", "series": [errors], "lost": []}

    def _series(self, colour: str, extremes: Floats, most_bins: int) -> Json:
        """One empty bin is jitter and is bridged. More are a gap."""
        is_jitter = ~self.filled & np.roll(self.filled, 1) & np.roll(self.filled, -1)
        low, high = np.where(is_jitter, np.roll(extremes, 1, axis=1), extremes)
        return series(colour, self.start_s, self.bin_s, low, high, most_bins)

    def _stretches(self, flags: Flags, most_bins: int = 2000) -> list[list[float]]:
        each = math.ceil(len(flags) / most_bins)
        joined = np.logical_or.reduceat(flags, np.arange(0, len(flags), each))
        return stretches(joined, self.start_s + (each - 1) * self.bin_s / 2, each * self.bin_s)

    @property
    def attacked(self) -> list[str]:
        return [self.group.channels[column].name for column in np.flatnonzero(self.touched.any(axis=0))]


def _widen(extremes: Floats, values: Floats, bins: Ints, firsts: Ints) -> None:
    extremes[0, bins] = np.fmin(extremes[0, bins], np.fmin.reduceat(values, firsts))
    extremes[1, bins] = np.fmax(extremes[1, bins], np.fmax.reduceat(values, firsts))
