"""The times at which one sensor's rows are played. A reading that would lose rows or invent gaps is refused."""

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.ingest.files import times
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.table import Table

LEAST_ROWS = 10  # to judge by
CLASHING_SHARE, GAPS_SHARE = 0.1, 0.2  # of the steps from row to row


def without_empty_twins(table: Table) -> Table:
    """Drop rows with no readings at the time of a row that has some, as in the hour that summer time skips."""
    if table.time_ns is None or not (np.diff(table.time_ns) == 0).any():
        return table
    is_empty = np.all([np.isnan(values) for values in table.numbers.values()], axis=0)
    is_twin = is_empty & np.isin(table.time_ns, table.time_ns[~is_empty])
    if not is_twin.any():
        return table
    table.doubts.append(f"Empty rows at the times of other rows are left out: {is_twin.sum():,} of them.")
    return table.take(~is_twin)


def sample_times(table: Table, options: ReadOptions, is_whole_file: bool) -> tuple[Ints, float]:
    """Each row's time, and the rate."""
    time_ns = table.time_ns
    rate_hz = table.rate_hz if is_whole_file or time_ns is None else options.rate_hz or times.rate_of(time_ns)
    if rate_hz is None:
        if time_ns is not None:
            raise BadInput(f"{table.path}: has too few times to show a rate; {ask('rate_hz', '10')}")
        raise BadInput(
            f"{table.path}: has no time column; {ask('rate_hz', '10')}. "
            f"If a column does hold the times, {ask('time_column', 'NAME')} instead"
        )
    period_ns = SECOND_NS / rate_hz
    if time_ns is None:
        return np.rint(np.arange(len(table)) * period_ns).astype(np.int64), rate_hz
    if len(table) < LEAST_ROWS:
        return time_ns, rate_hz
    steps_ns = np.diff(time_ns)
    is_clash = steps_ns == 0
    is_clash[is_clash] = _differ_from_the_next(table, np.flatnonzero(is_clash))
    if is_clash.mean() > CLASHING_SHARE:
        if not options.rate_hz:
            cause = f"this row has the time of the one before, as {is_clash.sum():,} of {len(table):,} do"
            raise table.error(
                int(is_clash.argmax()) + 1,
                f"{cause}; if the times are rounded, {ask('rate_hz', f'{rate_hz:g}')}. If the rows are of several "
                "sensors, give --sensor-column, and if the wrong column was taken for the time, --time-column",
            )
        return _spread(table, time_ns, period_ns), rate_hz
    time_ns = _without_stalls(table, time_ns, period_ns, is_repeat=(steps_ns == 0) & ~is_clash)
    steps_ns = np.diff(time_ns)
    gaps = steps_ns > times.STALL_PERIODS * period_ns
    is_off_the_ticks = np.abs(steps_ns / period_ns - np.rint(steps_ns / period_ns)) > 0.1  # lost samples would not be
    if (gaps & is_off_the_ticks).mean() > GAPS_SHARE or gaps.mean() > 0.9:
        mean_hz = (len(table) - 1) * SECOND_NS / (time_ns[-1] - time_ns[0])
        raise BadInput(
            f"{table.path}: at {rate_hz:g} samples a second, {gaps.sum():,} of its {len(table):,} rows would follow "
            f"a gap; {ask('rate_hz', f'{mean_hz:.3g}')}, its mean rate, or check its times' column and unit"
        )
    return time_ns, rate_hz


def _without_stalls(table: Table, time_ns: Ints, period_ns: float, is_repeat: Flags) -> Ints:
    """Put rows that came in a burst back into the stall before it, which would otherwise count as lost samples."""
    steps_ns = np.diff(time_ns)
    in_burst = times.is_in_burst(steps_ns, period_ns) & ~is_repeat
    edges = np.flatnonzero(np.diff(in_burst, prepend=False, append=False))
    moved_ns = time_ns.copy()
    for first, last in edges.reshape(-1, 2).tolist():  # the rows of one burst; the last of them waited least
        on_time_ns = time_ns[last] - np.rint(np.arange(last - first, 0, -1) * period_ns).astype(np.int64)
        follows_stall = first > 0 and steps_ns[first - 1] >= times.STALL_PERIODS * period_ns
        if follows_stall and on_time_ns[0] >= time_ns[first - 1] + period_ns / 2:
            moved_ns[first:last] = on_time_ns
    late = int((moved_ns != time_ns).sum())
    if not late or not times.are_steady(np.diff(moved_ns), period_ns):
        return time_ns
    table.doubts.append(f"{late:,} rows came late, in bursts after stalls, and are played at the usual rate.")
    return moved_ns


def _differ_from_the_next(table: Table, rows: Ints) -> Flags:
    """A row that does not is only repeated."""
    columns = table.numbers.values()
    return np.any([np.nan_to_num(values[rows]) != np.nan_to_num(values[rows + 1]) for values in columns], axis=0)


def _spread(table: Table, rounded_ns: Ints, period_ns: float) -> Ints:
    """One period apart, but for the gaps that are longer than rounding could explain."""
    steps_ns = np.diff(rounded_ns)
    resolution_ns = steps_ns[steps_ns > 0].min(initial=np.iinfo(np.int64).max)
    lag_ns = rounded_ns - rounded_ns[0] - np.arange(len(rounded_ns)) * period_ns
    if lag_ns.min() < -2 * resolution_ns - 0.02 * len(rounded_ns) * period_ns:
        raise BadInput(f"{table.path}: it has more rows than its times have room for at that rate; give a higher one")
    missing = np.maximum(np.ceil((np.maximum.accumulate(lag_ns) - resolution_ns) / period_ns), 0)
    return rounded_ns[0] + np.rint((np.arange(len(rounded_ns)) + missing) * period_ns).astype(np.int64)
