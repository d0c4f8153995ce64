"""The two ends of DNP3 in memory, where a test sets the time and loses what it likes."""

import itertools
import math
import struct
from collections import deque

import numpy as np
import pytest
from dnp3_peers import PyDevice, Wired, fragments_in
from substations import peer

from gridbench.wire.dnp3 import application as app
from gridbench.wire.dnp3 import controls, crc, link
from gridbench.wire.dnp3.application import Fragment
from gridbench.wire.dnp3.inputs import inputs_in, key_of
from gridbench.wire.dnp3.link import LinkEnd, LinkFrame, LinkFramer
from gridbench.wire.dnp3.maps import Dnp3Map, Dnp3Settings
from gridbench.wire.dnp3.outstation import Dnp3Outstation
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import (
    DOUBTFUL,
    GOOD,
    INVALID,
    TEST,
    AllRead,
    CommandAnswer,
    CommandRequest,
    PointCommand,
    Unserved,
    Update,
)

SECOND_NS = 10**9
STAMP_MS = 1_700_000_000_123
STAMP_NS = STAMP_MS * 10**6
FLOAT = {"points": {"f": {"index": 0}}, "commands": {"open": {"index": 4, "type": "double", "select": True}}}
WHOLE = {"points": {"n": {"index": 0, "type": "int32", "scale": 1}}}
OPEN = PointCommand(4, "double", 0)


class Ours:
    """Our outstation, which takes every command."""

    def __init__(self, layout=FLOAT, **settings):
        self.current, self.news, self.now_ns = {}, [], 0
        parsed = Dnp3Map.model_validate(layout)
        self.session = Dnp3Outstation(Dnp3Settings(**settings), parsed, lambda: list(self.current.values()), 0)

    def publish(self, *updates):
        self.current |= {update.key: update for update in updates}
        self.session.publish(updates, self.now_ns)

    def answer(self, data):
        for one in self.session.feed(data, self.now_ns):
            self.news.append(one)
            if isinstance(one, CommandRequest):
                one.answer("")
        return b"".join(self.session.take_outgoing())

    def wait(self, seconds):
        self.now_ns += round(seconds * SECOND_NS)
        self.session.tick(self.now_ns)

    def ask(self, function, objects, sequence=0):
        """The last fragment that it sends."""
        frames = []
        LinkEnd(1, 1024, True, frames.append).send(Fragment(app.WHOLE | sequence, function, objects).encode())
        return fragments_in(self.answer(b"".join(frames)))[-1]

    @property
    def commands(self):
        return [one.command for one in self.news if isinstance(one, CommandRequest)]


def updates_in(objects):
    return [update for run in inputs_in(objects) for update in run.updates]


def test_frames_of_every_length_are_those_of_py1815_and_are_found_after_damage():
    theirs, rng = peer("py1815").FrameReader(), np.random.default_rng(0)
    assert crc.crc(b"123456789") == b"\x82\xea"
    frames = [LinkFrame(0x44, 1, 1024, rng.bytes(size)) for size in range(251)]
    assert [one.payload for one in theirs.feed(b"".join(frame.encode() for frame in frames))] == [
        frame.data for frame in frames
    ]
    stream = b"".join(b"\x05" + frame.encode()[:-1] + frame.encode() for frame in frames[1:])
    framer = LinkFramer()
    found = [one for at in range(0, len(stream), 37) for one in framer.feed(stream[at : at + 37])]
    whole = [one for one in found if isinstance(one, LinkFrame)]
    assert [one.data for one in whole] == [frame.data for frame in frames[1:]]
    assert sum(len(one.raw) if isinstance(one, Garbage) else len(one.encode()) for one in found) == len(stream)


@pytest.mark.parametrize("variation", range(1, 9))
def test_each_analog_event_is_read(variation):
    objects, time_ms = peer("py1815").objects, STAMP_MS if variation in (3, 4, 7, 8) else None
    if variation <= 4:
        kind = objects.AnalogEventVariation(variation)
        raw = objects.encode_analog_event(objects.AnalogPoint(-12), variation=kind, timestamp_ms=time_ms)
    else:
        raw = struct.pack("<Bf" if variation % 2 else "<Bd", 1, -12) + (
            objects.encode_time(time_ms) if time_ms else b""
        )
    stamp_ns = STAMP_NS if time_ms else None
    assert updates_in(bytes([32, variation, 0x17, 1, 9]) + raw) == [Update(9, -12, GOOD, stamp_ns)]


