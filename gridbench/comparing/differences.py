"""Which models, benches, drills and seeds differ between the two sides of a comparison."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gridbench.audit.result import AuditResult
from gridbench.core.words import listed, listed_briefly
from gridbench.store.fingerprints import fingerprint
from gridbench.store.manifest import Manifest

Kind = Literal["model", "bench", "drill", "data", "seed", "version"]
KINDS_IN_WORDS: dict[Kind, str] = {
    "model": "models",
    "bench": "benches",
    "drill": "drills",
    "data": "data",
    "seed": "seeds",
    "version": "versions of gridbench",
}
NOT_THERE = "not set"
DIGEST_SHOWN = 8
SPELLED_OUT = 3  # differences of one kind, in the report's opening


class Setting(NamedTuple):
    kind: Kind
    name: str
    text: str
    identity: str = ""  # what is compared, if not the text: a file that has only moved is the same file
    is_always_known: bool = True  # otherwise a side that lacks it may only have been stored without it


class Difference(NamedTuple):
    kind: Kind
    setting: str
    before: str
    after: str
    drills: tuple[str, ...] = ()  # of a suite, those that have this difference


class Differences(NamedTuple):
    found: list[Difference]
    compared: list[Kind]

    def sentences(self) -> Iterator[str]:
        differing = [kind for kind in self.compared if any(one.kind == kind for one in self.found)]
        same = [KINDS_IN_WORDS[kind] for kind in self.compared if kind not in (*differing, "version")]
        for kind in differing:
            own = [one for one in self.found if one.kind == kind]
            some = [f"{_with_drills(one)} is {one.before} in A and {one.after} in B" for one in own[:SPELLED_OUT]]
            more = f"; the table has {len(own) - SPELLED_OUT:,} more" if len(own) > SPELLED_OUT else ""
            yield f"The {KINDS_IN_WORDS[kind]} differ: {'; '.join(some)}{more}."
        if same:
            yield f"A and B have the same {listed(same)}."
        if "model" in differing and {"bench", "drill", "data"} & set(differing):
            yield "Since more than the models differs, a change need not be a model's doing."


def _with_drills(difference: Difference) -> str:
    return f"{difference.setting} (in {listed_briefly(difference.drills)})" if difference.drills else difference.setting


def between(before: Iterable[Setting], after: Iterable[Setting]) -> Differences:
    """A side may give one setting several values, as its seeds or its reloads do."""
    before, after = list(before), list(after)
    old, new = _by_name(before), _by_name(after)
    optional = {one.name for one in (*before, *after) if not one.is_always_known}
    found = []
    for kind, name in {**old, **new}:
        values = old.get((kind, name), {}), new.get((kind, name), {})
        if values[0].keys() != values[1].keys() and (all(values) or name not in optional):
            texts = [listed_briefly(list(one.values())) or NOT_THERE for one in values]
            if texts[0] == texts[1]:
                texts[1] = (
                    f"{texts[1]}, but with other contents" if kind != "seed" else listed(list(values[1].values()))
                )
            found.append(Difference(kind, name, texts[0], texts[1]))
    kinds = {kind for kind, _ in (*old, *new)}
    return _in_order(found, kinds)


def across_drills(of_drills: Mapping[str, Differences]) -> Differences:
    """Give each difference of two suites once. It names its drills unless they all have it."""
    drills = defaultdict(list)
    for name, differences in of_drills.items():
        for one in differences.found:
            drills[one].append(name)
    found = [one._replace(drills=tuple(names)) if len(names) < len(of_drills) else one for one, names in drills.items()]
    return _in_order(found, {kind for one in of_drills.values() for kind in one.compared})


def _in_order(found: list[Difference], kinds: set[Kind]) -> Differences:
    order = [kind for kind in KINDS_IN_WORDS if kind in kinds]
    return Differences(sorted(found, key=lambda one: order.index(one.kind)), order)


def _by_name(settings: Iterable[Setting]) -> dict[tuple[Kind, str], dict[str, str]]:
    values: dict[tuple[Kind, str], dict[str, str]] = {}
    for one in settings:
        values.setdefault((one.kind, one.name), {})[one.identity or one.text] = one.text
    return values


def of_runs(manifests: Sequence[Manifest]) -> Iterator[Setting]:
    for manifest in manifests:
        for name, used in manifest.models.items():
            yield _model(name, used.model, used.sha256)
            if used.threshold is not None:
                yield Setting("model", f"the threshold of {name}", f"{used.threshold:.12g}")
            if used.scale:
                sizes = listed_briefly([f"{size:.3g}" for size in used.scale], SPELLED_OUT)
                yield Setting("model", f"the scale of {name}", sizes, fingerprint(used.scale), is_always_known=False)
        yield from _of_the_bench(manifest)
        yield from _flattened("drill", "", _script(manifest.drill))
        if manifest.replayed:
            yield from _flattened("data", "the recording", manifest.replayed.path)
            yield from _flattened("data", "reading", manifest.replayed.reading)
            if manifest.replayed.stretch:
                yield Setting("data", "the stretch", " ".join(manifest.replayed.stretch))
        yield Setting("seed", "the seed", str(manifest.seed))
        yield Setting("version", "the version", manifest.versions.get("gridbench", NOT_THERE))


def _of_the_bench(manifest: Manifest) -> Iterator[Setting]:
    """A bench is the same under another name. Its models are compared by their digests, apart from it."""
    bench = {key: value for key, value in manifest.bench.items() if key != "name"}
    bench["detectors"] = {
        name: {key: value for key, value in entry.items() if key not in ("model", "scale")}
        for name, entry in bench.get("detectors", {}).items()
    }
    yield Setting("bench", "the mode", manifest.mode)
    yield from _flattened("bench", "", bench)
    yield from _flattened("bench", "shadow", _script(manifest.shadow_drill or {}))


def _script(drill: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in drill.items() if key not in ("bench", "about", "seed")}


def of_audit(audit: AuditResult) -> Iterator[Setting]:
    for name, detector in audit.detectors.items():
        if detector.is_for_comparison:  # the audit itself adds it to a guarded one
            continue
        yield _model(name, detector.model, detector.sha256)
        if detector.liars:
            yield Setting("model", f"the guard of {name}", f"liars: {detector.liars}")
        if detector.engine:
            yield Setting("bench", "the simulator", detector.engine)
    yield Setting("bench", "the bench's name", audit.name)
    # The seconds that were played change with the seed, so it is the length asked for that is compared.
    yield Setting("data", "the data", audit.data.split(" s of ", 1)[-1])
    if asked := re.search(r" --duration[ =](\S+)", audit.command):
        yield Setting("data", "--duration", asked[1])
    yield from (Setting("data", "the list of threats", threat) for threat in audit.threats)
    yield from (Setting("bench", "the list of protected sensors", sensor) for sensor in audit.protected)
    yield Setting("seed", "the seed", str(audit.seed))


def _model(detector: str, model: str, sha256: str) -> Setting:
    text = f"{model} (SHA-256 {sha256[:DIGEST_SHOWN]})" if sha256 else model
    return Setting("model", f"the model of {detector}", text, sha256)


def _flattened(kind: Kind, path: str, value: Any) -> Iterator[Setting]:
    """Name each value by its path in the file, such as sources.grid.emulate.plant. Lists are numbered from 1."""
    if isinstance(value, list) and any(isinstance(part, dict) for part in value):
        value = dict(enumerate(value, start=1))
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flattened(kind, f"{path}.{key}" if path else str(key), part)
    elif value != []:
        yield Setting(kind, path, value if isinstance(value, str) else json.dumps(value), fingerprint(value))
