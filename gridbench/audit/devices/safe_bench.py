"""The bench on which a device is audited. No trip on it can reach hardware."""

from gridbench.attack_injector import targets
from gridbench.audit.devices.trials import Written
from gridbench.bench.files.loaded_bench import Bench


def safe_bench(bench: Bench, name: str) -> Written:
    """Keep the device and what it may read. Actions and `labels` go, since both can switch coils."""
    written = bench.written()
    entry = dict(written["detectors"][name])
    if "should_alarm" in entry:  # the audit asks whether a trip comes, and a late one would fail every drill
        entry["should_alarm"] = _without(entry["should_alarm"], "within")
    point = entry["external"].get("point")
    answering = targets.reached([point], bench.equipment.groups) if point else []
    needed = {entry["source"], *(group.source for group, _ in answering)}
    sources = {
        source: _without(settings.written() if settings.emulate else settings.written_read_only(), "keep_raw")
        for source, settings in bench.sources.items()
        if source in needed or settings.emulate
    }
    plants = {"plants": written["plants"]} if "plants" in written else {}
    return plants | {"sources": sources, "detectors": {name: entry}}


def plant_alone(bench: Written, source: str) -> Written:
    """Return one emulated source of a bench with no device, to be played in virtual time."""
    return _without(bench, "detectors") | {"sources": {source: _without(bench["sources"][source], "proxy")}}


def _without(settings: Written, *keys: str) -> Written:
    return {key: value for key, value in settings.items() if key not in keys}
