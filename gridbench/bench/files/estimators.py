"""Finds the case and the channels for a detector that is made from a grid's case."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Name, Settings
from gridbench.core.streams import Group
from gridbench.evaluation.loading import load_detector
from gridbench.links.link import LinkSettings
from gridbench.links.registry import SOURCES
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.estimation.settings import CASE_MODELS, Tolerances
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.grid.description import GridDescription
from gridbench.sim.plants.grid.state import Grid

_latest: dict[str, tuple[str, Detector]] = {}  # for each model, what its last detector was made of, and that detector


class EstimatorSettings(Settings):
    plant: Name | None = None
    """For `estimator`: the grid whose case it is made from. By default that is the one which its source names."""
    tolerances: Tolerances | None = None
    """For `estimator`: how far the lines' data and the instruments may be off."""

    @classmethod
    def given_in(cls, entry: Mapping[str, Any]) -> "EstimatorSettings":
        """Take these settings from a detector's entry in a bench file."""
        return EstimatorSettings.model_validate({key: entry[key] for key in ("plant", "tolerances") if key in entry})


def _made(model: str, grid: Grid, channels: Mapping[str, str], tolerances: Tolerances) -> Detector:
    """The last of each model is kept. A large grid's takes many seconds, and every drill of an audit needs it."""
    from gridbench.models.detectors.estimation.detectors import KINDS  # it loads much of SciPy

    made_of = repr((grid.case, grid.has_currents, channels, tolerances))
    if model not in _latest or _latest[model][0] != made_of:
        _latest[model] = made_of, KINDS[model](grid, channels, tolerances)
    return copy(_latest[model][1])  # the caller may give it another threshold


class Site(NamedTuple):
    """What is known of a bench, or of the one on which a run was made."""

    plants: Plants
    sources: Mapping[str, Mapping[str, Any]]  # as written
    groups: Sequence[Group]

    def load(
        self, model: str, sources: Sequence[str], settings: EstimatorSettings | None = None, folder: Path = Path()
    ) -> tuple[Detector, EstimatorSettings | None]:
        """Load any model. One that is made from a case comes with settings that name its plant."""
        if model not in CASE_MODELS:
            return load_detector(model, folder), None
        settings = settings or EstimatorSettings()
        for source in sources:
            if source not in self.sources:
                raise BadInput(unknown("source", source, self.sources))
        name = settings.plant or self._plant_of(model, sources)
        plant = self.plants.get(name)
        if not isinstance(plant, GridDescription):
            grids = [key for key, one in self.plants.items() if isinstance(one, GridDescription)]
            raise BadInput(f"{model} is made from a grid's case, and {unknown('grid', name, grids)}")
        self._check_is_of(plant, name, sources)
        try:
            detector = _made(model, plant.grid, self._channels(plant, sources), settings.tolerances or Tolerances())
        except BadInput as error:
            if plant.has_phasors:
                raise
            raise BadInput(f"{error}. A plant with `case: {name}` is that grid with a PMU at every bus") from None
        return detector, EstimatorSettings.given_in(settings.written() | {"plant": name})

    def named_plant(self, source: str) -> str | None:
        """The plant that a source emulates, or whose register map it has."""
        written = self.sources[source]
        name = (written.get("emulate") or {}).get("plant") or written.get("map")
        return name if isinstance(name, str) and name in self.plants else None

    def _check_is_of(self, plant: GridDescription, name: str, sources: Sequence[str]) -> None:
        """Another case of the same buses is allowed, since one may want to see what a wrong line does."""
        for source in sources:
            own = self.plants.get(self.named_plant(source) or name)
            if not isinstance(own, GridDescription) or own.grid.case.rows.keys() != plant.grid.case.rows.keys():
                raise BadInput(f"{source} reads {self.named_plant(source)}, which has other buses than {name}")

    def _plant_of(self, model: str, sources: Sequence[str]) -> str:
        names = {self.named_plant(source) for source in sources} - {None}
        if len(names) != 1:
            raise BadInput(
                f"{model} is made from one grid's case; say which with `plant` on the detector's line of a bench file"
            )
        return str(names.pop())

    def _channels(self, plant: GridDescription, sources: Sequence[str]) -> dict[str, str]:
        """With their units. Those of several streams are named as targets are."""
        streams: dict[str, dict[str, str]] = {}
        for source in sources:
            instrument = SOURCES.get(str(self.sources[source].get("kind")), LinkSettings).instrument
            for group in (one for one in self.groups if one.source == source):
                if instrument == "mains" and "voltage" in group.channel_names:
                    raise BadInput(f"{source} has FDRs, which read wall sockets; give it PMUs or a Modbus source")
                if group.provisional and instrument == "bus":
                    streams |= self._expected_pmus(plant, source)
                else:
                    units = {channel.name: channel.unit for channel in group.channels}
                    streams |= dict.fromkeys(group.streams or [source], units)
        if len(streams) == 1 and len(sources) == 1 and "rocof" not in next(iter(streams.values())):
            return next(iter(streams.values()))
        return {f"{stream}.{name}": unit for stream, units in streams.items() for name, unit in units.items()}

    def _expected_pmus(self, plant: GridDescription, source: str) -> dict[str, dict[str, str]]:
        """Real PMUs describe themselves only once connected. They are taken to be like the plant's emulated ones."""
        listed = {str(one) for one in self.sources[source].get("streams", ())}
        return {
            f"{source}/{unit_id}": units
            for unit_id, units in plant.pmu_channels().items()
            if not listed or str(unit_id) in listed
        }
