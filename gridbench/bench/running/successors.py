"""Follows a bench from a run that was reloaded to the one that is live now."""

import json
import time
from pathlib import Path
from typing import Any

from gridbench.bench.running.mailbox import ask, is_live
from gridbench.core.errors import ServiceFailed
from gridbench.store import layout

LOADED_WITHIN_S, BEGUN_WITHIN_S = 300.0, 30.0


def latest_run(folder: Path) -> Path:
    """Return the last of the runs that have followed this one by reloads, or the run itself."""
    passed = [folder]
    while (following := _following(passed[-1])) and following not in passed:
        passed.append(following)
    return passed[-1]


def request_reload(folder: Path) -> dict[str, Any]:
    """Return once the next run is live, or at once if nothing has changed."""
    answer = ask(folder, "reload", {}, LOADED_WITHIN_S)
    if not answer["next"]:
        return {"run": str(folder), "ended": None, "changes": []}
    following = _beside(folder, answer["next"])
    deadline_s = time.monotonic() + BEGUN_WITHIN_S
    while not is_live(following):
        if time.monotonic() > deadline_s or (following / layout.SUMMARY).exists():
            raise ServiceFailed(f"the bench applied the changes, but {following} is not live; the bench's log says why")
        time.sleep(0.02)
    return {"run": str(following), "ended": str(folder), "changes": answer["changes"]}


def _following(folder: Path) -> Path | None:
    try:
        return _beside(folder, json.loads((folder / layout.SUMMARY).read_bytes())["followed_by"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _beside(folder: Path, name: str) -> Path:
    is_plain = folder.name not in ("", "..") and not folder.is_symlink()
    return (folder if is_plain else folder.resolve()).with_name(name)
