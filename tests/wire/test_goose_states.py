"""The two ends of GOOSE with no socket between them, on a clock that the tests move."""

import math
import random

import pytest

from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.wire.frames import Garbage
from gridbench.wire.goose import ber, frames, members
from gridbench.wire.goose.discovery import map_of
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.goose.master import CommandBlocks, GooseMaster
from gridbench.wire.goose.outstation import GooseOutstation
from gridbench.wire.goose.publisher import BlockPublisher
from gridbench.wire.points.records import (
    GOOD,
    INVALID,
    TEST,
    Broken,
    CommandAnswer,
    PointCommand,
    Trouble,
    Update,
    Updates,
)

MS, NOW = 10**6, 1_700_000_000 * 10**9
DEVICE, BENCH = b"\x02" * 6, b"\x06" * 6
LAYOUT = {
    "blocks": {name: {"gocb_ref": name, "entries": 2} for name in ("status", "meter", "orders")},
    "points": {
        "trip": {"block": "status", "entry": 0, "type": "boolean"},
        "closed": {"block": "status", "entry": 1, "type": "dbpos"},
        "power": {"block": "meter", "entry": [1, 0, 0], "quality": [1, 1], "time": [1, 2]},
    },
    "commands": {
        "step": {"block": "orders", "entry": 0, "when_on": {"event": "load_step"}},
        "close": {"block": "orders", "entry": 1, "type": "double", "echo": "closed"},
    },
}
MAP = Document(LAYOUT, "map").parse(GooseMap)
TRIP, CLOSED, POWER = (point.key for point in MAP.points.values())
STEP, CLOSE = (command.key for command in MAP.commands.values())


def publisher(block):
    return BlockPublisher(MAP.blocks[block], MAP.device_blocks[block], DEVICE)


def status(st_num, at_ms, trip=0, closed=1, **fields):
    held = {key: Update(key, value, GOOD, NOW + at_ms * MS) for key, value in ((TRIP, trip), (CLOSED, closed))}
    return frames.encode(publisher("status").state_of(held, 0)._replace(st_num=st_num, **fields))


def meter(value=1.0):
    return publisher("meter").publish([Update(POWER, value, GOOD, NOW)], NOW)[0]


def told(news):
    """What was believed of the trip, and the reason of all else."""
    trips = [one.value for many in news if isinstance(many, Updates) for one in many.updates if one.key == TRIP]
    return trips + [one.reason for one in news if isinstance(one, Garbage | Trouble | Broken)]


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (status(5, 100, sq_num=3), []),
        (status(5, 100, sq_num=2), ["duplicate"]),
        (status(5, 100, sq_num=1), ["old_state"]),
        (status(6, 200, trip=1), [1]),
        (status(6, 50, trip=1), [1]),  # its clock was set back
        (status(9, 200, trip=1), [1, "states_lost"]),
        (status(1, 200, trip=1), [1, "restarted"]),
        (status(1, 0, trip=1), ["old_state"]),
        (status(90, 0, trip=1), ["old_state"]),  # from before a restart
        (status(6, 200, trip=1, conf_rev=2), ["wrong_revision"] * 2),
        (status(6, 200, trip=1, entries=3), ["malformed"] * 2),
        (status(6, 200, data=b"\x83\x01\x01", entries=1), ["wrong_data_set"] * 2),
        (status(6, 200, data=b"\x83\x01\x01" * 2), ["wrong_data_set"] * 2),
        (status(6, 200, trip=1, gocb_ref="another"), []),
        (status(6, 200, trip=1, source=BENCH), []),
        (status(6, 200, trip=1, source=b"\x04" * 6, is_simulated=True), ["simulated"]),
    ],
    ids=lambda given: "" if isinstance(given, bytes) else str(given),
)
def test_what_is_believed_after_state_5(frame, expected):
    master = GooseMaster(MAP, NOW, own_addresses=[BENCH])
    master.feed(status(5, 100, sq_num=2), NOW)
    assert told(master.feed(frame, NOW)) == expected


