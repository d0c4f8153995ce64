"""Tables as R, MATLAB, market operators and loggers write them."""

import struct
from pathlib import Path

import dpkt
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import shared

from gridbench.core.errors import BadInput
from gridbench.ingest.files import times
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_contents
from gridbench.ingest.files.table_reader import read_table

ROWS = range(12)


def saved(header, rows):
    Path("t.csv").write_text("\n".join([header, *rows, ""]))
    return Path("t.csv")


def table(header, rows, **options):
    return read_table(saved(header, rows), ReadOptions(**options))


def recording(header, rows, **options):
    return read_contents(saved(header, rows), ReadOptions(**options)).recordings[0]


def first_row(read):
    return {name: values[0] for name, values in read.numbers.items()}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ('"time" "v" "i"', '"{number}" 2024-03-15 10:00:{n:02d} 230 4'),
        ("time v i", "2024-03-15 10:00:{n:02d} 230 4"),
        ('"t" "v" "i"', '"{number}" {n}.5 230 4'),
        ("t\tv\ti", "{number}\t{n}\t230\t4"),
        ("v,i,t", "row{number},230,4,{n}"),
        ('"","time","v","i"', '"{odd}",2024-03-15 10:00:{n:02d},230,4'),
        ("t,v,i", "{n}.5,230,4,"),
    ],
)
def test_names_stay_over_their_columns(header, row):
    read = table(header, [row.format(n=n, number=n + 1, odd=2 * n + 1) for n in ROWS])
    assert (first_row(read), read.rate_hz) == ({"v": 230, "i": 4}, 1)


def test_a_short_header_may_lack_its_last_name_and_is_asked_about_where_that_is_unclear():
    assert first_row(table("t,v", [f"{n}.5,230,4" for n in ROWS])) == {"v": 230, "column3": 4}
    series = '"v","i"', [f'"2024-03-15 10:00:{n:02d}",230,4' for n in ROWS]
    with pytest.raises(BadInput, match=r"line 2: .* give --unnamed-column first"):
        table(*series)
    assert first_row(table(*series, unnamed_column="first")) == {"v": 230, "i": 4}


@pytest.mark.parametrize(
    ("title", "cells", "unit", "values"),
    [
        ("P", ["5 mW", "2 MW", "0"], "W", [0.005, 2e6, 0]),
        ("P (kW)", ["900 W", "1.2", "1.5 KW"], "kW", [0.9, 1.2, 1.5]),
        ("I", ["4.2A", "4A", "900 mA"], "A", [4.2, 4, 0.9]),
        ("I (A)", ["4A", "5A", "6A"], "A", [4, 5, 6]),
        ("Wind (knots)", ["4 knots", "5 knots", "n/a"], "knots", [4, 5, np.nan]),
        ("U (MV)", ["1", "2", "3"], "MV", [1, 2, 3]),
        ("G (mS)", ["1", "2", "3"], "mS", [1, 2, 3]),
        ("Q (MVAR)", ["1", "2", "3"], "Mvar", [1, 2, 3]),
        ("p_mW", ["1", "2", "3"], "mW", [1, 2, 3]),
        ("p_mw", ["1", "2", "3"], "MW", [1, 2, 3]),
        ("frequency (MHz)", ["868", "869", "870"], "MHz", [868, 869, 870]),
        ("frequency (pu)", ["1", "1.01", "1"], "pu", [1, 1.01, 1]),
    ],
)
def test_a_unit_keeps_its_size(title, cells, unit, values):
    read = recording(f"t,{title}", [f"{n},{cell}" for n, cell in enumerate(cells)])
    assert [channel.unit for channel in read.group.channels] == [unit]
    assert read.values[0, :, 0] == pytest.approx(values, nan_ok=True)


def test_a_sensors_voltage_is_in_volts_whatever_its_prefix():
    read = recording("t,f,V (mV)", [f"{n},50,1500" for n in ROWS])
    assert (read.group.channels[1].unit, read.values[0, 0, 1]) == ("V", 1.5)


@pytest.mark.parametrize(
    ("title", "cells", "message"),
    [
        ("P", ["900 W", "1.2", "1.2 kW"], "line 3: this number in column 'P' has no unit"),
        ("P (kW)", ["1", "2 V", "3"], "line 3: .* mixes kW and V"),
        ("P", ["1", "2 3", "3"], "line 3: '2 3' in column 'P' is not a number"),
    ],
)
def test_what_has_no_one_size_is_refused(title, cells, message):
    with pytest.raises(BadInput, match=message):
        table(f"t,{title}", [f"{n},{cell}" for n, cell in enumerate(cells)])


