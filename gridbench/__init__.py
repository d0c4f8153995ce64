"""A hardware-in-the-loop testbed: can a power-grid detector be trusted when its sensors lie?"""

import logging
from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"

logging.getLogger(__name__).addHandler(logging.NullHandler())

# The public API (docs/python.md). Each name is imported when first used, so that the command starts quickly.
_API = {
    "run_drill": "bench.api",
    "replay": "bench.api",
    "read_run": "store.export",
    "read_windows": "evaluation.labelled_windows",
    "harden": "hardening.harden",
    "SensorHider": "hardening.hiding",
    "Attack": "attack_injector.attack",
    "Proposal": "attack_injector.attack",
    "View": "attack_injector.attack",
    "Plant": "sim.plants.own",
    "OwnSource": "ingest.sources.python",
    "Event": "core.steps",
    "BadInput": "core.errors",
    "ServiceFailed": "core.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'gridbench' has no attribute {name!r}")
    return getattr(import_module(f"gridbench.{_API[name]}"), name)
