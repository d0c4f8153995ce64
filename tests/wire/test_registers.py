import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridbench.core.steps import CommandLayout, Event
from gridbench.sim.plants.ninebus.description import NINEBUS
from gridbench.sim.plants.ninebus.events import make_event
from gridbench.wire import commands, payloads
from gridbench.wire.frames import Garbage
from gridbench.wire.payloads import JsonMapping
from gridbench.wire.registers import Point, Read, RegisterMap


@pytest.mark.parametrize(
    ("order", "words"),
    [("ABCD", (0x426F, 0xCCCD)), ("CDAB", (0xCCCD, 0x426F)), ("BADC", (0x6F42, 0xCDCC)), ("DCBA", (0xCDCC, 0x6F42))],
)
def test_word_and_byte_orders(order, words):
    point, registers = Point(address=4, type="float32", order=order), {("input", 4): words[0], ("input", 5): words[1]}
    assert point.decode(registers) == pytest.approx(59.95)
    assert point.encode(59.95) == registers


def test_scaled_integers_and_their_missing_mark():
    point = Point(address=0, type="int16", scale=0.01, missing=-32768)
    assert point.decode({("input", 0): 0xFFFF}) == -0.01
    assert math.isnan(point.decode({("input", 0): 0x8000}))


def test_reads_merge_only_neighbours_and_never_split_a_value():
    points = {f"v{n}": Point(address=2 * n, type="float32") for n in range(70)} | {"far": Point(address=141)}
    layout = RegisterMap(points=points)
    assert layout.reads(layout.all_points()) == [Read("input", 0, 124), Read("input", 124, 16), Read("input", 141, 1)]


@pytest.mark.parametrize(
    "event",
    [
        make_event("corridor_fault", corridor="3-1", severity=0.07, for_s=8.1),
        make_event("bus_fault", bus=7, trip="5-7", for_s=0.08333),
        make_event("load_step", bus=5, size=-0.1),
        make_event("load_step", bus=5, size=0),
        make_event("reclose", line="5-7"),
    ],
)
def test_commands_round_trip(event):
    start_ns = 1_700_000_000_123_456_000
    assert commands.decode(commands.encode(event, start_ns), NINEBUS.events) == (event, start_ns)


@pytest.mark.parametrize("stamp", ["2023-11-14T23:13:20.5+01:00", "2023-11-14T22:13:20.5", 1700000000.5, 1700000000500])
def test_json_times(stamp):
    message = payloads.decode(json.dumps({"unit": 7, "time": stamp, "frequency": 60}).encode(), JsonMapping())
    assert (message.unit, message.time_ns, message.values[0]) == ("7", 1_700_000_000_500_000_000, 60)
    assert math.isnan(message.values[1])


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"{", "bad_json"),
        (b"[" * 5000, "bad_json"),
        (b"[1]", "no_values"),
        (b'{"frequency": true}', "bad_number"),
        (b'{"frequency": 1e999}', "bad_number"),
        (b'{"frequency": 60, "time": "noon"}', "bad_time"),
        (b'{"frequency": 60, "unit": "a\\nb"}', "bad_name"),
    ],
)
def test_bad_json(payload, reason):
    assert payloads.decode(payload, JsonMapping()) == Garbage(reason, payload)


@given(st.integers(0, 90), st.binary(max_size=3))
def test_damaged_json_never_raises(position, damage):
    good = payloads.encode(732, 1_700_000_000 * 10**9, (60.0, 120.0, 1.0))
    result = payloads.decode(good[:position] + damage + good[position + 1 :], JsonMapping())
    assert isinstance(result, payloads.Message | Garbage)


@pytest.mark.parametrize("line", ["16-17", "1-39", "161-7", "5-7"])
def test_a_line_between_any_two_buses_can_be_said(line):
    class Open(Event):
        as_command = CommandLayout(3, line="line")
        line: str

    event = Open(event="open", line=line)
    assert commands.decode(commands.encode(event, 0), {"open": Open}) == (event, 0)


@pytest.mark.parametrize(
    ("kind", "words"),
    [("int16", [0x8000]), ("uint16", [0xFFFF]), ("int32", [0x8000, 0]), ("uint32", [0xFFFF, 0xFFFF])],
)
def test_sunspecs_marks_for_no_value_are_missing(kind, words):
    points = {"scaled": {"address": 0, "type": kind, "scale_factor": 2}, "plain": {"address": 4, "type": kind}}
    registers = {("input", first + at): word for first in (0, 4) for at, word in enumerate(words)}
    registers["input", 2] = 0xFFFF
    assert np.isnan(RegisterMap(points=points).decode(registers).values).all()
    assert not np.isnan(RegisterMap(points={"plain": points["plain"]}).decode(registers).values).any()


@pytest.mark.parametrize(
    ("kind", "missing", "words"),
    [
        ("int16", 0x8000, [0x8000]),
        ("int16", -32768, [0x8000]),
        ("uint16", -1, [0xFFFF]),
        ("int32", 0xFFFFFFFF, [0xFFFF, 0xFFFF]),
        ("float32", -999.9, [0xC479, 0xF99A]),
    ],
)
def test_missing_matches_however_a_manual_writes_it(kind, missing, words):
    registers = {("input", at): word for at, word in enumerate(words)}
    assert np.isnan(Point(address=0, type=kind, missing=missing).decode(registers))


@pytest.mark.parametrize("missing", [0x10000, -40000, 0.5])
def test_a_missing_that_could_never_match_is_refused(missing):
    with pytest.raises(ValueError, match="does not fit a"):
        Point(address=0, type="int16", missing=missing)
