"""A damaged file is read or refused in our own words. No library's exception or warning gets out."""

import random
import re
import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest
from support import shared

from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import describe_file

JUNK = [b"", b"x", b"-1", b"0", b"1e308", b"nan", b"9" * 30, b'"', b"\xff", b"\0", b"99/99/9999", b"10:00", b"5 kW"]
TEXTS = [
    *(f"field/{name}.csv" for name in ("row_names", "intervals", "record_types", "influx_with_text", "units_in_cells")),
    *(f"field/{name}" for name in ("missing_1991.cfg", "padded.cfg", "large_2013.cfg", "empty_value.dat")),
    *(f"files/{name}" for name in ("record.cff", "log.jsonl")),
]
PYTHONS_WORDS = re.compile(r"Error|literal|could not convert|NoneType|index|thrift|Expecting|decompress")


def damaged(data, rng, is_text):
    place = rng.randrange(len(data))
    if rng.random() < 0.15:
        return data[:place]
    if not is_text:
        return data[:place] + bytes([rng.choice([0, 255, rng.randrange(256)])]) + data[place + 1 :]
    pieces = re.split(rb"(\n)" if rng.random() < 0.3 else rb"([,;\n])", data)
    pieces[2 * rng.randrange(min(len(pieces) // 2, 60))] = rng.choice(JUNK)
    return b"".join(pieces)


def check_damage(path, tries, is_text):
    sound, rng, refusals = path.read_bytes(), random.Random(0), []
    for _ in range(tries):
        path.write_bytes(damaged(sound, rng, is_text))
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                describe_file(path, ReadOptions(), [])
        except BadInput as error:
            refusals.append(str(error))
    assert refusals
    assert [text for text in refusals if PYTHONS_WORDS.search(text) or not text.startswith(path.stem)] == []


@pytest.mark.parametrize("name", TEXTS)
def test_text(name):
    sound = shared(f"../cases/{name}")
    for path in sound.parent.glob(f"{sound.stem}.*"):
        shutil.copyfile(path, path.name)
    check_damage(Path(sound.name), 40, is_text=True)


@pytest.mark.parametrize(
    ("name", "save"), [("t.parquet", "to_parquet"), ("t.xlsx", "to_excel"), ("t.csv.gz", "to_csv")]
)
def test_packed_tables(name, save):
    frame = pd.DataFrame({"time": pd.date_range("2024-03-15", periods=12, freq="s"), "f": 50.01, "state": "on"})
    getattr(frame, save)(name)
    check_damage(Path(name), 100, is_text=False)


def test_a_matlab_file_that_crashes_scipy():
    data = shared("../cases/field/datenum.mat").read_bytes()
    type_of_values = data.index(b"time") + 4
    Path("t.mat").write_bytes(data[:type_of_values] + b"\x0e" + data[type_of_values + 1 :])
    with pytest.raises(BadInput, match=r"t\.mat: not a MATLAB file, or one that is damaged"):
        describe_file(Path("t.mat"), ReadOptions(), [])
