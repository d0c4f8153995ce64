"""A journal's verdicts, notes and summary as InfluxDB's points. docs/storage.md gives the schema."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gridbench.core.arrays import Ints
from gridbench.core.clock import to_ns
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts
from gridbench.store.line_protocol import (
    IN_TRANSIT_NS,
    MILLISECOND_NS,
    Tags,
    field,
    line,
    run_tags,
    stream_heads,
    string,
)
from gridbench.store.manifest import Manifest
from gridbench.store.reader import Record
from gridbench.store.stamps import ClockSteps

_FLAGS = [name for name, column in Verdicts.declared().items() if column.is_a_flag_in_influxdb]


def lines(record: Record, manifest: Manifest, steps: ClockSteps) -> list[str]:
    content: Any = record.content
    tags = run_tags(manifest)
    first_ns = steps.stamp(record.first_ns)
    if isinstance(content, Verdicts):
        content = replace(content, time_ns=steps.stamps(content.time_ns))
    match record.kind:
        case "verdicts" if content.detector in manifest.monitors or not np.isnan(content.strength).all():
            return list(_monitored(content, tags))
        case "verdicts":
            return list(_verdicts(content, tags | {"detects": manifest.models[content.detector].detects}))
        case "note":
            return [_note(content, tags, steps)]
        case "summary":
            end_ns = steps.stamp(record.first_ns + to_ns(content["duration_s"]))
            return list(_summary(content, tags, first_ns, end_ns))
    return []


def _fresh_until_ms(verdicts: Verdicts) -> Ints:
    """A verdict is news until its stream's next one is overdue, however slow that stream is."""
    return (verdicts.time_ns + verdicts.group.silent_after_ns + IN_TRANSIT_NS) // MILLISECOND_NS


def _verdicts(verdicts: Verdicts, tags: Tags) -> Iterator[str]:
    heads = stream_heads("verdicts", tags | {"detector": verdicts.detector}, verdicts.group)
    times = verdicts.time_ns, _fresh_until_ms(verdicts)
    columns = verdicts.stream, *times, verdicts.seen_confidence, verdicts.seen_score
    proved = [verdicts.proved_right, *(np.nan_to_num(getattr(verdicts, name), nan=-1) for name in _FLAGS)]
    said = verdicts.clean, verdicts.seen, verdicts.acted_on, verdicts.suspect
    truths = verdicts.truth, verdicts.clean_truth, verdicts.as_acted_on().truth
    states = *truths, verdicts.touched, verdicts.one_twin, *said, *proved
    written: dict[tuple[Any, ...], str] = {}  # few rows differ in their state, so each is spelt out once
    rows = zip(*(column.tolist() for column in columns + states), strict=True)
    for row, (stream, time_ns, fresh_until_ms, confidence, score, *state) in enumerate(rows):
        if (key := tuple(state)) not in written:
            written[key] = _verdict_fields(verdicts.take(slice(row, row + 1)))
        sure = "" if math.isnan(confidence) else f",confidence={confidence!r}"
        scored = "" if math.isnan(score) else f",score={score!r}"
        yield f"{heads[stream]} {written[key]}{sure}{scored},fresh_until_ms={fresh_until_ms}i {time_ns}"


def _monitored(verdicts: Verdicts, tags: Tags) -> Iterator[str]:
    heads = stream_heads("monitor", tags | {"detector": verdicts.detector}, verdicts.group)
    times = verdicts.time_ns, _fresh_until_ms(verdicts)
    said = verdicts.seen, verdicts.acted_on, np.nan_to_num(verdicts.strength)
    columns = verdicts.stream, *times, *said, verdicts.truth, verdicts.wrong
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for stream, time_ns, fresh_until_ms, state, acted_on, strength, truth, wrong in rows:
        fields = f"state={string(state or 'none')},strength={strength!r},{_acted_fields(acted_on)}"
        scored = f",truth={string(truth)},wrong={int(wrong)}i" if truth else ""
        yield f"{heads[stream]} {fields}{scored},fresh_until_ms={fresh_until_ms}i {time_ns}"


def _acted_fields(acted_on: str) -> str:
    """An absent verdict has no `alarm`, since it does not say that all is well."""
    if acted_on == ABSENT:
        return 'acted_on="none",acted_available=0i'
    return f"acted_on={string(acted_on)},acted_available=1i,alarm={int(acted_on != NORMAL)}i"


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
    if (acted_truth := one.as_acted_on().truth[0]) != ABSENT:
        fields["acted_wrong"] = int(one.acted_on[0] != acted_truth)
    if one.labelled[0] and one.truth[0] != NORMAL:
        fields["caught"] = int(one.seen[0] not in (NORMAL, ABSENT))
    return ",".join([*(f"{name}={field(value)}" for name, value in fields.items()), _acted_fields(one.acted_on[0])])


def _note(note: Note, tags: Tags, steps: ClockSteps) -> str:
    tags = tags | {"kind": note.kind, "subject": note.subject, "detector": note.detector}
    end_ms = steps.stamp(note.end_ns or note.time_ns) // MILLISECOND_NS
    fields = {"text": note.text, "end_ms": end_ms, "outcome": note.outcome or None, "delay_s": note.delay_s}
    fields |= {"identified": note.identified, "title": note.title if note.words else note.text}
    fields["is_open"] = int(note.end_ns is None and note.kind == "attack")
    return line("events", tags, fields, steps.stamp(note.time_ns))


def _summary(summary: dict[str, Any], tags: Tags, time_ns: int, end_ns: int) -> Iterator[str]:
    # Databases already have `mode` as a field here, and InfluxDB 3 would refuse a tag of that name.
    tags = {name: value for name, value in tags.items() if name != "mode"}
    about = {name: summary[name] for name in ("name", "mode", "passed")}
    about |= {"from_ms": time_ns // MILLISECOND_NS, "to_ms": end_ns // MILLISECOND_NS}
    for detector, scores in (summary["detectors"] or {"": {}}).items():
        numbers = {name: value for name, value in scores.items() if not isinstance(value, dict)}
        numbers.pop("sop" if scores.get("detects") == "attacks" else "caught", None)  # which would mislead
        delays = {f"delay_{name}_s": value for name, value in scores.get("delay_s", {}).items()}
        latencies = {f"latency_{name}_ms": value for name, value in scores.get("latency_ms", {}).items()}
        yield line("runs", tags | {"detector": detector}, about | numbers | delays | latencies, time_ns)