def test_data_that_changes_under_an_unchanged_number_is_followed_and_told_once():
    """From the field."""
    master = GooseMaster(MAP, NOW)
    news = [master.feed(status(5, 0, trip=sq_num % 2, sq_num=sq_num), NOW) for sq_num in range(3)]
    assert [told(one) for one in news] == [[0], [1, "unnumbered_change"], [0]]
    assert news[2][0].updates[0].time_ns is None


def test_the_state_number_rolls_over():
    master = GooseMaster(MAP, NOW)
    master.feed(status(2**32 - 1, 0), NOW)
    assert told(master.feed(status(1, 1, trip=1), NOW)) == [1]


def test_each_block_expires_by_its_own_time_and_the_last_ends_the_link():
    master = GooseMaster(MAP, NOW)
    master.feed(status(5, 0, time_to_live_ms=500), NOW)
    master.feed(meter(), NOW)
    master.tick(NOW)
    assert told(master.tick(NOW + 500 * MS)) == []
    value, reason = told(master.tick(NOW + 700 * MS))
    assert math.isnan(value)
    assert reason == "expired"
    # A device that restarts with its clock at 1970 is believed once its old state has expired.
    assert told(master.feed(status(1, -(10**9), trip=1, time_to_live_ms=500), NOW + 800 * MS)) == [1, "restarted"]
    master.tick(NOW + 800 * MS)
    assert told(master.tick(NOW + 3200 * MS)) == ["no_answer"]


def test_repeats_slow_down_and_each_comes_within_the_time_that_the_last_allowed():
    one = publisher("meter")
    sent = {0: one.publish([Update(POWER, 1, GOOD, NOW)], NOW)}
    sent |= {ms: repeat for ms in range(1, 3100) if (repeat := one.repeat(NOW + ms * MS))}
    assert list(sent) == [0, 4, 12, 28, 60, 124, 252, 508, 1020, 2020, 3020]
    messages = [frames.decode(frame) for (frame,) in sent.values()]
    assert [message.sq_num for message in messages] == list(range(11))
    assert {(message.st_num, message.time_ns, message.time_to_live_ms) for message in messages} == {(1, NOW, 3000)}
    assert not one.publish([Update(POWER, 1, GOOD, NOW)], NOW + 4000 * MS)


def test_an_invalid_boolean_with_no_quality_is_never_held_as_a_steady_value():
    one, master = publisher("status"), GooseMaster(MAP, NOW)
    (frame,) = one.publish([Update(TRIP, 0, INVALID, NOW), Update(CLOSED, 1, GOOD, NOW)], NOW)
    assert master.feed(frame, NOW)[1].updates[0].quality == INVALID
    assert not one.repeat(NOW + 5000 * MS)


@pytest.mark.parametrize("quality", range(32))
def test_every_quality_survives_the_wire(quality):
    back = members.decode_quality(members.encode_quality(quality).content)
    assert back == quality or (quality & INVALID and back & (INVALID | TEST) == quality & (INVALID | TEST))


def test_a_command_is_held_across_sessions_and_obeyed_once_for_each_change():
    commands, device = CommandBlocks(MAP, BENCH), GooseOutstation(MAP, {}, [DEVICE], print)
    master = GooseMaster(MAP, NOW, commands=commands)
    clock = iter(range(NOW, 2 * NOW, 700 * MS))

    def exchange(command=None):
        if command:
            master.send(command, next(clock), 2 * NOW)
        news = [one for _ in range(2) for one in master.tick(next(clock)) if isinstance(one, CommandAnswer)]
        requests = [request for frame in master.take_outgoing() for request in device.feed(frame, NOW)]
        return [request.command.value for request in requests], news

    assert exchange() == ([], [])
    assert exchange(PointCommand(STEP, "single", 1)) == ([1], [CommandAnswer()])
    master = GooseMaster(MAP, NOW, "none", commands)
    assert exchange() == ([], [])
    assert "set it back first" in exchange(PointCommand(STEP, "single", 1))[1][0].refusal
    assert exchange(PointCommand(STEP, "single", 0))[0] == [0]
    assert exchange(PointCommand(STEP, "single", 1))[0] == [1]
    master.feed(status(1, 0, closed=1, time_to_live_ms=10**6), NOW)
    assert exchange(PointCommand(CLOSE, "double", 1)) == ([1], [CommandAnswer()])
    assert exchange(PointCommand(CLOSE, "double", 0))[1][0].is_in_doubt


