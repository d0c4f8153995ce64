"""Saves the episodes that were searched, so that a reviewer can attack the same ones with other tools."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.audit.baseline import Baseline
from gridbench.audit.trials import Trials


def save_episodes(baseline: Baseline, path: Path) -> None:
    """docs/audit-method.md describes the file."""
    audit_data, trials = baseline.audit_data, Trials(baseline.audit_data)
    classes = audit_data.detector.card.classes
    arrays: dict[str, Any] = {
        name: np.full(len(audit_data.group.channels), np.nan) for name in ("noise", "typical", "largest")
    }
    for one in audit_data.channels:
        arrays["noise"][one.column], arrays["typical"][one.column] = one.noise, one.typical
        arrays["largest"][one.column] = one.largest * one.noise_unit
    index: list[dict[str, Any]] = []
    for episode in (one for one in audit_data.episodes if one.situation.kind != "averted"):
        situation, first, right = episode.situation, trials.first[episode], episode.right[episode.start]
        if goals := [goal for goal, cases in baseline.outcome.cases.items() if episode in cases.get(situation, ())]:
            arrays[f"values_{len(index)}"] = episode.values[:, 0]
            arrays[f"draws_{len(index)}"] = trials.draws[first : first + len(episode.values), 0]
            entry = {"kind": situation.kind, "label": situation.name, "class": classes[right] if right >= 0 else None}
            index.append(entry | {"start": episode.start, "goals": goals})
    path.parent.mkdir(exist_ok=True)
    np.savez(path, index=json.dumps(index), **arrays)
