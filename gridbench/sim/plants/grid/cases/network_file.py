"""The network files that gridbench reads, by their suffixes."""

from collections.abc import Callable
from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.cases.matpower import matpower_case
from gridbench.sim.plants.grid.cases.psse import psse_case
from gridbench.sim.plants.grid.cases.raw_file import read_raw, read_rawx

FORMATS: dict[str, Callable[[Path], Case]] = {
    ".raw": lambda path: psse_case(path, read_raw(path)),
    ".rawx": lambda path: psse_case(path, read_rawx(path)),
    ".m": matpower_case,
}


def read_network(path: Path) -> Case:
    if path.suffix.lower() not in FORMATS:
        raise BadInput(f"{path}: a network is a PSS/E .raw or .rawx file, or a MATPOWER .m file")
    return FORMATS[path.suffix.lower()](path)
