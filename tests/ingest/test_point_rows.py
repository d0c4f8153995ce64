"""From single points to rows."""

import math
import random

import pytest

from gridbench.bench import doctor
from gridbench.bench.files.bench_file import parse_bench
from gridbench.core.settings import Document
from gridbench.ingest.inbox import Reading
from gridbench.ingest.points.rows import HeldPoints
from gridbench.wire.iec104.maps import Iec104Map
from gridbench.wire.points.records import DOUBTFUL, INVALID, STALE, TEST, Update, UpdateColumns

MS = 10**6
START = 10**18
LAYOUT = Iec104Map.model_validate(
    {
        "points": {
            "a": {"address": 1},
            "b": {"address": 2, "scale": 2, "offset": 1},
            "trip": {"address": 3, "type": "single"},
        }
    }
)


class Table:
    """Times are in milliseconds. Rows are 100 apart, and wait for 20."""

    def __init__(self):
        self.rows = []
        self.held = HeldPoints(LAYOUT, 20 * MS, self.rows.append)
        self.held.origin_ns = START
        self.read_all(50, a=1, b=2, trip=0)

    def take(self, at, stamp=None, quality=0, **values):
        stamp_ns = None if stamp is None else START + stamp * MS
        updates = [Update(LAYOUT.points[name].key, value, quality, stamp_ns) for name, value in values.items()]
        self.held.take(updates, START + at * MS)

    def read_all(self, at, **values):
        self.held.begin_full_read()
        self.take(at, **values)
        self.held.end_full_read(START + at * MS)

    def until(self, at):
        self.held.close_due(START + at * MS)
        return {(row.time_ns - START) // MS: row.values for row in self.rows}


def test_a_steady_value_is_no_gap_and_a_change_shows_in_the_next_row():
    table = Table()
    table.take(250, a=7)
    assert table.until(430) == {100: (1, 5, 0), 200: (1, 5, 0), 300: (7, 5, 0), 400: (7, 5, 0)}


def test_a_backlog_goes_to_the_rows_of_its_stamps_and_a_whole_row_does_not_wait():
    table = Table()
    for stamp in (100, 200, 300):
        table.take(301, stamp, a=stamp, b=0, trip=0)
    assert [row.values[0] for row in table.rows] == [100, 200, 300]
    assert not any(row.flag for row in table.rows)


@pytest.mark.parametrize("off_ms", [-3_600_000, 3_600_000, -(10**12)])
def test_a_wrong_clock_does_no_harm(off_ms):
    table = Table()
    for at in (150, 250, 350):
        table.take(at, at + off_ms, a=at)
        table.until(at)
    assert [values[0] for values in table.until(430).values()] == [1, 150, 250, 350]


def test_a_trip_that_is_over_before_the_next_row_is_still_shown():
    table = Table()
    table.take(130, 130, trip=1)
    table.take(160, 160, trip=0)
    assert [values[2] for values in table.until(430).values()] == [0, 1, 0, 0]


def test_a_measurement_that_no_row_holds_is_flagged():
    table = Table()
    table.take(130, 130, a=2)
    table.take(160, 160, a=3)
    table.until(330)
    assert [(row.values[0], row.flag) for row in table.rows] == [(1, ""), (3, "faster_than_rows"), (3, "")]


def test_a_measurement_that_misses_its_row_is_not_blamed_on_the_devices_rate():
    table = Table()
    table.until(120)
    table.take(125, 100, a=2)
    table.take(201, 200, a=3)
    table.until(330)
    assert [(row.values[0], row.flag) for row in table.rows] == [(1, ""), (3, "later_than_wait"), (3, "")]


@pytest.mark.parametrize(
    ("flag", "flagged", "advice"),
    [
        ("faster_than_rows", 1, None),
        ("faster_than_rows", 5, "raise the map's `rate_hz`"),
        ("later_than_wait", 3, None),
        ("later_than_wait", 10, "raise `wait`"),
        ("substituted", 1, "the device flags its readings as substituted"),
    ],
)
def test_doctor_passes_over_a_chance_loss_and_names_the_cure_for_many(monkeypatch, flag, flagged, advice):
    bench = parse_bench(Document({"sources": {"rtu": {"kind": "dnp3", "emulate": {"plant": "ninebus"}}}}, "bench"))
    group = bench.equipment.groups[0]
    flags = [flag] * flagged + [""] * (20 - flagged)
    heard = [(0, Reading(group, "rtu", (1.0,) * len(group.channels), 0, flag=one)) for one in flags]
    monkeypatch.setattr(doctor, "_listen", lambda *_: heard)
    problems = doctor.examine(bench, 1)["links"]["rtu"]["problems"]
    assert [problem.endswith(advice) for problem in problems] == ([True] if advice else [])


def test_a_dead_link_makes_no_rows_and_old_events_do_not_come_back_as_new():
    table = Table()
    table.until(120)
    table.held.expire()
    assert list(table.until(1000)) == [100]
    table.take(1010, 500, trip=1)
    table.take(1010, 600, trip=0)
    table.take(1020, a=4)
    table.held.end_full_read(START + 1020 * MS)
    rows = table.until(1230)
    assert list(rows) == [100, 1100, 1200]
    assert rows[1100] == pytest.approx((4, math.nan, 0), nan_ok=True)
    assert [row.values[2] for row in table.rows] == [0, 0, 0]


def test_a_point_that_a_full_read_no_longer_has_is_missing():
    table = Table()
    table.read_all(150, a=1, trip=0)
    table.until(230)
    assert [row.invalid for row in table.rows] == [(), (1,)]


@pytest.mark.parametrize(
    ("quality", "flag", "invalid"),
    [
        (INVALID, "", (0,)),
        (INVALID | TEST, "test", (0,)),
        (STALE, "stale", ()),
        (STALE | DOUBTFUL, "stale", ()),
        (TEST | STALE, "test", ()),
    ],
)
def test_quality_becomes_a_missing_value_or_a_flag(quality, flag, invalid):
    table = Table()
    table.take(60, quality=quality, a=9)
    table.until(120)
    assert (table.rows[0].values[0], table.rows[0].flag, table.rows[0].invalid) == (9, flag, invalid)


def test_columns_of_updates_give_the_rows_that_single_updates_give():
    rng = random.Random(0)
    points = {f"p{n}": {"address": n + 1, "type": "single" if n == 7 else "float"} for n in range(8)}
    rows = [], []
    both = [HeldPoints(Iec104Map(points=points), 20_000_000, own.append) for own in rows]
    for held in both:
        held.end_full_read(0)
    for now_ns in range(0, 20 * 10**9, 20_000_000):
        first, stamp_ns = rng.randrange(9), rng.choice([None, now_ns, now_ns // 10**8 * 10**8])
        keys = [*range(first, first + rng.randrange(8)), *rng.choice([(), (), (3,)])]
        updates = [Update(key, rng.randrange(2), rng.randrange(3), stamp_ns) for key in keys]
        if updates and rng.random() < 0.2:
            updates[-1] = updates[-1]._replace(time_ns=now_ns - 10**8)
        both[0].take(updates, now_ns)
        both[1].take(UpdateColumns.of(updates), now_ns)
    assert len(rows[0]) > 150
    assert repr([row._replace(updated=sorted(row.updated)) for row in rows[0]]) == repr(
        [row._replace(updated=sorted(row.updated)) for row in rows[1]]
    )
