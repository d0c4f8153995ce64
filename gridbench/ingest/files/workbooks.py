"""Excel and Parquet files as text cells, so that every table is understood in one way."""

import zipfile
from datetime import datetime, time
from pathlib import Path
from typing import Any

from gridbench.errors import BadInput, unknown
from gridbench.ingest.files.cells import MAX_BYTES, Cells, filled, is_value, too_large
from gridbench.ingest.files.options import ReadOptions, ask

MAX_CELLS = 30_000_000


def _text(value: Any) -> str:
    if isinstance(value, datetime | time):
        return value.isoformat()
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()


def read_excel(path: Path, options: ReadOptions) -> Cells:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise too_large(path)
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            if options.sheet is None or options.sheet.casefold() == sheet.title.casefold():
                sheet.reset_dimensions()  # the stated ones are often wrong
                rows = enumerate(sheet.iter_rows(values_only=True), start=1)
                sheets[sheet.title] = filled(path, [(line, list(map(_text, row))) for line, row in rows])
        book.close()
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise BadInput(f"{path}: not an Excel workbook that can be read; save it as .xlsx") from None
    if not sheets:
        raise BadInput(f"{path}: {unknown('sheet', options.sheet, book.sheetnames)}")
    with_data = [name for name, rows in sheets.items() if sum(any(map(is_value, row)) for _, row in rows[:50]) > 1]
    if len(with_data) > 1:
        raise BadInput(f"{path}: the sheets {', '.join(with_data)} all hold data; {ask('sheet', with_data[0])}")
    name = (with_data or list(sheets))[0]
    width = max((len(row) for _, row in sheets[name]), default=0)
    return Cells([(line, row + [""] * (width - len(row))) for line, row in sheets[name]], "", f"Excel, sheet {name!r}")


def read_parquet(path: Path, _options: ReadOptions) -> Cells:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise BadInput(f"{path}: more than the limit of {MAX_CELLS:,} cells; split it")
        table = file.read()
    except (OSError, pyarrow.ArrowException) as error:
        raise BadInput(f"{path}: not a Parquet file that can be read: {error}") from None
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    rows = zip(*(map(_text, column.to_pylist()) for column in table.columns), strict=True)
    return Cells(
        filled(path, [(0, names), *((line, list(row)) for line, row in enumerate(rows, start=1))]), "", "Parquet"
    )
