"""Excel workbooks as rows of cells, because people lay them out as freely as they do text."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from gridbench.core.errors import BadInput, unknown
from gridbench.ingest.files.cells import MAX_CELL_CHARS, MAX_COLUMNS, Cells, Row, check_unpacked, is_value, read_bytes
from gridbench.ingest.files.numbers import Typed
from gridbench.ingest.files.options import ReadOptions, ask

EXCEL_ROWS, LAST_EXCEL_DAY = 1_048_576, 2_957_000
# Empty cells take no room in the file, so a few far-flung ones could stand for billions.
LEAST_CELL_BYTES, ALWAYS_READ_CELLS = 5, 1_500_000


def read_excel(path: Path, options: ReadOptions) -> Cells:
    import openpyxl

    data = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(data) as archive:
            unpacked_bytes = sum(part.file_size for part in archive.infolist())
        check_unpacked(path, unpacked_bytes)
        reader = _SheetReader(path, ALWAYS_READ_CELLS + unpacked_bytes // LEAST_CELL_BYTES)
        book = openpyxl.load_workbook(data, read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            if _is_wanted(sheet.title, options):
                sheet.reset_dimensions()  # the stated ones are often wrong
                sheets[sheet.title] = reader.rows_of(sheet.title, sheet.iter_rows(values_only=True))
        book.close()
    except (BadInput, MemoryError):
        raise
    except Exception:  # its errors share no base class
        raise BadInput(f"{path}: not an Excel workbook that can be read; save it as .xlsx") from None
    return _the_sheet_with_data(path, sheets, book.sheetnames, options, reader)


def read_old_excel(path: Path, options: ReadOptions) -> Cells:
    import xlrd

    data = read_bytes(path)
    reader = _SheetReader(path, ALWAYS_READ_CELLS + len(data) // LEAST_CELL_BYTES)
    try:
        book = xlrd.open_workbook(file_contents=data, ragged_rows=True, logfile=io.StringIO())
    except Exception:  # its errors share no base class
        raise BadInput(f"{path}: not an Excel 97 workbook; if it is text or .xlsx, give it that ending") from None

    def value_of(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE and 0 <= cell.value < LAST_EXCEL_DAY:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code.get(cell.value, "#ERROR!")
        return int(cell.value) if cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer() else cell.value

    sheets = {
        sheet.name: reader.rows_of(sheet.name, (list(map(value_of, row)) for row in sheet.get_rows()))
        for sheet in book.sheets()
        if _is_wanted(sheet.name, options)
    }
    return _the_sheet_with_data(path, sheets, book.sheet_names(), options, reader)


def _is_wanted(sheet: str, options: ReadOptions) -> bool:
    return options.sheet is None or options.sheet.casefold() == sheet.casefold()


def _holds_data(rows: list[Row]) -> bool:
    with_values = (line for line, row in rows if any(map(is_value, row)))
    return len(list(islice(with_values, 2))) == 2


def _the_sheet_with_data(
    path: Path, sheets: dict[str, list[Row]], all_names: list[str], options: ReadOptions, reader: "_SheetReader"
) -> Cells:
    if not sheets:
        raise BadInput(f"{path}: {unknown('sheet', options.sheet, all_names)}")
    with_data = [name for name, rows in sheets.items() if _holds_data(rows)]
    if len(with_data) > 1:
        raise BadInput(f"{path}: the sheets {', '.join(with_data)} all hold data; {ask('sheet', with_data[0])}")
    name = (with_data or list(sheets))[0]
    width = max((len(row) for _, row in sheets[name]), default=0)
    reader.count(sum(width - len(row) for _, row in sheets[name]), name)
    return Cells([(line, row + [""] * (width - len(row))) for line, row in sheets[name]], "", f"Excel, sheet {name!r}")


class _SheetReader:
    def __init__(self, path: Path, most_cells: int) -> None:
        self._path, self._cells_left = path, most_cells

    def rows_of(self, sheet: str, cells: Iterable[Sequence[Any]]) -> list[Row]:
        rows = []
        for line, values in enumerate(cells, start=1):
            if line > EXCEL_ROWS:
                raise BadInput(f"{self._path}, sheet {sheet!r}: has a row past Excel's last, {EXCEL_ROWS:,}")
            self.count(len(values) or 1, sheet)
            row = list(map(_text, values))
            if any(row):
                self._check(row, f"{self._path}, sheet {sheet!r}, line {line}")
                rows.append((line, row[:MAX_COLUMNS]))
        return rows

    def count(self, cells: int, sheet: str) -> None:
        self._cells_left -= cells
        if self._cells_left < 0:
            raise BadInput(f"{self._path}, sheet {sheet!r}: nearly all its cells are empty; delete the far-flung ones")

    @staticmethod
    def _check(row: list[str], place: str) -> None:
        if any(row[MAX_COLUMNS:]):
            raise BadInput(f"{place}: more than the limit of {MAX_COLUMNS:,} columns")
        if max(map(len, row)) > MAX_CELL_CHARS:
            raise BadInput(f"{place}: a cell is longer than the limit of {MAX_CELL_CHARS:,} characters")


def _text(value: Any) -> str:
    if isinstance(value, datetime | time):
        return value.isoformat()
    if isinstance(value, int | float):
        return Typed(int(value) if isinstance(value, bool) else value)
    return "" if value is None else str(value).strip()
