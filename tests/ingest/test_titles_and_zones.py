"""What a table's titles, units and neighbouring columns say about its numbers and times."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import describe_file, read_contents
from gridbench.ingest.files.table_reader import read_table


def saved(header, rows):
    Path("t.csv").write_text("\n".join([header, *rows, ""]))
    return Path("t.csv")


def channels(path, **options):
    group = read_contents(path, ReadOptions(**options)).recordings[0].group
    return {channel.name: channel.unit for channel in group.channels}


@pytest.mark.parametrize("short", ["1.05 K", "2K", "1.05k", "1.2 Mil", "3 M"])
@pytest.mark.parametrize("count", [1, 5])
def test_short_numbers_among_bare_ones_are_refused(short, count):
    cells = ["950", "960"] + [short] * count
    with pytest.raises(BadInput, match=r"line 4: .*multiplier"):
        read_table(saved("t,P", [f"{n},{cell}" for n, cell in enumerate(cells)]))


@pytest.mark.parametrize(("title", "first"), [("Oil", "300 K"), ("Oil (K)", "300")])
def test_kelvin_stays(title, first):
    assert channels(saved(f"t,{title}", [f"0,{first}", "1,301 K", "2,302 K"])) == {"Oil": "K"}


@pytest.mark.parametrize("rows", [12, 40_000])
@pytest.mark.parametrize(
    ("header", "row", "hour"),
    [
        ("Time Stamp,Time Zone,Load", "{time},EDT,5", 14),
        ("Time,tz,Load", "{time}+02:00,CEST,5", 8),
        ("Time CET,Load", "{time},5", 9),
        ("Time,Load\nCET,MW", "{time},5", 9),
        ("time_ept,Load", "{time},5", 14),
        ("Time,Load", "{time} PDT,5", 17),
        ("start_cst,start_utc,Load", "{time},{time}-06:00,5", 16),
        ("time,received_utc,Load", "{time},{time}-06:00,5", 10),
    ],
)
def test_stated_zones_are_used(header, row, hour, rows):
    written = np.datetime64("2024-07-15T10:00:00") + np.arange(rows)
    table = read_table(saved(header, [row.format(time=time) for time in written]))
    assert table.time_ns[0] == np.datetime64(f"2024-07-15T{hour:02d}", "ns").astype(np.int64)


def test_an_unclear_zone_gets_a_remark():
    table = read_table(saved("Time,Time Zone,Load", [f"2024-07-15 10:0{n},IST,5" for n in range(5)]))
    assert "IST is not known" in table.doubts[0]


@pytest.mark.parametrize(("time_column", "kept", "lost", "hz"), [(None, "a.v", "b.i", 10), ("b.time", "b.i", "a.v", 5)])
def test_a_struct_keeps_its_own_times(time_column, kept, lost, hz):
    steps = np.arange(20.0)
    savemat("t.mat", {"a": {"time": steps / 10, "v": steps}, "b": {"time": 5 + steps / 5, "i": steps}})
    table = read_table(Path("t.mat"), ReadOptions(time_column=time_column))
    assert (list(table.numbers), table.rate_hz) == ([kept], hz)
    assert lost in table.doubts[0]


@pytest.mark.parametrize(
    ("titles", "expected"),
    [
        ("P (A),P (B),Current (N)", {"P A": "", "P B": "", "Current N": ""}),
        ("Voltage (A),Current (A),Force (N)", {"Voltage A": "", "Current": "A", "Force": "N"}),
        ("Load [MW] - DE,Phase (A) load,U (L1)", {"Load [MW] - DE": "MW", "Phase (A) load": "", "U L1": ""}),
    ],
)
def test_phases_are_told_from_units(titles, expected):
    assert channels(saved(f"t,{titles}", [f"{n},1,2,3" for n in range(5)])) == expected


@pytest.mark.parametrize("hour", ["{:02d}:00", "{}"])
def test_hours_run_from_1_to_24(hour):
    rows = [f"2024-03-{day},{hour.format(n)},5" for day in (15, 16) for n in range(1, 25)]
    expected = np.datetime64("2024-03-15T01", "ns") + np.arange(48) * np.timedelta64(1, "h")
    assert read_table(saved("Date,Hour Ending,Load", rows)).time_ns.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("title", "cells", "step_s"),
    [("Time/min", "0 0.5 1", 30), ("Time in ms", "0 2.5 5", 0.0025), ("Time", "59:59.8 59:59.9 00:00.0", 0.1)],
)
def test_other_ways_to_write_a_time(title, cells, step_s):
    table = read_table(saved(f"{title},U", [f"{cell},20" for cell in cells.split()]))
    assert np.diff(table.time_ns) / 1e9 == pytest.approx([step_s, step_s])


def test_minutes_go_with_their_hour():
    assert read_table(saved("Date,Hour,Minute,U", [f"2024-03-15,9,{n},20" for n in range(5)])).rate_hz == 1 / 60


def test_a_missing_time_leads_to_both_options():
    with pytest.raises(BadInput, match=r"--rate.*--time-column"):
        read_contents(saved("Tiempo,U", ["0,20", "1,21"]))


def test_a_name_with_its_unit_is_shown_and_chosen_exactly():
    path = saved("t,p_mw,P_mW", ["0,1,2", "1,1,2"])
    assert describe_file(path, ReadOptions(), ())["channels"]["p_mw"]["unit"] == "MW"
    assert channels(path, columns=["p_mw"]) == {"p_mw": "MW"}


def test_a_second_time_and_a_zone_that_is_not_applied_are_named():
    rows = [f"{45366 + row / 96},{row % 3},{5 + 2 * row},{row % 2}" for row in range(12)]
    Path("pairs.csv").write_text("\n".join(["time (CET),v1,time2,v2", *rows]))
    shown = str(describe_file(Path("pairs.csv"), ReadOptions(), []))
    assert "may be another time" in shown
    assert "is not applied to times that are not written as text" in shown
