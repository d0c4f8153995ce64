"""The plants that a stored run names, loaded again from their files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridbench.bench.files.plants import PlantSettings, load_plants
from gridbench.core.settings import Document
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.grid.description import GridDescription


def plants_of_run(folder: Path, entries: Mapping[str, Any], digests: Mapping[str, str]) -> tuple[Plants, list[str]]:
    """With a remark on each case that is not as it was. Only one whose digest is known is sought in a moved project."""
    given = {}
    for name, entry in entries.items():
        files = {key: _as_moved(entry[key], folder) for key in ("case", "dynamics") if key in entry and name in digests}
        given[name] = PlantSettings(**entry | files)
    plants = load_plants(Document({}, str(folder)), given)[0]
    changed = [
        name
        for name in given.keys() & digests.keys()
        if isinstance(plant := plants[name], GridDescription) and plant.grid.case.digest != digests[name]
    ]
    return plants, [f"The case of {name} has changed since the run, and may not fit its readings." for name in changed]


def _as_moved(reference: str, folder: Path) -> str:
    """A file that is gone is sought from the folders above the run, by as much of the end of its path as fits."""
    path = Path(reference)
    if not path.is_absolute() or path.exists():
        return reference
    ends = (Path(*path.parts[first:]) for first in range(1, len(path.parts)))
    places = (above / end for end in ends for above in folder.resolve().parents)
    return str(next((place for place in places if place.is_file()), path))