@pytest.mark.parametrize(("header", "between"), [("t,channel,value,unit", ","), ("t,channel,value", " ")])
def test_each_channel_of_a_long_table_has_its_own_unit(header, between):
    rows = [f"{n},P,1.5{between}kW\n{n},U,230{between}V" for n in ROWS]
    rows[5] = rows[5].replace("1.5", "900").replace("kW", "W")
    read = recording(header, rows)
    assert [channel.unit for channel in read.group.channels] == ["W", "V"]
    assert read.values[0, 4:6].tolist() == [[1500, 230], [900, 230]]


def test_names_such_as_1a_are_no_currents():
    assert recording("t,feeder,I", [f"{n},{name},4" for n in ROWS for name in ("1A", "2A")]).group.streams == [
        "1A",
        "2A",
    ]


def test_columns_of_one_name_are_all_kept_with_their_units():
    read = table("t,P (kW),P (kW)", [f"{n},1,2" for n in ROWS])
    assert (first_row(read), set(read.units.values())) == ({"P (kW)": 1, "P.1 (kW)": 2}, {"kW"})
    Path("t.jsonl").write_text('{"t": 0, "v": 1, "v": 2, "a.b": 3, "a": {"b": 4}}')
    assert list(first_row(read_table(Path("t.jsonl"))).values()) == [1, 2, 3, 4]
    pyarrow.parquet.write_table(pa.table([[1], [2]], names=["v", "v"]), "t.parquet")
    assert first_row(read_table(Path("t.parquet"))) == {"v": 1, "v.1": 2}
    long = recording("t,P,channel,value", [f"{n},1,P,2" for n in ROWS])
    assert long.values[0, 0].tolist() == [1, 2]


def test_two_pmus_with_one_id_code_are_two_sensors():
    path = shared("captures/c37118_1pmu_udp.pcap")
    with path.open("rb") as one, Path("two.pcap").open("wb") as two:
        writer = dpkt.pcap.Writer(two)
        for at_s, packet in dpkt.pcap.Reader(one):
            writer.writepkt(packet, at_s)
            writer.writepkt(packet[:26] + struct.pack("4B", 192, 0, 2, packet[29]) + packet[30:], at_s)
    (alone,), (both,) = (read_contents(file).recordings for file in (path, Path("two.pcap")))
    assert np.array_equal(both.values, np.concatenate([alone.values] * 2), equal_nan=True)


