"""The inputs that several subjects share. Each is made once, in the working folder, when it is first wanted."""

import itertools
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridbench.core.settings import write_yaml

from .processes import command

SEED = 4242
RANDOM_EVENTS = {"event": "random"}
NOISE = {"attack": "noise", "target": "grid", "scale": 0.002}
MINUTE_S, HOUR_S = 60, 3600

_numbers = itertools.count()


def new_name(suffix: str = "") -> str:
    return f"made-{next(_numbers)}{suffix}"


def yaml_file(content: dict[str, Any]) -> str:
    return str(write_yaml(Path(new_name(".yaml")), content))


def ninebus_drill(duration_s: float, *steps: dict[str, Any], seed: int = SEED) -> dict[str, Any]:
    return {"bench": "ninebus", "duration": duration_s, "seed": seed, "timeline": [RANDOM_EVENTS, *steps]}


@cache
def warm_up() -> None:
    """Have Numba compile what it keeps on disk, which it does once for an installation."""
    command("drill", yaml_file(ninebus_drill(400)), "--out", new_name())


@cache
def stored_run(duration_s: int, seed: int = SEED) -> str:
    """A run of the 9-bus bench, which has 11 channels at 10 Hz and two detectors."""
    return command("drill", yaml_file(ninebus_drill(duration_s, NOISE, seed=seed)), "--out", new_name()).result["run"]


@cache
def exported(duration_s: int, table: str = "samples") -> str:
    file = new_name(".parquet")
    command("export", stored_run(duration_s), "--table", table, "--out", file)
    return file


@cache
def recording(rows: int, suffix: str = ".csv", channels: int = 5) -> str:
    """A file of one instrument at 10 Hz. Its frequency dips for a third of the time, as its labels say."""
    rng, file = np.random.default_rng(SEED), new_name(suffix)
    is_dip = np.arange(rows) % 150 >= 100
    values = rng.normal(60, 0.01, (channels, rows))
    values[0] -= 0.02 * is_dip
    names = ["frequency", *(f"level{number}" for number in range(1, channels))]
    table = pd.DataFrame({"time": np.datetime64("2026-01-01") + np.arange(rows) * np.timedelta64(100, "ms")})
    table = pd.concat([table, pd.DataFrame(values.T.round(5), columns=names)], axis=1)
    table["label"] = np.where(is_dip, "dip", "normal")
    if suffix == ".csv":
        table.to_csv(file, index=False)
    else:
        table.to_parquet(file)
    return file
