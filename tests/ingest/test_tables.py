import gzip
from pathlib import Path

import numpy as np
import pytest
from support import cli, cli_json

from gridbench.errors import BadInput
from gridbench.ingest.files import cells
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_recording

VALUES = [49.978, 50.012, 50.041]
START_NS = 1_724_081_162 * 10**9  # 2024-08-19 15:26:02


def text(header="time,frequency", time="2024-08-19 15:26:0{}", between=",", decimal=".", end="\n"):
    rows = [time.format(n + 2) + between + str(value).replace(".", decimal) for n, value in enumerate(VALUES)]
    return end.join(filter(None, [header, *rows])) + end


def read(content, name="trace.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_recording(Path(name), ReadOptions(**options))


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
    assert recording.values[:, 0, 0].tolist() == VALUES
    assert (recording.time_ns.tolist(), recording.rate_hz) == ([START_NS + n * 10**9 for n in range(3)], 1)


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        (text(time="02/08/2024 15:26:0{}"), "line 2: .* day first or month first", {"date_order": "dmy"}),
        ("frequency\n49.978\n50.012\n50.041\n", "no time column; give --rate", {"rate_hz": 1}),
        ("frequency\n49,978\n50,012\n50,041\n", "line 2: .* one number or two", {"decimal": ",", "rate_hz": 1}),
        ('t,f\n0,"49,978"\n1,"50,012"\n2,"50,041"\n', "line 2: .* decimals or thousands", {"decimal": ","}),
        ("t,f\n0,49.978\n100,50.012\n200,50.041\n", "seconds or milliseconds", {"time_unit": "ms"}),
        ("t,a\n0,-22\n1,12\n2,41\n", "give --unit mHz", {"unit": "mHz", "nominal_hz": 50}),
        ("t,a (mHz)\n0,-22\n1,12\n2,41\n", "give --nominal 50", {"nominal_hz": 50}),
    ],
)
def test_what_is_ambiguous_is_asked_for(content, message, option):
    with pytest.raises(BadInput, match=message):
        read(content)
    assert read(content, **option).values[:, 0, 0] == pytest.approx(VALUES)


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
    values = read(text().replace(str(VALUES[row]), "n/a")).values[:, 0, 0]
    assert np.isnan(values).tolist() == [n == row for n in range(3)]


def test_gzip_and_its_limit(monkeypatch):
    assert read(gzip.compress(text().encode()), "trace.csv.gz").values[:, 0, 0].tolist() == VALUES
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
