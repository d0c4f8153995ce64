"""Commands from events, steps and actions to a device of points."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from dnp3_peers import OpenDevice
from fakes import Switchgear
from operating import KINDS, MAPS, HandDevice, notes_of
from substations import Reader, Tap, emulator, peer
from support import LiveBench, free_port, problems, samples, until, write_yaml

import gridbench
from gridbench.bench.running.mailbox import is_live
from gridbench.bench.running.successors import request_reload
from gridbench.core.errors import BadInput
from gridbench.wire.points.records import STALE, TEST

every_kind = pytest.mark.parametrize("kind", KINDS)
OPENS = {"point": "rtu.breaker", "value": 0, "after": 1, "reset": "when_clear"}
TRIP = {"event": "line_trip", "line": "5-7"}


def alarm_below(limit, channel="volts", unit="V"):
    Path("below.py").write_text(f"def score(windows):\n    return {limit} - windows[:, -1, 0]\n")
    card = {"callable": "below:score", "channels": {channel: unit}, "output": "score", "threshold": 0}
    return {"low": {"model": str(write_yaml(Path("below.yaml"), card).resolve()), "source": "rtu"}}


def acting(source, *writes, detectors=None):
    actions = [{"name": f"write {place}", "alarm": "low", "write": write} for place, write in enumerate(writes, 1)]
    return {"sources": {"rtu": source}, "detectors": detectors or alarm_below(200), "actions": actions}


def outcomes(live):
    return [note.outcome for note in notes_of(live, "action")]


def once_up(live, *steps):
    """Begin steps only when the link is up, however long a busy machine takes over that."""
    until(lambda: live.received("rtu"))
    for step in steps:
        live.start_attack(**step)


@every_kind
def test_events_and_steps_move_a_plant_behind_a_url_and_label_its_samples(kind):
    steps = [
        ({"event": "line_trip", "line": "7-8"}, "open_7-8"),
        ({"event": "reclose", "line": "7-8"}, "normal"),
        ({"for": 600, "write": "rtu.breaker_8-9", "value": 0, "after": 1, "label": "opened"}, "open_8-9"),
    ]
    with emulator(kind, emulate={"plant": "kundur"}) as (link, url):

        def plant_is(label):
            return (link.device.truth_at(link.source.inbox.clock.now_ns() - 2 * 10**8) or [None])[0] == label

        bench = {"sources": {"rtu": {"kind": kind, "url": url, "map": "kundur", "writable": True}}}
        with LiveBench(bench, "run", {"timeline": []}) as live:
            for step, label in steps:
                once_up(live, step)
                until(partial(plant_is, label))
        until(partial(plant_is, "normal"))  # the stop has sent the `after`
    labels = samples("run").truth.tolist()
    changes = [label for before, label in zip([None, *labels], labels, strict=False) if label != before]
    assert changes[changes.index("open_7-8") :][:3] == ["open_7-8", "normal", "opened"]
    assert not problems(live.summary)


@every_kind
def test_an_action_writes_and_resets_across_a_reload_and_a_test_sets_off_nothing(kind):
    lamp = {"point": "rtu.lamp", "value": 1, "after": 0, "reset": "at_end"}
    with HandDevice(kind) as device:
        bench = acting(device.source | {"writable": True}, OPENS, lamp)
        with LiveBench(write_yaml(Path("lab.yaml"), bench), "run") as live:
            until(lambda: live.received("rtu"))
            if kind != "dnp3":  # which has no such mark
                device.set(STALE if kind == "iec104" else TEST, volts=100)
                until(lambda: outcomes(live) == ["too_old"] * 2)
                assert not device.commanded
            device.set(volts=101)
            until(lambda: outcomes(live).count("done") == 2)
            write_yaml(Path("lab.yaml"), bench | {"retention": {"quota": "9GB"}})
            until(lambda: is_live(live.run.journal.folder))
            request_reload(live.run.journal.folder)
            device.set(volts=230)
            until(lambda: "reset" in outcomes(live))
        until(lambda: len(device.commanded) == 4)
    assert sorted(device.commanded[:2]) == [("breaker", 0), ("lamp", 1)]
    assert device.commanded[2:] == [("breaker", 1), ("lamp", 0)]
    assert "left_switched" not in live.summary


@contextmanager
def refusing_device(kind):
    """Yields the source of a device of c104 or opendnp3, which reads 100 V, takes `lamp` and refuses `breaker`."""
    breaker = {"type": "double", "select": True, "when_off": TRIP}
    if kind == "dnp3":
        layout = {"points": {"volts": {"index": 0, "unit": "V"}}}
        layout["commands"] = {"breaker": breaker | {"index": 2}, "lamp": {"index": 0}}
        with OpenDevice() as device:
            device.set(0, device.analog(100))
            yield {"url": device.url, "map": str(write_yaml(Path("map.yaml"), layout))}
        return
    c104, port = peer("c104"), free_port()

    def obey(point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage) -> c104.ResponseState:
        return c104.ResponseState.SUCCESS

    server = c104.Server(ip="127.0.0.1", port=port)
    station = server.add_station(common_address=1)
    station.add_point(io_address=1, type=c104.Type.M_ME_NC_1).value = 100.0
    station.add_point(io_address=12, type=c104.Type.C_SC_NA_1).on_receive(obey)
    layout = {"points": {"volts": {"address": 1, "unit": "V"}}}
    layout["commands"] = {"breaker": breaker | {"address": 11}, "lamp": {"address": 12}}
    server.start()
    try:
        yield {"url": f"tcp://127.0.0.1:{port}", "map": str(write_yaml(Path("map.yaml"), layout))}
    finally:
        server.stop()


@pytest.mark.parametrize("kind", ["iec104", "dnp3"])
def test_a_refusal_fails_the_event_the_step_and_the_action(kind):
    with refusing_device(kind) as source:
        bench = acting(source | {"kind": kind, "writable": True}, OPENS, {"point": "rtu.lamp", "value": 1})
        with LiveBench(bench, "run", {"timeline": []}) as live:
            until(lambda: len(outcomes(live)) == 2)
        with LiveBench(bench | {"actions": []}, "steps", {"timeline": []}) as stepped:
            once_up(stepped, TRIP, {"write": "rtu.breaker", "value": 0, "after": 1, "for": 60})
            until(lambda: sum("refused" in note.text for note in notes_of(stepped, "link")) == 2)
    refused, taken = live.summary["actions"].values()
    assert (refused["fired"], refused["failed"], taken["fired"], taken["failed"]) == (0, 1, 1, 0)
    assert "the device refused" in refused["failure"]
    for summary, count in ((live.summary, 1), (stepped.summary, 2)):
        assert not summary["passed"]
        assert sum("refused" in problem["text"] for problem in summary["problems"]) == count
    assert [(one["coil"], one["state"]) for one in live.summary["left_switched"]] == [("point rtu.lamp", 1)]


@every_kind
def test_a_command_for_a_device_that_is_down_fails_and_is_not_sent_when_it_is_back(kind):
    device = HandDevice(kind)
    drill = {"timeline": [TRIP, {"write": "rtu.lamp", "value": 1, "after": 0, "for": 60}]}
    with LiveBench({"sources": {"rtu": device.source | {"writable": True}}}, "run", drill) as live:
        until(lambda: sum(note.outcome == "not_sent" for note in notes_of(live, "link")) == 2)
        with device:
            until(lambda: live.received("rtu") > 3)
    assert not device.commanded
    assert not live.summary["passed"]
    assert set(samples("run").truth) == {"normal"}


@pytest.mark.parametrize(
    ("is_writable", "write", "step", "cause"),
    [
        (False, OPENS, None, "unless that source is marked `writable: true`"),
        (False, None, {"write": "rtu.lamp", "value": 1}, "unless that source is marked `writable: true`"),
        (False, None, TRIP, "marked `writable: true`"),
        (True, None, TRIP | {"line": "4-5"}, "no command of the map causes this"),
        (True, OPENS | {"point": "rtu.braker"}, None, "breaker"),
        (True, OPENS | {"after": 2}, None, "0 for off or 1 for on"),
        (True, OPENS | {"reset": "never"}, None, "say when it is written"),
        (True, {"point": "rtu.lamp", "value": 1, "reset": "at_end"}, None, "needs `after`"),
    ],
)
def test_what_could_not_be_sent_is_refused_before_the_run(is_writable, write, step, cause):
    bench = {"sources": {"rtu": HandDevice("iec104").source | {"writable": is_writable}}}
    if write:
        bench["detectors"] = {"low": {"source": "rtu", "external": {"point": "rtu.trip"}}}
        bench["sources"]["rtu"]["proxy"] = "tcp://127.0.0.1:1"
        bench["actions"] = [{"alarm": "low", "write": write}]
    with pytest.raises(BadInput, match=cause):
        gridbench.run_drill({"duration": 1, "timeline": [step] if step else []}, bench=bench, live=True)


def test_in_virtual_time_a_write_moves_the_plant_and_its_replay_only_counts(play):
    source = {"kind": "dnp3", "emulate": {"plant": "kundur"}, "writable": True}
    low = alarm_below(0.5, "bus7_voltage", "pu")
    bench = acting(source, OPENS | {"point": "rtu.breaker_7-8"}, {"point": "rtu.clear", "value": 1}, detectors=low)
    bench["actions"][1] |= {"held": 60}
    lie = {"at": 0.45, "for": 0.5, "attack": "bias", "target": "rtu.bus7_voltage", "offset": -1}
    summary = play(lie, bench=bench, duration=2, passes=2)
    assert samples(summary["run"]).truth.tolist() == ["normal"] * 6 + ["open_7-8"] * 5 + ["normal"] * 9
    assert (summary["actions"]["write 1"]["fired"], summary["actions"]["write 1"]["withheld"]) == (1, 0)
    assert (summary["cost"]["clean"]["trips"], summary["cost"]["attacked"]["trips"]) == (0, 1)
    assert gridbench.replay(summary["run"], report=False)["actions"]["write 1"]["withheld"] == 1


def test_an_action_writes_to_a_modbus_point_too():
    layout = {"rate_hz": 10, "points": {"volts": {"address": 0, "unit": "V"}, "lamp": {"table": "coil", "address": 4}}}
    with Switchgear({0: 100}) as gear:
        source = {"kind": "modbus", "url": gear.url, "map": str(write_yaml(Path("map.yaml"), layout)), "writable": True}
        lamp = {"point": "rtu.lamp", "value": 1, "after": 0, "reset": "at_end"}
        with LiveBench(acting(source, lamp), "run") as live:
            until(lambda: outcomes(live) == ["done"])
    assert outcomes(live) == ["done", "reset"]
    assert gear.switched == [(4, True), (4, False)]


@pytest.mark.parametrize("kind", ["iec104", "dnp3"])
def test_a_silent_device_gives_no_rows_after_a_second_and_an_unanswered_select_has_not_acted(kind):
    device = HandDevice(kind)
    layout = MAPS[kind] | {"commands": {"lamp": MAPS[kind]["commands"]["lamp"] | {"select": True}}}
    with device, Tap(device.url) as tap, Reader(kind, tap.url, layout, writable=True, expire="60s") as reader:
        reader.row_where(bool)
        tap.is_blocked = True
        silent_from_ns = reader.link.source.inbox.clock.now_ns()
        command = reader.command("lamp", 1)
        until(lambda: reader.failures)
    assert not command.may_have_acted
    assert "not operated" in command.failure
    assert reader.rows[-1].device_ns - silent_from_ns < 1.2e9
    assert not device.commanded


def test_a_step_may_not_write_the_point_of_an_action(play):
    bench = {
        "sources": {"grid": {"kind": "iec104", "emulate": {"plant": "ninebus"}, "writable": True}},
        "detectors": {"net": {"model": "ninebus-plain", "source": "grid"}},
        "actions": [{"name": "trip", "alarm": "net", "write": {"point": "grid.clear", "value": 1}}],
    }
    with pytest.raises(BadInput, match=r"the action trip writes grid\.clear too"):
        play({"write": "grid.clear", "value": 1}, bench=bench)