@pytest.mark.parametrize(
    ("title", "spell", "step"),
    [
        ("time", lambda at: f"{at:%Y %m %d %H:%M}", "15min"),
        ("time", lambda at: f"{at:%d.%m.%Y - %H:%M}", "15min"),
        ("time", lambda at: f"{at:%Y%m%d%H%M}", "15min"),
        ("time", lambda at: f"{at:%Y%m%d%H}", "1h"),
        ("date", lambda at: f"{at:%Y%m%d}", "1D"),
        ("time", lambda at: (at - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"), "15min"),
        ("time", lambda at: at.to_julian_date() - 1721058.5, "1s"),  # MATLAB's
        ("period", lambda at: f"{at:%Y-%m-%dT%H:%MZ}/{at + pd.Timedelta('1h'):%Y-%m-%dT%H:%MZ}", "1h"),
        ("day,period", lambda at: f"{at:%d.%m.%Y,%H:%M} - {at + pd.Timedelta('1h'):%H:%M}", "1h"),
        ("time", lambda at: f"{at + pd.Timedelta('1h')} CET", "1s"),
        ("time (UTC-05:30)", lambda at: at - pd.Timedelta("5.5h"), "1s"),
    ],
)
def test_times_in_other_spellings(title, spell, step):
    moments = pd.date_range("2024-03-25 00:00", periods=12, freq=step, unit="ns")
    assert table(f"{title},P", [f"{spell(at)},5" for at in moments]).time_ns.tolist() == moments.asi8.tolist()


@pytest.mark.parametrize(
    ("times_as_written", "message"),
    [
        ([739316 + n for n in ROWS], "MATLAB's day numbers or seconds"),
        ([3 * n for n in ROWS], "steps of 3"),
        ([150_000_000 + 20_000 * n for n in ROWS], "steps of 20000"),  # microseconds since a start, and not 1974
        ([f"03 04 2024 10:{n:02d}" for n in ROWS], "day first or month first"),
        ([*(f"15 Mar 2024 10:{n:02d}" for n in ROWS), "11:00"], "line 14: '11:00' is not a date"),
    ],
)
def test_unclear_times_are_not_guessed(times_as_written, message):
    with pytest.raises(BadInput, match=message):
        table("time,P", [f"{at},5" for at in times_as_written])


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("marks_the_change", [False, True])
def test_a_market_export_runs_evenly_through_a_change_of_clocks(day, marks_the_change):
    def spelt(at):
        return f"{at:%d/%m/%Y %H:%M}" + (f" ({at:%Z})" if marks_the_change and at.hour in (2, 3) else "")

    starts = pd.date_range(day, periods=24, freq="15min", tz="Europe/Berlin", unit="ns")
    rows = [f'"{spelt(at)} - {spelt(at + pd.Timedelta("15min"))}","BZN|DE","{n}","n/e"' for n, at in enumerate(starts)]
    if day == "2024-03-31" and not marks_the_change:
        rows.insert(8, '"31/03/2024 02:00 - 31/03/2024 02:15","BZN|DE","",""')
    read = recording('"MTU (CET/CEST)","Area","Solar [MW]","Marine [MW]"', rows)
    assert (read.time_ns.tolist(), read.values[0, :, 0].tolist()) == (starts.asi8.tolist(), list(range(24)))


def test_one_of_several_record_types_is_chosen():
    rows = ["I,GRID,PRICE,5,AT,RRP", *(f'D,GRID,PRICE,5,"2024/03/15 10:{n:02d}:00",55' for n in ROWS)]
    rows += ["I,GRID,LOAD,8,AT,MW", *(f'D,GRID,LOAD,8,"2024/03/15 10:{n:02d}:00",7000' for n in ROWS), "C,END,28"]
    for options in ({}, {"record_type": "D"}):
        with pytest.raises(BadInput, match=r"D,GRID,LOAD,8.* give --record-type D,GRID,PRICE,5"):
            table("C,REPORT,2024/03/16", rows, **options)
    read = table("C,REPORT,2024/03/16", rows, record_type="D,GRID,LOAD")
    assert (first_row(read), read.lines.tolist()) == ({"MW": 7000}, list(range(16, 28)))


def test_a_message_leads_to_record_types_that_are_words():
    rows = ["HEAD,1,AT,MW", *(f"DATA,1,2024/03/15 10:{n:02d}:00,55" for n in ROWS)]
    with pytest.raises(BadInput, match=r"line 2: .* give --record-type DATA"):
        table("FILE,REPORT", rows)
    assert first_row(table("FILE,REPORT", rows, record_type="DATA,1")) == {"MW": 55}


def test_thousands_that_only_another_column_shows_are_remarked_on():
    read = table("t;P;f", [f"{n};2.515;49,98" for n in ROWS])
    assert first_row(read) == {"P": 2515, "f": 49.98}
    assert "'P' are taken to group thousands" in read.doubts[0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("t.csv", "t,Öl (°C)\n0,5\n1,6"), ("t.jsonl", '{"t": 0, "Öl (°C)": 5}')])
def test_an_encoding_is_given_and_never_guessed(name, text, encoding):
    Path(name).write_text(text, encoding)
    with pytest.raises(BadInput, match=r"line 1: not UTF-8 text; .* give --encoding"):
        read_table(Path(name))
    assert read_table(Path(name), ReadOptions(encoding=encoding)).units == {"Öl (°C)": "°C"}


TICKS_S = np.arange(1000) / 50


def stalled(*spans_s):
    arrivals_s = TICKS_S.copy()
    for start_s, end_s in spans_s:
        held = (start_s <= TICKS_S) & (end_s > TICKS_S)
        arrivals_s[held] = end_s - 0.0001 * np.arange(held.sum(), 0, -1)
    return arrivals_s


@pytest.mark.parametrize(
    "arrivals_s",
    [
        stalled((2, 3), (7, 7.5), (10, 14)),
        stalled((4, 16)),
        stalled(*((n / 5, n / 5 + 0.2) for n in range(100))),
        np.round(stalled((2, 5)), 2),
        TICKS_S[np.random.default_rng(0).random(1000) > 0.2],
        TICKS_S[TICKS_S % 4 < 0.5],
        np.floor(TICKS_S * 10 + 1e-6) / 10,
    ],
    ids=["stalls", "one long stall", "batches", "a burst at one time", "losses", "pauses", "rounded"],
)
def test_the_rate_is_the_senders(arrivals_s):
    assert times.rate_of(np.rint(arrivals_s * 1e9).astype(np.int64)) == pytest.approx(50, rel=0.02)
