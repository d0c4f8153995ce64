import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli, cli_json, shared

import gridbench
from gridbench.core.errors import BadInput
from gridbench.ingest.files import cells
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import as_contents, read_contents
from gridbench.ingest.files.table_reader import read_table
from gridbench.sim.plants.description import groups_of
from gridbench.sim.plants.ninebus.description import NINEBUS
from gridbench.sim.plants.registry import PLANTS

VALUES = [49.978, 50.012, 50.041]
START_NS = 1_724_081_162 * 10**9  # 2024-08-19 15:26:02


def read_recording(*arguments):
    return read_contents(*arguments).recordings[0]


def text(header="time,frequency", time="2024-08-19 15:26:0{}", between=",", decimal=".", end="\n"):
    rows = [time.format(n + 2) + between + str(value).replace(".", decimal) for n, value in enumerate(VALUES)]
    return end.join(filter(None, [header, *rows])) + end


def read(content, name="trace.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_recording(Path(name), ReadOptions(**options), groups_of(PLANTS))


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(end="\r\n"),
        "\ufeff" + text(),
        text(""),
        text("TIME;Frequency (Hz)", between=";", decimal=","),
        text("time\tf", between="\t"),
        text("time f", "2024-08-19T15:26:0{}Z", between="   "),
        "sep=;\n" + text("time;f", between=";"),
        "Bench 2\nSample rate,1\n\n" + text() + "\nTotal,150.031\n",
        "# exported by a logger\n" + text("time,frequency\ns,Hz"),
        text(end="\n\n,\n"),
        text(end=",,\n"),
        text("time,732"),
        text(time="19.08.2024 15:26:0{}"),
        text(time="8/19/2024 3:26:0{} PM"),
        text(time="19-Aug-2024 15:26:0{}"),
        text(time="2024-08-19T17:26:0{}+02:00"),
        text(time="2024081915260{}"),
        text(time="172408116{}"),
        text(time="172408116{}000"),
        text("date,time,frequency", "2024-08-19,15:26:0{}"),
        "\n".join(text().splitlines()[:1] + text().splitlines()[:0:-1]),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    recording = read(content)
    assert recording.values[0, :, 0].tolist() == VALUES
    assert (recording.time_ns.tolist(), recording.group.rate_hz) == ([START_NS + n * 10**9 for n in range(3)], 1)


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (text(time="02/08/2024 15:26:0{}"), "line 2: .* day first or month first", {"date_order": "dmy"}),
        ("frequency\n49.978\n50.012\n50.041\n", "no time column; give --rate", {"rate_hz": 1}),
        ("frequency\n49,978\n50,012\n50,041\n", "line 2: .* one number or two", {"decimal": ",", "rate_hz": 1}),
        ('t,f\n0,"49,978"\n1,"50,012"\n2,"50,041"\n', "line 2: .* decimals or thousands", {"decimal": ","}),
        ("t,f\n0,49.978\n100,50.012\n200,50.041\n", "seconds or milliseconds", {"time_unit": "ms"}),
        ("t,f\n0,-22\n1,12\n2,41\n", "give --unit mHz", {"unit": "mHz", "nominal_hz": 50}),
        ("t,a (mHz)\n0,-22\n1,12\n2,41\n", "give --nominal 50", {"nominal_hz": 50}),
    ],
)
def test_what_is_ambiguous_is_asked_for(content, message, option):
    with pytest.raises(BadInput, match=message):
        read(content)
    assert read(content, **option).values[0, :, 0] == pytest.approx(VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text().replace("49.978", "about 50"), "line 2: 'about 50' in column 'frequency' is not a number"),
        (text().replace("50.041", "#REF!"), "line 4: '#REF!'"),
        (text().replace("2024-08-19 15:26:02", "#REF!"), "line 2: '#REF!' is not a date"),
        (text().replace("50.012", "50.012,7"), "line 3: 3 cells"),
        (text().encode("utf-16"), "line 1: not UTF-8"),
        ("time,frequency\n", "no rows of numbers"),
        ("", "no rows of numbers"),
    ],
)
def test_a_bad_cell_is_refused_with_its_line(content, message):
    with pytest.raises(BadInput, match=f"trace.csv.*{message}"):
        read(content)


@pytest.mark.parametrize("row", range(3))
def test_a_missing_value_is_nan_and_keeps_its_row(row):
    values = read(text().replace(str(VALUES[row]), "n/a")).values[0, :, 0]
    assert np.isnan(values).tolist() == [n == row for n in range(3)]


def test_gzip_and_its_limit(monkeypatch):
    assert read(gzip.compress(text().encode()), "trace.csv.gz").values[0, :, 0].tolist() == VALUES
    monkeypatch.setattr(cells, "MAX_BYTES", 1000)
    with pytest.raises(BadInput, match="larger than the limit"):
        read(gzip.compress(b"1\n" * 10_000), "trace.csv.gz")


def test_inspect():
    Path("trace.csv").write_text(text())
    seen = cli_json("inspect", "trace.csv")
    assert (seen["rows"], seen["rate_hz"]) == (3, 1)
    assert seen["channels"]["frequency"] == pytest.approx(
        {"min": 49.978, "mean": 50.010333, "max": 50.041, "missing": 0, "unit": None}
    )
    assert "No such file" in cli("inspect", "gone.csv", code=2).stderr


