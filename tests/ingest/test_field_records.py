"""The tables and records of ../shared/cases/field, each with its right result."""

from pathlib import Path

import numpy as np
import pytest
from support import cli_json, samples, shared

import gridbench
from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import describe_file, read_contents


def case(name):
    return shared(f"../cases/field/{name}")


def inspect(name, **options):
    return describe_file(case(name), ReadOptions(**options), [])


def recording(name, **options):
    (only,) = read_contents(case(name), ReadOptions(**options)).recordings
    return only


def ranges(shown):
    return {name: (channel["min"], channel["max"]) for name, channel in shown["channels"].items()}


def test_row_names_shift_no_name():
    expected = {"voltage": (229.4, 232.3), "current": (3.71, 4.4), "power": (0.825, 1.019)}
    assert ranges(inspect("row_names.csv")) == expected


def test_a_stall_and_its_burst_change_no_rate_and_lose_no_sample():
    shown = inspect("stall_and_burst.csv")
    assert (shown["rate_hz"], shown["rows"], shown["duration_s"]) == (50, 300, pytest.approx(5.98, abs=1e-3))
    summary = gridbench.replay(case("stall_and_burst.csv"), report=False)
    assert summary["streams"] == {"outlet": {"received": 300, "stored": 300, "rejected": {}, "missed": 0}}
    assert "rows came late" in str(summary["remarks"])


def test_an_encoding_is_asked_for():
    with pytest.raises(BadInput, match=r"line 3: not UTF-8 text; .* give --encoding"):
        inspect("cp1251.cfg")
    assert cli_json("inspect", case("cp1251.cfg"), "--encoding", "cp1251")["channels"]["Частота"]["unit"] == "Гц"


@pytest.mark.parametrize("name", ["counted_from_zero", "padded", "blank_lines", "whole_seconds", "empty_value"])
def test_comtrade_records_as_recorders_write_them(name):
    shown = inspect(f"{name}.cfg")
    assert (shown["rows"], shown["rate_hz"], shown["first_time"]) == (100, 50, "2021-02-13T10:00:00.000Z")
    assert ranges(shown)["FREQ"] == pytest.approx((49.802, 50))
    assert shown["channels"]["VA"]["missing"] == (1 if name == "empty_value" else 0)
    assert ("configuration says 99" in str(shown["remarks"])) == (name == "counted_from_zero")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("missing_1991.cfg", [50, np.nan, 50, 50.01]),
        ("missing_1999.cfg", [50, np.nan, 50, 50.01]),
        ("large_2013.cfg", [999.98, 999.99, 1000, 1000.01]),
    ],
)
def test_each_revision_has_its_own_mark_for_a_missing_value(name, values):
    assert recording(name).values[0, :, 0] == pytest.approx(values, nan_ok=True)
    assert inspect(name)["first_time"] == "2024-03-05T12:00:00.000Z"


def test_hyphens_join_a_sensors_columns():
    summary = gridbench.replay(case("hyphens.csv"), detectors=["disturbance"], report=False)
    assert list(summary["streams"]) == ["outlet/bus-1", "outlet/bus-2"]
    assert samples(summary["run"]).clean[:2, :2].tolist() == [[60.0029, 1.0111], [59.9978, 0.9886]]


@pytest.mark.parametrize(
    ("name", "rows", "minutes", "first_time"),
    [
        ("spaced_dates.csv", 18, 10, "2024-03-15T10:00"),
        ("intervals.csv", 12, 15, "2024-03-15T10:00"),
        ("datenum.mat", 200, 15, "2024-03-05T00:00"),
    ],
)
def test_times_in_other_forms(name, rows, minutes, first_time):
    expected = np.datetime64(first_time, "ns") + np.arange(rows) * np.timedelta64(minutes, "m")
    assert recording(name).time_ns.tolist() == expected.astype(np.int64).tolist()


@pytest.mark.parametrize("options", [{}, {"record_type": "D"}])
def test_record_types(options):
    read = recording("record_types.csv", **options)
    assert (read.group.streams, read.group.channel_names, read.values.shape) == (["A1", "B1"], ["MW"], (2, 10, 1))
    assert read.values[:, 0, 0].tolist() == [37.26, 41.93]


def test_units_in_cells():
    read = recording("units_in_cells.csv")
    assert (read.group.channels[0].name, read.group.channels[0].unit, read.values[0, 2, 0]) == ("Level", "m", 2.482)


def test_signals_of_one_label_are_both_kept():
    assert ranges(inspect("same_labels.mat")) == {"Vrms": (1, 1), "Vrms.1": (2, 2)}


def test_a_prefix_keeps_its_letter_case():
    read = recording("milliwatts.csv")
    assert [channel.unit for channel in read.group.channels] == ["mW", "MHz", "mA"]
    assert read.values[0, 0].tolist() == [5, 868, 3]


def test_mixed_prefixes_are_brought_to_one():
    read = recording("mixed_prefixes.csv")
    assert (read.group.channels[0].unit, read.values[0, 500:505, 0].tolist()) == ("W", [900, 1200, 1200, 1200, 900])


def test_an_influx_export_with_a_field_of_text():
    shown, read = inspect("influx_with_text.csv"), recording("influx_with_text.csv")
    assert (ranges(shown)["frequency"], shown["text_columns"]["truth"]) == ((60, 60.019), {"normal": 20})
    assert (read.group.channel_names[0], read.truth.tolist()) == ("frequency", [["normal"] * 20])


def test_whole_number_times_are_asked_about():
    with pytest.raises(BadInput, match="steps of 2 could be seconds or milliseconds; give --time-unit"):
        inspect("whole_number_times.csv")
    assert inspect("whole_number_times.csv", time_unit="ms")["rate_hz"] == 500


def test_a_spreadsheets_day_numbers_beside_a_clock_column_keep_their_date():
    rows = ["45366,23:30:00,1", "45366,23:45:00,2", "45367,00:00:00,3", "45367,00:15:00,4"]
    Path("days.csv").write_text("\n".join(["Date,Time,level (m)", *rows]))
    run = gridbench.replay("days.csv", report=False)["run"]
    stored = gridbench.read_run(run)
    assert stored.channel.unique().tolist() == ["level"]
    assert str(stored.time[2]) == "2024-03-16 00:00:00+00:00"
