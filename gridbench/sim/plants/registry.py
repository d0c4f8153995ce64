"""The built-in plants."""

from importlib import import_module
from pathlib import Path

from gridbench.errors import BadInput, unknown
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.grid.cases.reading import read_case
from gridbench.sim.plants.grid.description import GridDescription, describe_grid

# Each is a folder here whose module `description` has a DESCRIPTION. A device that could serve any takes the first.
_NAMES = ("ninebus", "ieee14", "pressurizer", "outlet", "kundur", "ieee39", "microgrid")

PLANTS: Plants = {name: import_module(f"gridbench.sim.plants.{name}.description").DESCRIPTION for name in _NAMES}

GRIDS = {name: plant for name, plant in PLANTS.items() if isinstance(plant, GridDescription)}


def load_grid(name: str, case: str, dynamics: Path | None, folder: Path = Path()) -> tuple[GridDescription, str]:
    """The plant of a case file or a built-in case, and a reference to that case which holds from any folder."""
    if case in GRIDS:
        built_in = GRIDS[case].grid.case
        return describe_grid(name, read_case(Path(built_in.origin), dynamics) if dynamics else built_in), case
    path = folder / Path(case).expanduser()
    if not path.is_file():
        raise BadInput(f"there is no file {path}, and {unknown('built-in grid', case, GRIDS)}")
    return describe_grid(name, read_case(path, dynamics)), str(path.resolve())
