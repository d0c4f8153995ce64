"""InfluxDB's line protocol, and the tags by which every point names its bench and its run."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group
from gridbench.store.manifest import Manifest

Tags = dict[str, str]

MILLISECOND_NS = 10**6
IN_TRANSIT_NS = 10 * SECOND_NS  # the time that a point is given to reach a dashboard

_KEY = str.maketrans({",": r"\,", "=": r"\=", " ": r"\ "})
_STRING = str.maketrans({'"': r"\"", "\\": "\\\\", "\n": " ", "\r": " "})


@lru_cache(maxsize=20_000)
def key(name: str) -> str:
    return name.translate(_KEY)


@lru_cache(maxsize=1000)
def string(text: str) -> str:
    return f'"{text.translate(_STRING)}"'


def field(value: Any) -> str:
    if isinstance(value, str):
        return string(value)
    return f"{int(value)}i" if isinstance(value, int) else repr(float(value))


def line(measurement: str, tags: Tags, fields: Mapping[str, Any], time_ns: int) -> str:
    known = {name: value for name, value in fields.items() if value is not None and value == value}
    body = ",".join(f"{key(name)}={field(value)}" for name, value in known.items())
    return f"{_head(measurement, tags)} {body} {time_ns}"


def stream_heads(measurement: str, tags: Tags, group: Group) -> list[str]:
    """The measurement and tags with which a line begins, for each stream of a group."""
    start = _head(measurement, tags | {"source": group.source})
    return [f"{start},stream={key(stream)}" for stream in group.streams]


def _head(measurement: str, tags: Tags) -> str:
    return measurement + "".join(f",{name}={key(value)}" for name, value in sorted(tags.items()) if value)


def bench_tags(manifest: Manifest) -> Tags:
    """The tags that stay the same across a bench's runs."""
    name = manifest.bench_name or manifest.name  # an older run with no drill is named after its bench
    name = re.sub(r"[\\\x00-\x1f]", "_", name)  # a file's name may hold what no tag can
    return {"bench": name, "mode": manifest.mode}


def run_tags(manifest: Manifest) -> Tags:
    return bench_tags(manifest) | {"run": manifest.id}
