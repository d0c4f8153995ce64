"""The built-in plants."""

from importlib import import_module

from gridbench.sim.plants.description import Plants

# Each is a folder here whose module `description` has a DESCRIPTION. A device that could serve any takes the first.
_NAMES = ("ninebus", "ieee14", "pressurizer", "outlet")

PLANTS: Plants = {name: import_module(f"gridbench.sim.plants.{name}.description").DESCRIPTION for name in _NAMES}
