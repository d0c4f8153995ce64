"""COMTRADE records of each revision and type of data, packed here by the standard's layout."""

import struct
from pathlib import Path

import numpy as np
import pytest

from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table_reader import read_table

CODES = {"BINARY": "h", "BINARY32": "i", "FLOAT32": "f"}
STATUS_BITS = 18  # so that they take two words


def record(values=(2, 4, 6, 8), revision=1999, kind="ASCII", numbers=None, stamps=None, **lines):
    """Give a configuration and its data. The last status bit is set in every other sample."""
    described = {
        "station": "S,D" if revision == 1991 else f"S,D,{revision}",
        "counts": f"{STATUS_BITS + 1},1A,{STATUS_BITS}D",
        "analog": "1,P,,,MW,0.5,1,0,-32767,32767" + ("" if revision == 1991 else ",1,1,P"),
        "status": "\r\n".join(f"{bit},S{bit},,,0" for bit in range(1, STATUS_BITS + 1)),
        "frequency": "50",
        "rates": f"1\r\n10,{len(values)}",
        "start": "04/03/2024,10:00:00.000000",
        "trigger": "04/03/2024,10:00:00.000000",
        "kind": kind,
        "multiplier": "1",
    }
    stamps = stamps or range(0, 10**7, 10**5)
    rows = list(zip(numbers or range(1, 100), stamps, values, [0, 1] * 50, strict=False))
    if kind == "ASCII":
        data = "".join(f"{n},{at},{value}{',0' * (STATUS_BITS - 1)},{bit}\r\n" for n, at, value, bit in rows).encode()
    else:
        data = b"".join(struct.pack(f"<II{CODES[kind]}HH", n, at, value, 0, bit << 1) for n, at, value, bit in rows)
    return "\r\n".join([*(described | lines).values(), ""]).encode(), data


def read(parts, suffix=".cfg", **options):
    cfg, dat = parts
    if suffix == ".cff":
        cfg = b"\xef\xbb\xbf--- file type: CFG ---\r\n" + cfg + b"--- file type: DAT X: 9 ---\r\n" + dat + b"\r\n"
    Path("r.dat").write_bytes(dat)
    Path(f"r{suffix}").write_bytes(cfg)
    return read_table(Path(f"r{suffix}"), ReadOptions(**options))


def seconds(table):
    return ((table.time_ns - table.time_ns[0]) / 1e9).tolist()


@pytest.mark.parametrize("suffix", [".cfg", ".cff"])
@pytest.mark.parametrize(
    ("revision", "kind", "mark", "reading"),
    [
        (1991, "ASCII", 999999, -1),
        (1991, "ASCII", "", -1),
        (1999, "ASCII", " 99999", -1),
        (2001, "ASCII", 99999, -32768),
        (2013, "ASCII", "", -1),
        (2013, "ASCII", 99999, -1),  # far beyond the channel's range
        (1991, "BINARY", -1, -32768),
        (1999, "BINARY", -32768, -1),
        (2013, "BINARY", -32768, -1),
        (2013, "BINARY32", -(2**31), -32768),
        (2013, "FLOAT32", -3.4028235e38, 99999),
        (2013, "FLOAT32", float("nan"), -32768),
    ],
)
def test_a_mark_is_missing_and_a_reading_like_it_is_not(revision, kind, mark, reading, suffix):
    table = read(record([2, mark, reading, 8], revision, kind), suffix)
    assert table.numbers["P"] == pytest.approx([2, np.nan, reading / 2 + 1, 5], nan_ok=True)
    assert (table.numbers["S17"].tolist(), table.numbers["S18"].tolist()) == ([0] * 4, [0, 1, 0, 1])
    assert seconds(table) == [0, 0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("changes", "expected_s", "remark"),
    [
        ({"rates": "2\r\n10,2\r\n5,4", "stamps": [0] * 4}, [0, 0.1, 0.3, 0.5], None),
        ({"rates": "2\r\n10,2\r\n5,2", "stamps": [0] * 4}, [0, 0.1, 0.3, 0.5], None),
        ({"rates": "0\r\n0,4", "multiplier": "2.0"}, [0, 0.2, 0.4, 0.6], None),
        ({"rates": "0\r\n0,4", "start": "04/03/2024,10:00:00.000000000"}, [0, 1e-4, 2e-4, 3e-4], None),
        ({"rates": "0\r\n0,4", "stamps": [n * 2 * 10**9 % 2**32 for n in range(4)]}, [0, 2000, 4000, 6000], None),
        ({"numbers": [1, 2, 4, 5], "stamps": [2**32 - 1] * 4}, [0, 0.1, 0.3, 0.4], None),
        ({"numbers": [1] * 4}, [0, 0.1, 0.2, 0.3], "timed by their order"),
        ({"rates": "1\r\n20,4"}, [0, 0.05, 0.1, 0.15], "stamps span 0.3 s"),
        ({"rates": "1\r\n10,3", "numbers": [1, 2, 3, 77]}, [0, 0.1, 0.2], "The rest are left out"),
    ],
)
def test_the_samples_times(changes, expected_s, remark):
    table = read(record(kind="BINARY", **changes))
    assert seconds(table) == pytest.approx(expected_s)
    assert [remark in doubt for doubt in table.doubts] == ([True] if remark else [])


@pytest.mark.parametrize(
    ("changes", "options", "first_time"),
    [
        ({}, {}, "2024-03-04T10:00:00.000Z"),
        ({}, {"date_order": "mdy"}, "2024-04-03T10:00:00.000Z"),
        ({"revision": 1991, "start": "04/03/98, 1:56:6.25"}, {}, "1998-04-03T01:56:06.250Z"),
        ({"start": "03/15/2024,10:00:00"}, {}, "2024-03-15T10:00:00.000Z"),
        ({"revision": 2013, "zone": "-5h30,-5h30"}, {}, "2024-03-04T15:30:00.000Z"),
        ({"start": "00/00/0000,00:00:00.000000"}, {}, "0 s"),
    ],
)
def test_the_first_samples_time(changes, options, first_time):
    assert read(record(**changes), **options).summary()["first_time"] == first_time


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analog": "1,P,,,MW,0,5,1,0,-32767,32767,1,1,P"}, "r.cfg, line 3: .* 14 fields"),
        ({"analog": "1,P,,,MW,,1,0,-32767,32767,1,1,P"}, "r.cfg, line 3: '' cannot be the multiplier of 'P'"),
        ({"counts": "18,1A,17D"}, "r.cfg, line 21: .* more channels"),
        ({"start": "04/03/2024,11:28:18581309.000"}, "r.cfg, line 25: .* is not a time of day"),
        ({"values": [2, "4x", 6, 8]}, "r.dat, line 2: '4x' is not a number"),
        ({"values": [2, "4,5", 6, 8]}, "r.dat, line 2: 22 fields"),
        ({"rates": "0\r\n0,4", "stamps": [0, "", 2, 3]}, "sample 2 a possible time"),
    ],
)
def test_a_fault_is_named_with_its_place(changes, message):
    with pytest.raises(BadInput, match=message):
        read(record(**changes))
