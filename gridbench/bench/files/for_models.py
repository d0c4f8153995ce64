"""Reads a bench for the sake of a model, which is to be made for it or from its case."""

from gridbench.bench.files.bench_file import find_file, parse_bench
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.files.zones import zones_of_source
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document
from gridbench.evaluation.loading import load_detector
from gridbench.models import files
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.sim.plants.description import EmulatedSource


def model_for(model: str, bench: str | None) -> Detector:
    """Load a model by itself. One that is made from a case needs a bench, and may go by its detector's name there.

    The bench's other models need not exist yet.
    """
    if bench is None or (model not in CASE_MODELS and files.is_model(model)):
        return load_detector(model)
    document = Document.read(find_file(bench, "bench"))
    entries = document.data.get("detectors") if isinstance(document.data, dict) else None
    own = {
        name: entry
        for name, entry in (entries.items() if isinstance(entries, dict) else ())
        if isinstance(entry, dict) and entry.get("model") in CASE_MODELS and model in (name, entry["model"])
    }
    if not own:
        if model not in CASE_MODELS:
            raise BadInput(f"{bench} has no estimator named {model}, and --bench is only for those")
        return bench_to_learn(bench).estimator(model).detector
    document.data["detectors"] = own
    document.data.pop("actions", None)
    detectors = [installed.bare for installed in parse_bench(document).equipment.detectors.values()]
    if len({detector.sha256 for detector in detectors}) > 1:
        raise BadInput(f"{bench} has several of {model}; give one by its name: {', '.join(map(str, own))}")
    return detectors[0]


def bench_to_learn(bench: str) -> Bench:
    """A bench without its detectors, since it may already name the model that is about to be made."""
    document = Document.read(find_file(bench, "bench"))
    if isinstance(document.data, dict):
        document.data.pop("detectors", None)
        document.data.pop("actions", None)
    return parse_bench(document)


def source_to_learn(bench: str, source: str | None) -> EmulatedSource:
    """The source for which a new detector is to be made."""
    loaded = bench_to_learn(bench)
    if source is not None and source not in loaded.sources:
        raise BadInput(f"--source: {unknown('source', source, loaded.sources)}")
    emulations = {name: one.emulate for name, one in loaded.sources.items() if one.emulate and source in (None, name)}
    eventful = {name: emulation for name, emulation in emulations.items() if emulation.description.scenario}
    able = {name: emulation for name, emulation in eventful.items() if emulation.instruments() is None} or eventful
    if len(able) > 1:
        raise BadInput(f"{bench}: choose the source that the detector reads with --source: {', '.join(able)}")
    if not able:
        raise BadInput(f"{bench}: --bench needs a source that emulates a plant with random events")
    ((name, emulation),) = able.items()
    learnt = EmulatedSource(emulation, next(group for group in loaded.equipment.groups if group.source == name))
    return learnt._replace(zones=zones_of_source(learnt, loaded.equipment.zones))