def test_a_publisher_gives_way_to_the_true_one():
    warnings = []
    device = GooseOutstation(MAP, {"status": publisher("status")}, [DEVICE], warnings.append)
    device.publish([Update(TRIP, 0, GOOD, NOW), Update(CLOSED, 1, GOOD, NOW)], NOW)
    device.feed(*device.take_outgoing(), NOW)
    assert not warnings
    device.feed(status(7, 0, source=b"\x04" * 6), NOW)
    device.tick(NOW + 3000 * MS)
    assert not device.take_outgoing()
    assert "04:04:04:04:04:04 publishes status" in warnings[0]
    device.tick(NOW + 4000 * MS)
    assert device.take_outgoing()


def test_a_proxy_keeps_the_members_that_its_map_does_not_name_also_while_its_source_is_down():
    true = members.members_of(frames.decode(meter()).data) | {(0,): ber.Element(0x8A, b"a name")}
    master, proxy = GooseMaster(MAP, NOW), publisher("meter")
    master.feed(frames.encode(frames.decode(meter())._replace(data=members.data_of(true), app_id=77)), NOW)
    for value, subscriber in enumerate([master, GooseMaster(MAP, NOW)], 5):
        proxy.original = subscriber.subscriptions["meter"]
        message = frames.decode(*proxy.publish([Update(POWER, value, GOOD, NOW)], NOW))
        assert members.members_of(message.data) == true | {(1, 0, 0): members.encode_value("float", value)}
        assert message.app_id == 77


def test_no_damage_makes_either_end_raise():
    nested = b""
    for _ in range(400):
        nested = ber.encoded(members.STRUCTURE, nested)
    master, device = GooseMaster(MAP, NOW), GooseOutstation(MAP, {}, [], lambda _text: None)
    assert told(master.feed(status(1, 0, data=nested), NOW)) == ["malformed"]
    rng, whole = random.Random(0), [status(1, 0), meter(3.4e38), *CommandBlocks(MAP, BENCH).begin(NOW)]
    for turn in range(3000):
        frame = bytearray(rng.choice(whole))
        for _ in range(rng.randint(1, 3)):
            frame[rng.randrange(12, len(frame))] = rng.randrange(256)
        for end in (master, device):
            end.feed(bytes(frame[: rng.choice([None, None, rng.randrange(len(frame))])]), NOW + turn * 10**10)


def test_a_map_is_found_in_frames_alone():
    found = Document(map_of(map(frames.decode, [meter(), status(1, 0)])), "found").parse(GooseMap)
    assert [(one.type, one.entry, one.quality, one.time) for one in found.points.values()] == [
        ("boolean", (0,), None, None),
        ("float", (1, 0, 0), (1, 1), (1, 2)),
        ("boolean", (0,), None, None),
        ("dbpos", (1,), None, None),
    ]


@pytest.mark.parametrize(
    ("part", "entry", "cause"),
    [
        ("points", {"block": "metre", "entry": 0}, "meter"),
        ("points", {"block": "meter", "entry": 2}, "counted from 0 to 1"),
        ("points", {"block": "meter", "entry": [1, 0]}, "both a structure and a value"),
        ("commands", {"block": "meter", "entry": 0}, "commands need their own block"),
        ("blocks", {"gocb_ref": "meter", "entries": 1}, "2 blocks have the gocb_ref meter"),
        ("blocks", {"gocb_ref": "x", "entries": 1, "address": "00:0C:CD:01:00:01"}, "no multicast address"),
    ],
)
def test_a_wrong_map_is_refused(part, entry, cause):
    with pytest.raises(BadInput, match=cause):
        Document(LAYOUT | {part: LAYOUT[part] | {"new": entry}}, "map").parse(GooseMap)