def test_packed_and_relative_statuses_are_read_past_other_objects_until_an_unknown_one():
    objects = peer("py1815").objects
    response = objects.counter_range(0, [objects.CounterPoint(5)]) + bytes(
        [1, 1, 0, 2, 4, 0b101, 3, 1, 0, 0, 1, 0b1110]
    )
    response += objects.common_time(STAMP_MS, synchronized=True) + bytes([2, 3, 0x17, 1, 7])
    response += objects.encode_binary_event_relative(objects.BinaryPoint(True), 250)
    *runs, rest = inputs_in(response + bytes([99, 1, 0, 0, 0, 0]))
    assert [update for run in runs for update in run.updates] == [
        Update(key_of("binary", 2), 1, GOOD, None),
        Update(key_of("binary", 3), 0, GOOD, None),
        Update(key_of("binary", 4), 1, GOOD, None),
        Update(key_of("double_bit", 0), 1, GOOD, None),
        Update(key_of("double_bit", 1), 1, INVALID, None),
        Update(key_of("binary", 7), 1, GOOD, STAMP_NS + 250 * 10**6),
    ]
    assert rest.reason == "unknown_object"


def test_events_that_were_never_confirmed_come_after_a_reconnection():
    device = PyDevice([1])
    Wired(device.answer, WHOLE)
    device.set(0, 2, time_ms=STAMP_MS)
    assert device.answer(b"")  # and the connection drops with this on its way
    device.session.connection_reset()
    device.set(0, 3, time_ms=STAMP_MS + 1)
    again = Wired(device.answer, WHOLE)
    assert [one.value for one in again.updates if one.time_ns] == [2, 3]
    assert device.events.total == 0


def test_a_device_that_wants_each_frame_acknowledged_does_not_stall_with_a_master_that_has_restarted():
    device, waiting, count_bits = PyDevice([1.5] * 100), deque(), itertools.cycle([0, link.COUNT_BIT])
    unacknowledged = []

    def answer(data):
        """Its link was reset for the master before this one. It sends each frame twice, as if an ACK were lost."""
        if any(frame.function == link.ACK for frame in LinkFramer().feed(data)):
            unacknowledged.clear()
        for frame in LinkFramer().feed(device.answer(data)):
            waiting.extend([frame._replace(control=link.CONFIRMED_DATA | 0x10 | next(count_bits)).encode()] * 2)
        if unacknowledged or not waiting:
            return b""
        unacknowledged.append(waiting.popleft())
        return unacknowledged[0]

    wired = Wired(answer, FLOAT)
    assert wired.news.count(AllRead()) == 1
    assert len(wired.updates) == 100
    assert not [one for one in wired.news if isinstance(one, Garbage)]


def test_a_map_of_16_bits_follows_a_device_of_32():
    device = PyDevice([100], event_variation=1, static_variation=1)
    wired = Wired(device.answer, {"points": {"n": {"index": 0, "type": "int16", "scale": 1}}})
    device.set(0, 70_000)
    wired.exchange()
    assert [one.value for one in wired.updates] == [100, 70_000]


def test_a_master_of_16_bits_gets_each_change_and_is_told_of_one_that_does_not_fit():
    device = Ours()
    device.publish(*(Update(0, value, GOOD, STAMP_NS) for value in (59.9, -1e6)))
    response = device.ask(app.READ, app.header_for_all(32, 2) + app.header_for_all(30, 4))
    assert [run.variation[:2] for run in inputs_in(response.objects)] == [(32, 2), (30, 2)]
    assert [one[1:3] for one in updates_in(response.objects)] == [(60, GOOD), (-32768, DOUBTFUL), (-32768, DOUBTFUL)]


