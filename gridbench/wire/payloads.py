"""JSON payloads: gridbench's own, and other people's through a mapping."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pydantic import Field

from gridbench.core.clock import iso
from gridbench.core.settings import Name, Settings, check_name
from gridbench.core.streams import MAX_CHANNELS, Channel
from gridbench.wire import fdr
from gridbench.wire.frames import Garbage

MAX_PAYLOAD_BYTES = 65_536
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_NS = 2**62


class JsonChannel(Settings):
    path: str = ""
    """Keys and list positions, joined by dots. It is not needed where the payload is a bare number."""
    unit: str = ""
    """The unit of the reading."""
    scale: float = Field(1.0, gt=0)
    """The reading is the payload's number times this."""


class JsonMapping(Settings):
    """Where a payload holds what. The defaults describe gridbench's own payload."""

    stream: str = "unit"
    """Path of the device's name. Without it in a payload, the topic names the stream."""
    time: str = "time"
    """Path of the device's time: ISO 8601, or seconds, ms, us or ns since 1970."""
    channels: dict[Name, JsonChannel] = Field(
        {channel.name: JsonChannel(path=channel.name, unit=channel.unit) for channel in fdr.CHANNELS},
        min_length=1,
        max_length=MAX_CHANNELS,
    )
    """The values that are read, each under the name of its channel. By default they are an FDR's."""

    def stream_channels(self) -> tuple[Channel, ...]:
        return tuple(Channel(name, channel.unit) for name, channel in self.channels.items())


class Message(NamedTuple):
    unit: str | None
    time_ns: int | None
    values: tuple[float, ...]


def decode(payload: bytes, mapping: JsonMapping, topic: str = "") -> Message | Garbage:
    try:
        document = json.loads(payload)
    except (ValueError, RecursionError):
        return Garbage("bad_json", payload)
    found = [value_at(document, channel.path) for channel in mapping.channels.values()]
    if _is_bare(document):
        found = [document if is_meant else None for is_meant in _meant_by_a_number(mapping, topic)]
    if all(value is None for value in found):
        return Garbage("no_values", payload)
    reason = "bad_number"
    try:
        values = tuple(_number(value) * c.scale for value, c in zip(found, mapping.channels.values(), strict=True))
        reason = "bad_time"
        time_ns = _time_ns(value_at(document, mapping.time))
        reason = "bad_name"
        unit = value_at(document, mapping.stream)
        if not isinstance(unit, str | int | None):
            raise ValueError
        return Message(None if unit is None else check_name(str(unit)), time_ns, values)
    except (ValueError, TypeError, OverflowError):
        return Garbage(reason, payload)


def encode(unit: int, time_ns: int, values: Sequence[float], channels: Sequence[Channel] = fdr.CHANNELS) -> bytes:
    readings = {}
    for channel, value in zip(channels, values, strict=True):
        decimals = round(-math.log10(channel.step)) if channel.step else None
        readings[channel.name] = _json_number(value if decimals is None else round(value, decimals))
    return json.dumps({"unit": unit, "time": iso(time_ns), **readings}).encode()


def rewrite(payload: bytes, mapping: JsonMapping, values: Mapping[int, float], shift_ns: int) -> bytes:
    """A payload with some channels replaced and its stamp shifted, each in the form that it had."""
    document = json.loads(payload)
    channels = list(mapping.channels.values())
    if _is_bare(document):
        sent = (value / channels[index].scale for index, value in values.items() if not math.isnan(value))
        return json.dumps(next(sent, None if values else document)).encode()
    for index, value in values.items():
        _replace(document, channels[index].path, _json_number(value / channels[index].scale))
    stamp = value_at(document, mapping.time)
    if shift_ns and stamp is not None:
        if _is_iso(stamp):
            shifted: Any = (datetime.fromisoformat(stamp) + timedelta(microseconds=shift_ns / 1000)).isoformat()
        else:
            shifted = float(stamp) + shift_ns / _stamp_unit_ns(float(stamp))
            shifted = int(shifted) if isinstance(stamp, int) and shifted.is_integer() else shifted
        _replace(document, mapping.time, shifted)
    return json.dumps(document).encode()


def _is_bare(document: Any) -> bool:
    return isinstance(document, int | float | str)


def _meant_by_a_number(mapping: JsonMapping, topic: str) -> list[bool]:
    """For each channel, whether a payload that is a bare number gives it: if it is the only one, or the topic's end."""
    if len(mapping.channels) == 1:
        return [True]
    last_level = topic.rpartition("/")[2].casefold()
    return [last_level == (channel.path or name).casefold() for name, channel in mapping.channels.items()]


def value_at(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:  # a key may hold dots of its own
        return document[path]
    for key in path.split(".") if path else ():
        if isinstance(document, list) and key.isdigit() and int(key) < len(document):
            document = document[int(key)]
        elif isinstance(document, dict):
            document = document.get(key)
        else:
            return None
    return document


def _replace(document: Any, path: str, value: Any) -> None:
    if isinstance(document, dict) and path in document:
        document[path] = value
    elif value_at(document, path) is not None:
        outer, _, key = path.rpartition(".")
        holder = value_at(document, outer)
        holder[int(key) if isinstance(holder, list) else key] = value


def _number(value: Any) -> float:
    if isinstance(value, bool) or math.isinf(number := math.nan if value is None else float(value)):
        raise ValueError
    return number


def _json_number(value: float) -> float | None:
    return None if math.isnan(value) else value


def _is_iso(stamp: Any) -> bool:
    return isinstance(stamp, str) and not stamp.replace(".", "", 1).isdigit()


def _stamp_unit_ns(stamp: float) -> int:
    """The sizes of seconds, ms, us and ns since 1970 do not overlap between 1973 and 5138."""
    return next((unit for unit in (10**9, 10**6, 10**3) if stamp * unit < 1e20), 1)


def _time_ns(stamp: Any) -> int | None:
    if stamp is None:
        return None
    if _is_iso(stamp):
        moment = datetime.fromisoformat(stamp)
        microseconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    else:
        microseconds = round(_number(stamp) * (_stamp_unit_ns(float(stamp)) / 1000))
    if not 0 <= microseconds * 1000 < _LAST_NS:
        raise ValueError
    return microseconds * 1000
