"""The built-in plants."""

from importlib import import_module
from pathlib import Path

from gridbench.core.errors import BadInput, unknown
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.grid.cases.comparison import remarks_for_a_run
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.cases.reading import read_case
from gridbench.sim.plants.grid.description import GridDescription, describe_grid

# Each is a folder here whose module `description` has a DESCRIPTION. A device that could serve any takes the first.
_NAMES = ("ninebus", "ieee14", "pressurizer", "outlet", "kundur", "ieee39", "microgrid")

PLANTS: Plants = {name: import_module(f"gridbench.sim.plants.{name}.description").DESCRIPTION for name in _NAMES}

GRIDS = {name: plant for name, plant in PLANTS.items() if isinstance(plant, GridDescription)}


def load_grid(
    name: str,
    case: str,
    dynamics: Path | None,
    folder: Path = Path(),
    reactive_limits: bool | None = None,
    currents: bool = False,
) -> tuple[GridDescription, str]:
    """The plant of a case file or a built-in case, and a reference to that case which holds from any folder."""
    if case in GRIDS and not dynamics:  # it has no limits on reactive power, and the manual says what it assumes
        return describe_grid(name, GRIDS[case].grid.case, currents=currents), case
    if case in GRIDS:
        path, reference = Path(GRIDS[case].grid.case.origin), case
    else:
        path = folder / Path(case).expanduser()
        if not path.is_file():
            raise BadInput(f"there is no file {path}, and {unknown('built-in grid', case, GRIDS)}")
        reference = str(path.resolve())
    read = read_case(path, dynamics, reactive_limits)
    return describe_grid(name, read, remarks_for_a_run(read, power_flow(read)), currents), reference
