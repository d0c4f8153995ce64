"""A long text file is read by Arrow, and must read like a short one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import same

from gridbench.core.errors import BadInput
from gridbench.ingest.files import long_texts
from gridbench.ingest.files.table_reader import read_table

ROWS = 3000
HERTZ = (50 + np.random.default_rng(0).normal(0, 0.02, ROWS)).round(4)
TIMES = pd.Timestamp("2024-08-19 23:59:00") + pd.to_timedelta(np.arange(ROWS) * 100, "ms")


def lines(time="%Y-%m-%d %H:%M:%S.%f", between=",", decimal="."):
    rows = zip(TIMES.strftime(time), HERTZ.tolist(), np.where(np.arange(ROWS) % 500 < 50, "dip", "normal"), strict=True)
    cells = ((at, str(value).replace(".", decimal), label) for at, value, label in rows)
    return [between.join(row) for row in (("time", "frequency", "label"), *cells)]


def with_lines(extra):
    rows = lines()
    for place, line in extra.items():
        rows.insert(place, line)
    return rows


@pytest.fixture
def read(monkeypatch):
    """With small pieces, so that a test's file counts as long."""

    def read(rows, end="\n", is_long=True):
        monkeypatch.setattr(long_texts, "END_BYTES", 8000 if is_long else 10**9)
        monkeypatch.setattr(long_texts, "PIECE_BYTES", 5000)
        Path("long.csv").write_text(end.join(rows) + end, newline="")
        return read_table(Path("long.csv"))

    return read


@pytest.mark.parametrize(
    ("rows", "end"),
    [
        (lines(), "\n"),
        (lines("%Y-%m-%dT%H:%M:%S.%fZ"), "\r\n"),
        (lines("%d.%m.%Y %H:%M:%S,%f", ";", ","), "\r\n"),
        (lines("%m/%d/%Y %I:%M:%S.%f %p", "\t"), "\n"),
        (lines("%Y-%m-%dT%H:%M:%S.%f", "   "), "\n"),
        ([f"\ufeff{line}," for line in lines(between=", ")], "\n"),
        (['"' + line.replace(",", '","') + '"' for line in lines()], "\n"),
        (["A title", "", *with_lines({900: "", 1400: "# restarted", 1401: lines()[0], 2000: ",,"}), "End"], "\n"),
        (
            [line.replace("dip", '"a\ndip"') if 1000 < place < 2000 else line for place, line in enumerate(lines())],
            "\n",
        ),
    ],
)
def test_it_reads_like_a_short_file(read, rows, end):
    long, short = read(rows, end), read(rows, end, is_long=False)
    assert same(long.numbers["frequency"], HERTZ)
    assert same(long.time_ns, TIMES.as_unit("ns").asi8)
    assert same(long.lines, short.lines)
    assert long.summary() == short.summary()
    assert long.summary()["first_time"] == "2024-08-19T23:59:00.000Z"


def test_missing_cells_and_units_in_cells_are_understood(read):
    rows = lines()
    rows[1500], rows[1501] = (
        rows[place].replace(str(HERTZ[place - 1]), cell) for place, cell in ((1500, "n/a"), (1501, ""))
    )
    assert np.flatnonzero(np.isnan(read(rows).numbers["frequency"])).tolist() == [1499, 1500]
    table = read([rows[0], *(line.replace(",normal", " Hz,normal").replace(",dip", " Hz,dip") for line in lines()[1:])])
    assert same(table.numbers["frequency"], HERTZ)
    assert table.units == {"frequency": "Hz"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2024-08-20 00:01:30,5O.1,normal", "'5O.1' in column 'frequency' is not a number"),
        ("2024-08-20 00:01:30,50.1,normal,7", "4 cells"),
        ("2024-13-45 00:01:30,50.1,normal", "is not a date or a time"),
    ],
)
def test_a_bad_line_in_the_middle_is_named(read, line, message):
    with pytest.raises(BadInput, match=f"line 1702: .*{message}"):
        read(with_lines({700: "", 1701: line}))


@pytest.mark.parametrize("is_long", [True, False])
@pytest.mark.parametrize(
    ("usual", "rare", "expected"),
    [("900 W", "1.20 kW", 1200), ("900", "1,234", 1.234), ("900", "0,5", 0.5), ("", "7", 7)],
)
def test_one_cell_in_the_middle_is_read_rightly(read, usual, rare, expected, is_long):
    rows = [f"{row};{rare if row == 1501 else usual};1" for row in range(ROWS)]
    assert read(["t;P;Q", *rows], is_long=is_long).numbers["P"][1501] == expected


@pytest.mark.parametrize("is_long", [True, False])
def test_cells_at_even_steps_do_not_decide_for_all(read, is_long):
    rows = [f"{row},{row if row % 15 else 'off'},1" for row in range(ROWS)]
    with pytest.raises(BadInput, match="line 2: 'off' in column 'P' is not a number"):
        read(["t,P,Q", *rows], is_long=is_long)
    rows = [f"{row},{'off' if row % 15 else row},1" for row in range(ROWS)]
    assert list(read(["t,P,Q", *rows], is_long=is_long).texts) == ["P"]


@pytest.mark.parametrize("is_long", [True, False])
def test_a_time_column_is_not_judged_by_its_middle_cell(read, is_long):
    rows = lines()
    rows[1 + ROWS // 2] = ",50.1,normal"
    with pytest.raises(BadInput, match="line 1502: '' is not a date"):
        read(rows, is_long=is_long)
