"""Journal records as InfluxDB line protocol. docs/storage.md gives the schema."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import to_ns
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.store.health import Health
from gridbench.store.manifest import Manifest
from gridbench.store.reader import Record
from gridbench.store.stamps import ClockSteps

_FLAGS = [name for name, column in Verdicts.declared().items() if column.is_a_flag_in_influxdb]
_KEY = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
_STRING = str.maketrans({'"': r"\"", "\\": "\\\\", "\n": " ", "\r": " "})


@lru_cache(maxsize=20_000)
def _key(name: str) -> str:
    return name.translate(_KEY)


@lru_cache(maxsize=1000)
def _string(text: str) -> str:
    return f'"{text.translate(_STRING)}"'


def _field(value: Any) -> str:
    if isinstance(value, str):
        return _string(value)
    return f"{int(value)}i" if isinstance(value, int) else repr(float(value))


def _line(measurement: str, tags: Mapping[str, str], fields: Mapping[str, Any], time_ns: int) -> str:
    head = "".join(f",{name}={_key(value)}" for name, value in sorted(tags.items()) if value)
    known = {name: value for name, value in fields.items() if value is not None and value == value}
    return f"{measurement}{head} {','.join(f'{_key(name)}={_field(value)}' for name, value in known.items())} {time_ns}"


def channel_lines(group: Group, manifest: Manifest) -> Iterator[str]:
    """By these a dashboard finds what a run has measured."""
    for channel in group.channels:
        tags = {"run": manifest.id, "source": group.source, "channel": channel.name}
        yield _line("channels", tags, {"unit": channel.unit}, manifest.origin_ns)


def lines(record: Record, manifest: Manifest, steps: ClockSteps) -> list[str]:
    content: Any = record.content
    run, monitors = manifest.id, manifest.monitors
    first_ns = steps.stamp(record.first_ns)
    if isinstance(content, Rows):
        content = replace(content, time_ns=steps.stamps(content.time_ns))
    match record.kind:
        case "samples":
            return [*_samples(content, run), *_attacked(content, run)]
        case "verdicts" if content.detector in monitors or not np.isnan(content.strength).all():
            return list(_monitored(content, run))
        case "verdicts":
            return list(_verdicts(content, run, manifest.models[content.detector].detects))
        case "note":
            return [_note(content, run, steps)]
        case "health":
            return list(_health(Health.model_validate(content), run, first_ns))
        case "summary":
            end_ns = steps.stamp(record.first_ns + to_ns(content["duration_s"]))
            return list(_summary(content, run, first_ns, end_ns))
    return []


def _series(group: Group, run: str) -> list[str]:
    start = f"run={_key(run)},source={_key(group.source)},stream="
    return [start + _key(stream) for stream in group.streams]


def _samples(block: Block, run: str) -> Iterator[str]:
    series = _series(block.group, run)
    names = [_key(name) for name in block.group.channel_names]
    whole = "".join(f"{name.replace('%', '%%')}=%r," for name in names)
    measured = block.measured
    columns = block.stream, block.time_ns, block.device_ns, block.truth, block.flag, measured
    rows = zip(*(column.tolist() for column in (*columns, ~np.isfinite(measured).all(axis=1))), strict=True)
    for stream, time_ns, device_ns, truth, flag, values, gaps in rows:
        if gaps:
            fields = "".join(f"{name}={v!r}," for name, v in zip(names, values, strict=True) if math.isfinite(v))
        else:
            fields = whole % tuple(values)
        label = (f",truth={_string(truth)}" if truth else "") + (f",flag={_string(flag)}" if flag else "")
        yield f"samples,{series[stream]} {fields}device_ns={device_ns}i{label} {time_ns}"


def _attacked(block: Block, run: str) -> Iterator[str]:
    block = block.take(block.touched.any(axis=1))
    series = _series(block.group, run)
    names = [_key(name) for name in block.group.channel_names]
    lost = (block.touched & np.isnan(block.seen)).sum(axis=1)
    columns = block.stream, block.time_ns, block.seen_device_ns, lost, block.seen, block.touched & ~np.isnan(block.seen)
    for stream, time_ns, device_ns, count, values, sent in zip(*(column.tolist() for column in columns), strict=True):
        fields = "".join(f"{name}={value!r}," for name, value, hit in zip(names, values, sent, strict=True) if hit)
        yield f"attacked,{series[stream]} {fields}device_ns={device_ns}i,lost={count}i {time_ns}"


def _verdicts(verdicts: Verdicts, run: str, detects: str) -> Iterator[str]:
    series = _series(verdicts.group, run)
    start = f"verdicts,detector={_key(verdicts.detector)},{'detects=attacks,' if detects == 'attacks' else ''}"
    columns = verdicts.stream, verdicts.time_ns, verdicts.seen_confidence, verdicts.seen_score
    proved = [verdicts.proved_right, *(np.nan_to_num(getattr(verdicts, name), nan=-1) for name in _FLAGS)]
    said = verdicts.clean, verdicts.seen, verdicts.suspect
    states = verdicts.truth, verdicts.clean_truth, verdicts.touched, verdicts.one_twin, *said, *proved
    written: dict[tuple[Any, ...], str] = {}  # few rows differ in their state, so each is spelt out once
    rows = zip(*(column.tolist() for column in columns + states), strict=True)
    for row, (stream, time_ns, confidence, score, *state) in enumerate(rows):
        if (key := tuple(state)) not in written:
            written[key] = _verdict_fields(verdicts.take(slice(row, row + 1)))
        sure = "" if math.isnan(confidence) else f",confidence={confidence!r}"
        scored = "" if math.isnan(score) else f",score={score!r}"
        yield f"{start}{series[stream]} {written[key]}{sure}{scored} {time_ns}"


def _monitored(verdicts: Verdicts, run: str) -> Iterator[str]:
    series = _series(verdicts.group, run)
    start = f"monitor,detector={_key(verdicts.detector)},"
    columns = verdicts.stream, verdicts.time_ns, verdicts.seen, verdicts.strength, verdicts.truth, verdicts.wrong
    for stream, time_ns, state, strength, truth, wrong in zip(*(column.tolist() for column in columns), strict=True):
        fields = f"state={_string(state or 'none')},strength={np.nan_to_num(strength).item()!r}"
        scored = f",truth={_string(truth)},wrong={int(wrong)}i" if truth else ""
        yield f"{start}{series[stream]} {fields}{scored} {time_ns}"


def _verdict_fields(one: Verdicts) -> str:
    fields = {"clean": one.clean[0] or "none", "seen": one.seen[0] or "none"}
    fields |= {name: int(getattr(one, name)[0]) for name in ("touched", "available")}
    if one.compared[0]:
        fields["changed"] = int(one.changed[0])
    proofs = {name: getattr(one, name)[0] for name in _FLAGS}
    fields |= {name: int(proof) for name, proof in proofs.items() if proof >= 0}
    if one.guarded[0]:
        fields["suspect"] = one.suspect[0] or "none"
        fields |= {"proved_right": int(one.proved_right[0])} if one.labelled[0] else {}
    if one.labelled[0]:
        fields |= {"truth": one.truth[0], "wrong": int(one.wrong[0])}
    if one.labelled_clean[0]:
        fields["wrong_clean"] = int(one.wrong_clean[0])
    if one.labelled[0] and one.truth[0] != NORMAL:
        fields["caught"] = int(one.seen[0] not in (NORMAL, ABSENT))
    return ",".join(f"{name}={_field(value)}" for name, value in fields.items())


def _note(note: Note, run: str, steps: ClockSteps) -> str:
    tags = {"run": run, "kind": note.kind, "subject": note.subject, "detector": note.detector}
    end_ms = steps.stamp(note.end_ns or note.time_ns) // 10**6
    fields = {"text": note.text, "end_ms": end_ms, "outcome": note.outcome or None, "delay_s": note.delay_s}
    fields |= {"identified": note.identified, "title": note.title if note.words else note.text}
    fields["is_open"] = int(note.end_ns is None and note.kind == "attack")
    return _line("events", tags, fields, steps.stamp(note.time_ns))


def _health(health: Health, run: str, time_ns: int) -> Iterator[str]:
    yield _line("bench", {"run": run}, health.bench.as_json(), time_ns)
    for source, counts in health.sources.items():
        tags = {"run": run, "source": source}
        yield _line("health", tags, counts.as_json() | {"rejected": sum(counts.rejected.values())}, time_ns)
        for reason, count in counts.rejected.items():
            yield _line("rejects", tags | {"reason": reason}, {"count": count}, time_ns)


def _summary(summary: dict[str, Any], run: str, time_ns: int, end_ns: int) -> Iterator[str]:
    about = {name: summary[name] for name in ("name", "mode", "passed")}
    about |= {"from_ms": time_ns // 10**6, "to_ms": end_ns // 10**6}
    for detector, scores in (summary["detectors"] or {"": {}}).items():
        numbers = {name: value for name, value in scores.items() if not isinstance(value, dict)}
        numbers.pop("sop" if scores.get("detects") == "attacks" else "caught", None)  # which would mislead
        delays = {f"delay_{name}_s": value for name, value in scores.get("delay_s", {}).items()}
        latencies = {f"latency_{name}_ms": value for name, value in scores.get("latency_ms", {}).items()}
        yield _line("runs", {"run": run, "detector": detector}, about | numbers | delays | latencies, time_ns)
