"""Further tries on a device that does not work, to find the setting that would. They only read."""

import contextlib
import math
from collections.abc import Iterator
from typing import get_args

from gridbench.core.settings import address_of
from gridbench.ingest.clients.modbus_client import SCHEMES, ModbusClient, ModbusSettings, Refused
from gridbench.ingest.clients.serial_port import USUAL_BAUDS
from gridbench.ingest.source import LinkFailed
from gridbench.wire.registers import BIT_TABLES, Order, Point, RegisterMap

TRY_S = 0.25
_USUAL = {"Hz": (40.0, 72.0), "V": (1.0, 1e6), "rad": (-7.0, 7.0), "pu": (-100.0, 100.0)}


def find_framing(url: str, settings: ModbusSettings, register_map: RegisterMap) -> Iterator[str]:
    for parity in dict.fromkeys([settings.parity, "E", "N", "O"]):
        for baud in dict.fromkeys([settings.baud, *USUAL_BAUDS]):
            tried = {"baud": baud, "parity": parity}
            if _answers(url, settings.model_copy(update=tried), register_map):
                if cures := [f"`{key}: {value}`" for key, value in tried.items() if getattr(settings, key) != value]:
                    yield f"it answers at {baud} baud with parity {parity}; set {' and '.join(cures)}"
                return
    yield "it answers at no usual baud rate and parity; check `device_id` and the wiring"


def try_other_gateway(url: str, settings: ModbusSettings, register_map: RegisterMap) -> Iterator[str]:
    """A gateway either speaks Modbus TCP, or passes RTU frames through as they are."""
    host, port = address_of(url.partition("?")[0], SCHEMES | {"socket": None})
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    other, speech = (
        (f"socket://{address}", "RTU frames") if url.startswith("tcp") else (f"tcp://{address}", "Modbus TCP")
    )
    if _answers(other, settings, register_map):
        yield f"it answers {speech} at this address; set `url: {other}`"


def _answers(url: str, settings: ModbusSettings, register_map: RegisterMap) -> bool:
    try:
        with ModbusClient(url, settings.model_copy(update={"timeout_s": TRY_S})) as client:
            _read(client, next(iter(register_map.points.values())))
    except LinkFailed:
        return False
    return True


def _read(client: ModbusClient, point: Point) -> float | None:
    try:
        return point.decode(client.read(point.span))
    except Refused:
        return None


def _is_marked_missing(client: ModbusClient, point: Point) -> bool:
    try:
        return point.is_marked_missing(client.read(point.span))
    except Refused:
        return False


def _is_usual(point: Point, value: float | None) -> bool:
    if value is None or math.isnan(value):
        return False
    low, high = point.usual or _USUAL.get(point.unit, (-1e10, 1e10))
    return low <= value <= high and (value == 0 or abs(value) > 1e-10)


def _variants(point: Point) -> Iterator[tuple[str, Point]]:
    """The usual mistakes, each with the point as it would be without it."""
    places: list[tuple[str, dict[str, object]]] = [("", {})]
    places += [(f"addresses that are {word} (they count from 0)", {"address": point.address + step})
               for word, step in (("one lower", -1), ("one higher", 1))]  # fmt: skip
    for first, table in ((40001, "holding"), (30001, "input")):
        if first <= point.address < first + 9999:
            places.append(
                (
                    f"`table: {table}` and {first} taken off each address",
                    {"address": point.address - first, "table": table},
                )
            )
    other = "holding" if point.table == "input" else "input"
    places.append((f"`table: {other}`", {"table": other}))
    for words, place in places:
        for order in sorted(get_args(Order), key=lambda order: order != point.order):
            changes = [words, f"`order: {order}`" if order != point.order else ""]
            if any(changes):
                with contextlib.suppress(ValueError):
                    yield " and ".join(filter(None, changes)), Point(**point.model_dump() | place | {"order": order})


def check_register_map(url: str, settings: ModbusSettings, register_map: RegisterMap) -> Iterator[str]:
    """Where values look wrong, the one change to the map that makes most of them look right."""
    points = {name: point for name, point in list(register_map.points.items())[:20] if point.table not in BIT_TABLES}
    with contextlib.suppress(LinkFailed), ModbusClient(url, settings) as client:
        # A device need not have every reading. But where it has none, the map is more likely wrong.
        points = {name: point for name, point in points.items() if not _is_marked_missing(client, point)} or points
        values = {name: _read(client, point) for name, point in points.items()}
        if not (odd := [name for name, point in points.items() if not _is_usual(point, values[name])]):
            return
        cures: dict[str, dict[str, float]] = {}
        for name, point in points.items():
            for change, variant in _variants(point):
                if _is_usual(variant, value := _read(client, variant)):
                    cures.setdefault(change, {})[name] = value or 0.0
        shown = ", ".join(f"{n} {'is refused' if values[n] is None else f'reads {values[n]:.6g}'}" for n in odd[:4])
        best = max(cures, key=lambda change: len(cures[change]), default=None)
        if best is None or len(cures[best]) <= len(points) - len(odd):
            yield f"{shown}; check the type and scale, or give the point a `usual` range"
        else:
            better = ", ".join(f"{name} {cures[best][name]:.6g}" for name in odd[:4] if name in cures[best])
            yield f"{shown}; with {best} it reads {better}"