def test_a_float_is_never_cut_by_events_that_are_integers():
    device = PyDevice([60.5], event_variation=3)
    wired = Wired(device.answer, FLOAT)
    for value in (59.5, 58.5):
        device.set(0, value)
        wired.exchange()
        wired.wait()
    assert {one.value for one in wired.updates} == {60.5, 59.5, 58.5}
    assert wired.troubles == ["cut_events"]
    assert not device.session.unsolicited_classes


def test_a_float_that_the_device_gives_only_as_an_integer_is_invalid_and_the_user_is_told_once():
    wired = Wired(PyDevice([59.9], static_variation=1, obeys=False).answer, FLOAT)
    wired.wait()
    assert [one.quality for one in wired.updates] == [INVALID, INVALID]
    assert wired.troubles == ["wrong_type"]


@pytest.mark.parametrize("options", [{"events": None}, {}])
def test_a_point_that_makes_no_events_is_still_followed(options):
    device = PyDevice([1.5], unsolicited=False, **options)
    wired = Wired(device.answer, FLOAT)
    device.points[0] = type(device.points[0])(2.5)
    wired.wait()
    assert [one.value for one in wired.updates] == [1.5, 2.5]


def test_with_poll_a_device_is_asked_that_often_and_never_for_events_unasked():
    device = PyDevice([1.5])
    wired = Wired(device.answer, WHOLE, poll="1s")
    for step in range(20):
        device.set(0, step)
        wired.wait(0.1)
    assert wired.functions.count(app.READ) == 4  # the first read, and three polls
    assert [one.value for one in wired.updates if one.time_ns] == list(range(20))
    assert app.ENABLE_UNSOLICITED not in wired.functions


@pytest.mark.parametrize("may_write", [False, True])
def test_after_a_restart_everything_is_read_again(may_write):
    device = PyDevice([1.5])
    wired = Wired(device.answer, FLOAT, may_write)
    device.points[0] = type(device.points[0])(2.5)
    device.session.restart()
    wired.exchange()
    assert (wired.updates[-1].value, wired.troubles) == (2.5, ["restarted"])
    assert device.session.unsolicited_classes
    assert device.session.restart_indication != may_write
    assert (app.WRITE in wired.functions) == may_write


def test_an_overflow_is_a_loss_after_which_everything_is_read():
    device = Ours({"points": {"a": {"index": 0}, "b": {"index": 1}}}, event_buffer=3)
    wired = Wired(device.answer, {"points": {"a": {"index": 0}, "b": {"index": 1}}})
    for _ in range(2):
        device.publish(Update(1, 7, GOOD, STAMP_NS), *(Update(0, value, GOOD, STAMP_NS) for value in range(3)))
        wired.exchange()
    assert wired.troubles == ["overflow"] * 2
    assert {one.key: one.value for one in wired.updates} == {0: 2, 1: 7}


