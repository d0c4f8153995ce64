"""The plants of a bench file, and the settings that their sources and a drill give them."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document, File, wrong
from gridbench.links.link import LinkSettings
from gridbench.sim.plants.description import PlantDescription, Plants
from gridbench.sim.plants.grid.description import GridSettings
from gridbench.sim.plants.own import load_plant
from gridbench.sim.plants.registry import PLANTS, load_grid

Sources = dict[str, LinkSettings]


class PlantSettings(GridSettings):
    python: str | None = None
    """module:Class, for a subclass of gridbench.Plant."""
    case: str | None = None
    """A PSS/E raw, MATPOWER or YAML file, or the name of a built-in grid."""
    dynamics: File | None = None
    """A PSS/E dyr file."""
    reactive_limits: bool | None = None
    """Whether the power flow enforces limits on reactive power. By default it does for PSS/E, and not for MATPOWER."""
    currents: bool = False
    """Whether each PMU also measures the current in each branch at its bus."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.python and (others := sorted(self.model_fields_set - {"python"})):
            raise wrong(others[0], "this is a setting of a grid's `case`, and not of a plant in Python")
        return self


def load_plants(document: Document, given: dict[str, PlantSettings]) -> tuple[Plants, dict[str, PlantSettings]]:
    """The built-in plants with the given ones, and settings for the latter that hold from any folder."""
    plants = dict(PLANTS)
    settings = {}
    for name, entry in given.items():
        with document.blame("plants", name):
            plants[name], settings[name] = _load(name, entry, document.folder)
    return plants, settings


def _load(name: str, entry: PlantSettings, folder: Path) -> tuple[PlantDescription, PlantSettings]:
    if name in PLANTS and not PLANTS[name].is_shared:  # a built-in grid may get settings, or give way to the user's own
        raise BadInput("a built-in plant has this name; choose another")
    if entry.python:
        plant, reference = load_plant(name, entry.python, folder)
        return plant, PlantSettings(python=reference)
    if entry.case is None and name not in PLANTS:
        raise BadInput("needs `case` for a grid, or `python` for a plant of your own")
    grid, reference = load_grid(name, entry.case or name, entry.dynamics, folder, entry.reactive_limits, entry.currents)
    entry.check_runs(grid.grid.case)
    defaults = {key: value for key, value in entry.written().items() if key in GridSettings.model_fields}
    return replace(grid, defaults=defaults), entry.model_copy(update={"case": reference})


def with_shared_settings(document: Document, sources: Sources) -> Sources:
    """What one source says of a shared plant holds for all that read it."""
    said: dict[str, dict[str, tuple[Any, str]]] = {}  # by plant and setting: the value, and the source that gives it
    for name, source in sources.items():
        emulation = source.emulate
        if emulation is None or not emulation.description.is_shared:
            continue
        plant = emulation.description
        for key in emulation.model_fields_set.intersection(emulation.plant_settings):
            value = getattr(emulation, key)
            earlier, giver = said.setdefault(plant.name, {}).setdefault(key, (value, name))
            if value != earlier:
                cause = f"{giver} reads the same {plant.name} with `{key}: {earlier}`; set it once, under `plants`"
                raise document.error(("sources", name, "emulate", key), cause)
    for plant_name, settings in said.items():
        sources = _changed(sources, plant_name, {key: value for key, (value, _) in settings.items()})
    return sources


def with_drills_settings(document: Document, given: dict[str, dict[str, Any]], sources: Sources) -> Sources:
    """With what a drill says under `plants`."""
    emulations = {one.emulate.description.name: one.emulate for one in sources.values() if one.emulate}
    for name, settings in given.items():
        if name not in emulations:
            raise document.error(("plants", name), unknown("emulated plant", name, emulations))
        emulation = emulations[name]
        for key in settings:
            if key not in emulation.plant_settings:
                raise document.error(("plants", name, key), unknown("setting", key, emulation.plant_settings))
        # With the bench's own, since a loading that runs by itself may not run at the peak of the bench's day.
        of_the_bench = {key: value for key, value in emulation.written().items() if key in emulation.plant_settings}
        together = document.with_value(("plants", name), of_the_bench | settings)
        checked = together.parse(type(emulation), "plants", name, plant=emulation.description, plants=PLANTS)
        sources = _changed(sources, name, {key: getattr(checked, key) for key in settings})
    return sources


def _changed(sources: Sources, plant: str, settings: dict[str, Any]) -> Sources:
    changed = dict(sources)
    for name, source in sources.items():
        if source.emulate and source.emulate.description.name == plant:
            changed[name] = source.model_copy(update={"emulate": source.emulate.model_copy(update=settings)})
    return changed
