"""The options that say how to read a recording or a table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gridbench.cli.options.groups import option_group, options


def _read_options(**given: Any) -> Any:
    from gridbench.ingest.files.options import ReadOptions

    return options(ReadOptions, **given)


def _reads_files(map_flag: str) -> Callable[[Any], Any]:
    return option_group(
        "reading",
        "Reading a file",
        _read_options,
        rate_hz=(float, "--rate", "Samples a second, for a file with no time column."),
        columns=(list[str], "--columns", "A column that holds readings, or a pattern. May be repeated."),
        unit=(str, "--unit", "They give the frequency, in Hz, mHz, rad/s, rad or deg; or none does."),
        angle_unit=(str, "--angle-unit", "Of the angle that goes with a frequency: rad or deg."),
        sensor_column=(str, "--sensor-column", "The column that names each row's sensor, or none."),
        nominal_hz=(float, "--nominal", "The grid's frequency, for deviations or angles."),
        time_column=(str, "--time-column", "The column that holds the time."),
        time_unit=(str, "--time-unit", "The unit of a numeric time: s, ms, us, ns, min, h; or excel or matlab days."),
        date_order=(str, "--date-order", "dmy, mdy or ymd."),
        decimal=(str, "--decimal", "The decimal mark: . or ,"),
        encoding=(str, "--encoding", "The encoding of a text that is not UTF-8, such as cp1252."),
        sheet=(str, "--sheet", "The sheet of a workbook."),
        record_type=(str, "--record-type", "The cells with which the wanted lines begin, such as D,PLANT."),
        unnamed_column=(str, "--unnamed-column", "Which column a short header leaves out: first or last."),
        map=(Path, map_flag, "The map of the device in a capture of IEC 104, DNP3 or GOOSE."),
        device=(str, "--device", "The one device of such a capture to read."),
        expire=(str, "--expire", "How long it may be silent before its values are missing, such as 2min."),
        invalid=(str, "--invalid", "With keep, read the values that it marks as invalid."),
    )


reads_files = _reads_files("--map")
reads_files_beside_a_map = _reads_files("--recording-map")  # for a command whose own `--map` is that of an emulator
