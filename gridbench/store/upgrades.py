"""Brings what an older format stored up to the present one. Only the reader calls this, so nothing else meets one."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.store.manifest import Manifest

READABLE_FORMATS = (1, 2, 3)


def has_checksums(manifest: Manifest) -> bool:
    return manifest.format >= 2


def is_format_1(manifest: Manifest) -> bool:
    """The functions below that need more than one record are for this format alone."""
    return manifest.format == 1


def add_columns(stored: dict[str, Any], is_verdicts: bool) -> None:
    count = len(stored["time_ns"])
    if is_verdicts:
        stored |= {name: column.filled(count) for name, column in Verdicts.declared().items() if name not in stored}
        return
    stored.setdefault("unarmed", np.zeros(count, bool))
    if "stale" not in stored:
        stored.setdefault("attack", np.full(count, ABSENT, object))
        stored |= {"held_back": np.full(stored["clean"].shape, np.nan), "stale": np.zeros(count, bool)}


def note(data: dict[str, Any]) -> Note:
    """Before format 3, only the text of an attack's note named its targets."""
    if "targets" not in data and (named := re.search(r" target=(.+?)(?: \w+=|$)", data["text"])):
        data = data | {"targets": named[1].split(",")}
    return Note(**data)


def deletions(stored: dict[str, Any], segments: Callable[[], Sequence[int]]) -> dict[str, Any]:
    """Earlier releases deleted every segment up to one. Format 1 does not say which that was."""
    if not stored or "segments" in stored:
        return stored
    last = stored.get("last_segment", min(segments(), default=NEVER_NS) - 1)
    return stored | {"segments": [(1, last + 1)]}


def name_the_attacks(block: Block, attacks: Iterable[Note]) -> None:
    """The samples of format 1 do not name their attack, but its notes do."""
    touched = block.touched.any(axis=1)
    for attack in attacks:
        during = (block.time_ns >= attack.time_ns) & (block.time_ns < (attack.end_ns or NEVER_NS))
        block.attack[touched & during] = attack.text.partition(" ")[0].rpartition(":")[2]


def ended_sources(manifest: Manifest, summary: dict[str, Any], groups: Iterable[Group]) -> list[str]:
    """Format 1 does not note the end of a recording. But a source that fell silent, and missed nothing, had ended."""
    missing = {name for name, counts in summary["streams"].items() if counts["missed"]}
    lossy = {group.source for group in groups if missing.intersection(group.streams)}
    sources = manifest.bench["sources"]
    return [name for name, entry in sources.items() if "recording" in entry.get("emulate", {}) and name not in lossy]


def mark_detectors_of_attacks(summary: dict[str, Any], all_verdicts: Iterable[Verdicts]) -> None:
    """A summary of format 1 does not say which they are, nor what they caught."""
    counts = {name: np.zeros(2) for name in summary["detectors"]}
    of_attacks = set()
    for verdicts in all_verdicts:
        abnormal = verdicts.labelled & (verdicts.truth != NORMAL)
        caught = abnormal & verdicts.available & (verdicts.seen != NORMAL)
        if verdicts.detector in counts:
            counts[verdicts.detector] += caught.sum(), abnormal.sum()
            if (verdicts.truth != verdicts.clean_truth).any():
                of_attacks.add(verdicts.detector)
    for name in of_attacks:
        summary["detectors"][name]["caught"] = float(counts[name][0] / counts[name][1])
        for part in (summary, *summary.get("steps", ()), *summary.get("phases", ())):
            part["detectors"][name]["detects"] = "attacks"