@pytest.mark.parametrize(
    ("name", "rows", "column", "low", "high", "needs"),
    [
        ("multi_sensor_60hz_line_and_gen_trip.csv", 601, "system_median", 59.9532, 59.9907, {"rate_hz": 10}),
        (
            "multi_sensor_60hz_angles.csv",
            601,
            "source0",
            -3.1398,
            3.133,
            {"rate_hz": 10, "unit": "rad", "nominal_hz": 60},
        ),
        ("pmu_60hz_30fps_frequency_drop.csv", 4500, "Bus1.F", 59.770, 60.033, {}),
        ("gb_50hz_15s_blackout_2019-08-09.csv", 5757, "column3", 48.889, 50.246, {}),
        ("pmu_50hz_1s_semicolon_gaps.csv", 19305, "Freq phase A", 49.930, 50.107, {}),
        ("counter_60hz_epoch_headerless.csv.gz", 29292, "column2", 59.9485, 65.455, {}),
        ("fifteen_sites_1s_millihertz.csv", 3600, "CAP", -234.726, 209.288, {"unit": "mHz", "nominal_hz": 50}),
        ("europe_50hz_1s_full_day.csv.gz", 86400, "Hz", 49.9296, 50.0785, {}),
        ("enf_50hz_1s_short.csv", 517, "frequency", 49.978, 50.041, {}),
        ("gb_50hz_1min_dtm_f.csv", 12960, "f", 49.701, 50.265, {}),
        ("fdr_10hz/fdr_20210917_135800.csv", 1199, "frequency", 59.9773, 60.0267, {}),
    ],
)
def test_public_recordings_need_options_only_for_what_they_do_not_say(name, rows, column, low, high, needs):
    table = read_table(shared(f"frequency/{name}"), ReadOptions(**needs))
    channel = table.summary()["channels"][column]
    assert (len(table), channel["min"], channel["max"]) == pytest.approx((rows, low, high), abs=5e-4)
    assert np.nanmedian(as_contents(table, ReadOptions(**needs)).recordings[0].values[:, :, 0]) in (
        pytest.approx(f, abs=0.2) for f in (50, 60)
    )
    if "unit" in needs:
        assert "give --unit" in str(read_contents(table.path, ReadOptions(rate_hz=needs.get("rate_hz"))).remarks)
    for left_out in needs.keys() - {"unit"}:
        with pytest.raises(BadInput, match=left_out):
            read_recording(table.path, ReadOptions(**needs | {left_out: None}))


@pytest.mark.parametrize("name", ["trace.xlsx", "trace.parquet"])
def test_workbooks_and_parquet(name):
    frame = pd.DataFrame({"Time": pd.to_datetime(START_NS + np.arange(3) * 10**9), "Frequency (Hz)": VALUES})
    if name.endswith("xlsx"):
        with pd.ExcelWriter(name) as book:
            pd.DataFrame({"Notes": ["bench 2"]}).to_excel(book, sheet_name="About", index=False)
            frame.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    else:
        frame.to_parquet(name)
    recording = read_recording(Path(name))
    assert (recording.values[0, :, 0].tolist(), recording.time_ns[0], recording.group.rate_hz) == (VALUES, START_NS, 1)
    for suffix in ("xlsx", "parquet", "pcap"):
        with pytest.raises(BadInput, match=f"junk.{suffix}: not a"):
            read(text(), f"junk.{suffix}")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["Normal", "FAULT", "n/a"], ["normal", "fault", ""]),
        (["Normal.", "\uff46ault", "normal\0"], ["normal", "fault", "normal"]),
        (["0", "1", ""], ["normal", "1", ""]),
        (["0.0", "2.0", "1.0"], ["normal", "2", "1"]),
        (["Off", "on", "FALSE"], ["normal", "on", "normal"]),
    ],
)
def test_labels_as_people_write_them(cells, labels):
    rows = [f"{second},{value},{cell}" for second, (value, cell) in enumerate(zip(VALUES, cells, strict=True))]
    recording = read("\n".join(["t,bus 7,Label", *rows]), unit="Hz")
    assert (recording.group.streams, recording.truth[0].tolist()) == (["bus 7"], labels)


def grid_file(**titles):
    header = ",".join(["t", *(titles.get(name, name) for name in NINEBUS.units)])
    return "\n".join([header, *(f"{tick / 10}" + ",90" * len(NINEBUS.units) for tick in range(3))])


def test_a_plants_columns_keep_the_units_that_their_titles_give():
    recording = read(grid_file(delta2="Delta2 (deg)", p1="P1 [MW]", p2="p2 (kW)", q1="q1 (p.u.)"))
    units = {channel.name: channel.unit for channel in recording.group.channels}
    assert units == NINEBUS.units | {"p1": "MW", "p2": "kW"}
    assert recording.values[0, 0, 3:6] == pytest.approx([np.pi / 2, 90, 90])
    with pytest.raises(BadInput, match="it needs p1 in pu, but grid gives MW"):
        gridbench.replay("trace.csv", detectors=["ninebus-plain"])


@pytest.mark.parametrize(("title", "unit", "value"), [("V", "V", 1.02), ("V (kV)", "V", 1020), ("V (pu)", "pu", 1.02)])
def test_a_voltage_keeps_its_size(title, unit, value):
    recording = read(text(f"time,frequency,{title}", end=",1.02\n").replace(",1.02", "", 1))
    assert (recording.group.channels[1].unit, recording.values[0, 0, 1]) == (unit, pytest.approx(value))
