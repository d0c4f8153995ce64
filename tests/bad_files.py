"""Small files that stand for far more. Each maker returns a command for its file, and the words of the refusal."""

import gzip
import io
import json
import shutil
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet

from gridbench.models import files


def workbook(rows, cause):
    plain = io.BytesIO()
    openpyxl.Workbook().save(plain)
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    cells = "".join(f'<row r="{row}"><c r="{column}{row}"><v>50</v></c></row>' for column, row in rows)
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            sheet = f'<worksheet xmlns="{space}"><sheetData>{cells}</sheetData></worksheet>'
            new.writestr(name, sheet if name.endswith("sheet1.xml") else old.read(name))
    return ["inspect", "book.xlsx"], cause


def packed(line):
    Path("lines.csv.gz").write_bytes(gzip.compress(line * (100_000_000 // len(line)), 6))
    return ["inspect", "lines.csv.gz"], "100 times its size"


def equal_rows():
    pyarrow.parquet.write_table(pa.table({"frequency": np.full(29_000_000, 50, np.int8)}), "rows.parquet")
    return ["inspect", "rows.parquet"], "10,000,000 rows"


def long_string(text, cause):
    notes = pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), [text])
    table = pa.table({"frequency": np.full(200_000, 50.0), "note": notes})
    pyarrow.parquet.write_table(table, "text.parquet", store_schema=False)
    return ["inspect", "text.parquet"], cause


def drill(text, cause):
    Path("drill.yaml").write_text(f"bench: ninebus\nduration: 20s\n{text}\n")
    return ["drill", "drill.yaml"], cause


def card(cause, **changes):
    file = shutil.copytree(files.locate("ninebus-plain"), "model") + "/model.json"
    text = json.dumps(json.loads(Path(file).read_text()) | changes)
    levels = changes.get("training", {}).get("levels", 0)
    Path(file).write_text(text.replace(f'"levels": {levels}', f'"levels": {"[" * levels}{"]" * levels}'))
    return [*drill("", "")[0], "--detector", "plain=model"], cause


LAUGHS = "&l0 [1], " + ", ".join(f"&l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12))
FAULTS = "{event: corridor_fault, corridor: 1-2, repeat: 10000, every: 1us}"
MAKERS = {
    "a cell in row 2,000,000,000": partial(workbook, [("A", 1), ("A", 2_000_000_000)], "past Excel's last"),
    "a cell in column XFD on every row": partial(workbook, [("XFD", n) for n in range(1, 20_000)], "5,000 columns"),
    "a cell in column GAA on every row": partial(workbook, [("GAA", n) for n in range(1, 20_000)], "cells are empty"),
    "100 MB of blank lines, packed": partial(packed, b"\n"),
    "100 MB of two-digit lines, packed": partial(packed, b"50\n"),
    "29 million equal rows of Parquet": equal_rows,
    "a repeated string of 1 MB in Parquet": partial(long_string, "x" * 1_000_000, "10,000 characters"),
    "a repeated string of 10 kB in Parquet": partial(long_string, "x,y." * 2500, None),
    "a repeated date of 10 kB in Parquet": partial(long_string, f"2020-01-01 {'x' * 9000}", "too long for a time"),
    "aliases inside a key": partial(drill, f"? [{LAUGHS}]\n: 1", "a key must be plain text"),
    "a long text under many aliases": partial(drill, f"about: &a {'x' * 100_000}\nholds: [{'*a, ' * 9000}]", "expand"),
    "10,000 faults a microsecond apart": partial(drill, f"timeline: [{FAULTS}]", "faster than the samples come"),
    "a card of 500 levels": partial(card, "20 levels", training={"levels": 500}),
    "a card of 100,000 levels": partial(card, "20 levels", training={"levels": 100_000}),
    "a card at 1e-6 Hz": partial(card, "rate_hz: should be greater", rate_hz=1e-6),
    "a card at 1e-4 Hz": partial(card, "its window spans 90,000 s", rate_hz=1e-4),
}