def test_many_points_of_every_type_arrive_once_and_in_order_although_frames_are_lost():
    kinds, rng = ["float", "float64", "int32", "int16", "binary", "double_bit"], np.random.default_rng(0)
    layout = {
        "points": {f"p{index}": {"index": index, "type": kinds[index // 7 % 6], "scale": 1} for index in range(600)}
    }
    keys = [point.key for point in Dnp3Map.model_validate(layout).points.values()]
    device, published = Ours(layout), []
    wired = Wired(device.answer, layout)
    wired.answer = lambda data: b"" if rng.random() < 0.2 and data else device.answer(data)  # a confirm is lost
    for step in range(6):
        updates = [Update(key, step % 2, GOOD, STAMP_NS + step * 10**8) for key in keys]
        device.publish(*updates)
        published += updates
        wired.exchange()
    for _ in range(30):
        device.wait(1.1)
        wired.exchange()
    assert wired.updates == published
    wired.answer = device.answer
    wired.master.read_all(0)
    wired.exchange()
    assert wired.updates[len(published) :] == sorted(one._replace(time_ns=None) for one in updates)
    assert (wired.news[-1], wired.troubles) == (AllRead(), [])


def test_polled_events_are_kept_until_they_are_confirmed():
    device = Ours()
    device.publish(Update(0, 1.5, GOOD, STAMP_NS), Update(0, 2.5, TEST, STAMP_NS))
    first = device.ask(app.READ, bytes([app.CLASSES, app.CLASS_1, 7, 1]))
    assert (len(updates_in(first.objects)), first.indications & app.EVENTS_WAIT) == (1, app.CLASS_1_WAITS)
    again = device.ask(app.READ, app.EVENT_CLASSES, sequence=1)
    assert [one[1:3] for one in updates_in(again.objects)] == [(1.5, GOOD), (2.5, INVALID)]  # a test is offline


def test_a_damaged_answer_is_asked_for_again_and_a_device_that_never_answers_is_given_up():
    device = Ours()
    device.publish(Update(0, 1.5, GOOD, STAMP_NS))
    wired = Wired(device.answer, FLOAT)
    wired.answer = lambda data: device.answer(data)[:-1] + b"?" if data else b""
    wired.master.read_all(0)
    wired.exchange()
    wired.answer = device.answer
    wired.master.probe(0)
    wired.exchange()
    assert wired.news.count(AllRead()) == 2
    wired.answer = lambda _: b""
    wired.master.read_all(0)
    wired.wait(7)
    assert wired.troubles == ["no_answer"]


@pytest.mark.parametrize(
    ("unsolicited", "advice"),
    [(True, "with `outstation_address: 10` and `master_address: 3`"), (False, "is its `outstation_address` 1024")],
)
def test_a_wrong_address_is_named_and_so_is_the_right_one_if_the_device_has_spoken(unsolicited, advice):
    wired = Wired(PyDevice([1.5], unsolicited=unsolicited, outstation_address=10, master_address=3).answer, FLOAT)
    wired.wait(2.5)
    assert advice in wired.news[-1].text
    assert wired.functions == [app.DISABLE_UNSOLICITED]


def test_nothing_is_operated_after_its_time():
    device = Ours()
    wired = Wired(device.answer, FLOAT)
    wired.master.send(OPEN, 0, SECOND_NS)
    wired.now_ns = 2 * SECOND_NS  # when the select is answered
    wired.exchange()
    wired.master.read_all(wired.now_ns)
    wired.master.send(OPEN, wired.now_ns, 3 * SECOND_NS)  # behind a read
    wired.wait(2)
    assert ["too slow" in one.refusal for one in wired.news if isinstance(one, CommandAnswer)] == [True, True]
    assert (wired.functions.count(app.SELECT), device.commands) == (1, [])


def test_an_operate_needs_its_own_recent_select_and_acts_once():
    device, command = Ours(), Dnp3Map.model_validate(FLOAT).commands["open"]
    trip, close = (controls.encode(command, value) for value in (0, 1))

    def status(function, objects, sequence):
        return device.ask(function, objects, sequence).objects[-1]

    assert status(app.DIRECT_OPERATE, trip, 0) == controls.NOT_SELECTED
    assert [status(app.SELECT, trip, 1), status(app.OPERATE, close, 2)] == [0, controls.NOT_SELECTED]
    assert [status(app.SELECT, trip, 3), status(app.OPERATE, trip, 5)] == [0, controls.NOT_SELECTED]
    assert status(app.SELECT, trip + close, 6) == controls.TOO_MANY
    assert status(app.SELECT, trip, 7) == 0
    device.wait(11)
    assert status(app.OPERATE, trip, 8) == controls.TIMED_OUT
    assert [status(app.SELECT, trip, 15), status(app.OPERATE, trip, 0), status(app.OPERATE, trip, 0)] == [0, 0, 0]
    assert device.commands == [OPEN]


def test_a_write_of_the_time_is_refused_and_told():
    device = Ours()
    response = device.ask(app.WRITE, bytes([app.TIME, 1, 7, 1]) + STAMP_MS.to_bytes(6, "little"))
    assert response.indications & app.REFUSED
    assert device.news == [Unserved("a new time for the clock")]


def test_a_float_that_is_no_number_is_invalid():
    assert updates_in(bytes([30, 5, 0, 0, 0, 1]) + struct.pack("<f", math.inf))[0].quality == INVALID
