"""All that there is to say of it is in its case."""

from pathlib import Path

from gridbench.sim.plants.grid.cases.reading import read_case
from gridbench.sim.plants.grid.description import describe_grid

DESCRIPTION = describe_grid("kundur", read_case(Path(__file__).with_name("case.yaml")))
