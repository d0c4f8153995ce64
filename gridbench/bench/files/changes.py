"""What has changed in a bench file, or in the files that it names, since it was read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gridbench.bench.files.actions import Action
from gridbench.bench.files.loaded_bench import Bench
from gridbench.hosting.users_files import digest_of

Entries = dict[str, dict[str, Any]]  # the settings of each, by its name

RECORDED_APART = ("streams", "keep_raw")  # settings of a source that its link knows nothing of
SHARED_PLANT = "the other sources of its plant"


@dataclass(frozen=True)
class BenchState:
    """A bench's settings, in which each file stands with its digest."""

    sources: Entries
    detectors: Entries
    actions: Entries
    labels: Entries
    others: dict[str, Any]

    @classmethod
    def of(cls, bench: Bench) -> "BenchState":
        written = _with_digests(bench.written())
        sources, detectors, plants = written.pop("sources"), written.pop("detectors"), written.pop("plants", {})
        for name, settings in bench.sources.items():
            sources[name]["plant"] = plants.get(settings.emulate.description.name if settings.emulate else None)
        wired, shared = {name: _as_wired(entry) for name, entry in sources.items()}, bench.equipment.shared_plants
        for name, plant in shared.items():
            sources[name][SHARED_PLANT] = {one: wired[one] for one in shared if shared[one] == plant and one != name}
        for name, installed in bench.equipment.detectors.items():
            detectors[name] |= {"threshold": installed.bare.threshold}
            detectors[name]["model"] = installed.model, installed.bare.sha256
        actions = {name: _settings_of(action) for name, action in bench.equipment.actions.items()}
        labels = {name: settings.written() for name, settings in bench.labellers.items()}
        shadow = bench.shadow.data if bench.shadow else None
        others = {key: value for key, value in written.items() if key not in ("actions", "labels")}
        return cls(sources, detectors, actions, labels, others | {"name": bench.name, "shadow": shadow})

    def kept_sources(self, later: "BenchState") -> set[str]:
        """The sources whose links can stay as they are."""
        both = self.sources.keys() & later.sources.keys()
        return {name for name in both if _as_wired(self.sources[name]) == _as_wired(later.sources[name])}

    def changes_to(self, later: "BenchState") -> list[str]:
        """In words, with no value but a threshold's, since a URL may be a secret."""
        return [
            *_changes("source ", self.sources, later.sources),
            *_changes("detector ", self.detectors, later.detectors),
            *_changes("action ", self.actions, later.actions),
            *_changes("", self.labels, later.labels),
            *(f"{key}: changed" for key in _differing(self.others, later.others)),
        ]


def _as_wired(source: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in source.items() if key not in RECORDED_APART}


def _settings_of(action: Action) -> dict[str, Any]:
    """What a webhook writes lacks its path, so the output itself stands in its place."""
    return action.written | ({"webhook": action.output} if "webhook" in action.written else {})


def _with_digests(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_digests(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_with_digests(one) for one in value]
    if isinstance(value, str) and value.isprintable() and Path(value).is_absolute():
        return value, digest_of(value) or digest_of(value.rpartition(":")[0])  # the second, for module.py:Class
    return value


def _differing(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> list[str]:
    return [key for key in {**earlier, **later} if earlier.get(key) != later.get(key)]


def _changes(kind: str, earlier: Entries, later: Entries) -> Iterator[str]:
    for name in _differing(earlier, later):
        subject = name if name.startswith(kind) else kind + name
        if name not in later:
            yield f"{subject}: removed"
        elif name not in earlier:
            yield f"{subject}: added"
        else:
            keys = _differing(earlier[name], later[name])
            yield f"{subject}: changed {', '.join(_in_words(key, earlier[name], later[name]) for key in keys)}"


def _in_words(key: str, earlier: Mapping[str, Any], later: Mapping[str, Any]) -> str:
    if key == "threshold" and None not in (earlier[key], later[key]):
        return f"threshold from {earlier[key]:g} to {later[key]:g}"
    return key
