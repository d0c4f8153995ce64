"""DNP3 over sockets, against opendnp3, py1815 and tshark."""

import contextlib
import socket
import time
from collections import Counter
from datetime import UTC, datetime

import pytest
from dnp3_peers import OpenDevice, OpenMaster, PyDevice, fragments_in
from fakes import Listener
from substations import Reader, Tap, emulator, link_of, tshark_fields
from support import cli, cli_json, shared, until, write_yaml

from gridbench.core.errors import BadInput
from gridbench.ingest.files.packets import PacketCapture
from gridbench.wire.dnp3.inputs import key_of
from gridbench.wire.dnp3.listening import Dnp3Listener
from gridbench.wire.frames import Garbage
from gridbench.wire.points.listening import Overheard, OverheardRequest
from gridbench.wire.points.records import Updates

MAP = {
    "points": {
        "frequency": {"index": 0},
        "tap": {"index": 1, "type": "int32", "scale": 0.1},
        "alarm": {"index": 0, "type": "binary"},
        "breaker": {"index": 0, "type": "double_bit"},
    },
    "commands": {
        "open": {"index": 0, "type": "double", "select": True},
        "lamp": {"index": 1},
        "local": {"index": 2, "select": True},
        "broken": {"index": 300},
        "power": {"index": 0, "type": "setpoint"},
        "steps": {"index": 1, "type": "setpoint", "format": "int16", "select": True},
    },
}
PATIENT = {"expire": "20s"}  # a busy machine must not drop the link


def assert_well_formed(capture):
    """tshark does not know g50v4, which opendnp3's device puts at the end of class 0."""
    is_malformed = "(_ws.malformed || _ws.expert.severity == error) && !(dnp3.al.obj == 0x3204)"
    has_bad_crc = "dnp3.hdr.CRC.incorrect || dnp3.data_chunk.CRC.incorrect"
    assert not tshark_fields(capture, "frame.number", f"({is_malformed}) || {has_bad_crc}")


def test_we_read_and_command_the_device_of_opendnp3():
    with OpenDevice() as device, Tap(device.url) as tap:
        dnp = device.dnp
        device.set(0, device.analog(59.9), dnp.Binary(False), dnp.DoubleBitBinary(dnp.DoubleBit.DETERMINED_ON))
        device.set(1, device.analog(-70_000))
        with Reader("dnp3", tap.url, MAP, writable=True, **PATIENT) as reader:
            assert reader.row_where(bool).values == pytest.approx((59.9, -7000, 0, 1))

            def send(value, flags):
                device.set(0, device.analog(value, flags, 1_700_000_000_123))
                return reader.row_where(lambda row: row.values[0] == pytest.approx(value))

            row = send(60.1, 0x01)
            assert (row.flag, row.invalid, row.raw.stamps_ns[0]) == ("", (), 1_700_000_000_123_000_000)
            assert send(7.5, 0x05).invalid == (0,)
            assert send(8.5, 0x11).flag == "substituted"
            assert send(9.5, 0x21).flag == "doubtful"
            device.set(0, dnp.Binary(True), dnp.DoubleBitBinary(dnp.DoubleBit.INTERMEDIATE))
            assert reader.row_where(lambda row: row.invalid == (3,)).values[2] == 1
            for name, value in [("open", 0), ("open", 1), ("lamp", 0), ("power", 12.5), ("steps", -3)]:
                assert reader.command(name, value).is_confirmed
            assert "refused to select it (it is under local control" in reader.command("local", 1).failure
            assert "refused it (a fault of its hardware" in reader.command("broken", 1).failure
            assert not reader.failures
            tap.cut()
            until(lambda: reader.failures)
            assert reader.row_where(bool).values[0] == 9.5
            assert not reader.rejected
    assert device.commanded == [
        (0, ("PULSE_ON", "TRIP"), "SelectBeforeOperate"),
        (0, ("PULSE_ON", "CLOSE"), "SelectBeforeOperate"),
        (1, ("LATCH_OFF", "NUL"), "DirectOperate"),
        (0, 12.5, "DirectOperate"),
        (1, -3, "SelectBeforeOperate"),
        (300, ("LATCH_ON", "NUL"), "DirectOperate"),
    ]
    assert all(row.values[0] % 1 for row in reader.rows)  # it would have sent 59 for 59.9
    capture = tap.capture(20000)
    assert_well_formed(capture)
    assert tshark_fields(capture, "dnp3.al.obj", "dnp3.al.func == 2") == ["0x5001"]  # the restart bit, once


def test_we_read_the_events_that_py1815_sends_unasked_and_write_nothing():
    device, changes = PyDevice([5990, 12.5]), []

    def serve(link):
        device.session.connection_reset()
        link.settimeout(0.02)
        while True:
            data = b""
            with contextlib.suppress(TimeoutError):
                if not (data := link.recv(4096)):
                    return
            if changes and device.session.unsolicited_classes:
                device.set(0, *changes.pop())
            link.sendall(device.answer(data))

    layout = {"points": {"frequency": {"index": 0, "type": "int32", "scale": 0.01}, "power": {"index": 1}}}
    with Listener(serve) as server, Tap(server.url) as tap, Reader("dnp3", tap.url, layout, **PATIENT) as reader:
        assert reader.row_where(bool).values == pytest.approx((59.9, 12.5))
        for counts, flags, invalid in [(6025, 1, ()), (6050, 0, (0,)), (6075, 1, ())]:
            changes.append((counts, flags, 1_700_000_000_000))
            until(lambda counts=counts: reader.rows[-1].values[0] == pytest.approx(counts / 100))
            assert reader.rows[-1].invalid == invalid
        assert reader.rows[-1].raw.stamps_ns[0] == 1_700_000_000 * 10**9
        assert (reader.failures, reader.rejected) == ([], [])
    capture = tap.capture(20000)
    assert_well_formed(capture)
    assert "6075" in tshark_fields(capture, "dnp3.al.ana.int", "dnp3.al.func == 130")
    assert tshark_fields(capture, "frame.number", "dnp3.al.iin.tsr == 1 && dnp3.al.iin.rst == 1")  # it asks for both
    assert set(tshark_fields(capture, "dnp3.al.func", "tcp.dstport == 20000 && dnp3.al.func")) == {"0", "1", "20", "21"}


def test_opendnp3_reads_and_commands_our_emulator():
    with emulator("dnp3", emulate={"plant": "kundur"}) as (link, url), Tap(url) as tap, OpenMaster(tap.port) as client:
        dnp, commands, speed = client.dnp, link.map.commands, link.map.points["gen2_speed"].index

        def next_speed(variation, condition=bool):
            first = len(client.heard)
            wanted = variation, speed
            return until(lambda: next((one for one in client.heard[first:] if one[:2] == wanted and condition(one)), 0))

        _, _, event, _ = next_speed("Group32Var7", lambda one: one[3])
        assert (event.value, event.flags.value) == (pytest.approx(60, abs=0.1), 1)
        assert event.time.value / 1000 == pytest.approx(time.time(), abs=60)
        client.read(30, 2)  # as a master that is fixed to 16 bits does
        whole = until(lambda: [one[2].value for one in client.heard if one[:2] == ("Group30Var2", speed)])
        assert whole == [60]
        tap.cut()
        until(lambda: tap.clients == 2 and len([one for one in fragments_in(tap.sent(True)) if one.function == 20]) > 1)
        next_speed("Group32Var7", lambda one: one[3])
        assert {one[1] for one in client.heard if one[0] == "Group30Var5"} == set(range(len(link.map.points)))
        trip = dnp.ControlRelayOutputBlock(dnp.OperationType.PULSE_ON, dnp.TripCloseCode.TRIP)
        on, off = (
            dnp.ControlRelayOutputBlock(one) for one in (dnp.OperationType.LATCH_ON, dnp.OperationType.LATCH_OFF)
        )
        generator = commands["generator_trip_2"].index
        assert client.operate(client.master.SelectAndOperate, trip, commands["breaker_7-8"].index) == "SUCCESS"
        assert client.operate(client.master.DirectOperate, off, generator) == "NOT_SUPPORTED"
        assert client.operate(client.master.DirectOperate, on, 999) == "NOT_SUPPORTED"
        assert client.operate(client.master.DirectOperate, on, generator) == "SUCCESS"
        next_speed("Group32Var7", lambda one: one[2].flags.value == 0)
    capture = tap.capture(20000)
    assert_well_formed(capture)
    theirs = [one[2].value for one in client.heard if one[0] in ("Group30Var5", "Group32Var7")][:20]
    assert list(map(float, tshark_fields(capture, "dnp3.al.ana.float")[:20])) == pytest.approx(theirs, rel=1e-4)


def test_our_emulator_announces_itself_to_a_master_that_has_not_spoken():
    with emulator("dnp3", emulate={"plant": "ninebus"}) as (_, url):
        address = "127.0.0.1", int(url.rpartition(":")[2])
        with socket.create_connection(address, timeout=30) as link:
            assert fragments_in(link.recv(100))[0].function == 130


def test_doctor_lists_the_points_as_a_map_that_works(tmp_path):
    with OpenDevice(events=0) as device:
        for index in range(3):
            device.set(index, device.analog(0.5), device.dnp.Binary(True))
        source = {"kind": "dnp3", "url": device.url, "writable": True}
        bench = write_yaml(tmp_path / "bench.yaml", {"sources": {"rtu": source}})
        found = cli("doctor", bench, "--points", "rtu").stdout
        assert "analog2: {index: 2, type: float}" in found
        assert "double_bit0: {index: 0, type: double_bit}" in found
        (tmp_path / "found.yaml").write_text(found)
        sources = {"found": source | {"map": "found.yaml"}}
        links = cli_json("doctor", write_yaml(bench, {"sources": sources}), "--listen", "2", code=3)["links"]
    assert links["found"]["problems"] == ["it marks double_bit0, double_bit1 and double_bit2 as invalid"]


def test_the_public_capture_gives_the_values_and_counts_of_tshark():
    path = shared("captures/dnp3_example.pcap")
    flows = PacketCapture(path, Counter()).flows
    heard = [one for flow in flows for one in Dnp3Listener().feed(b"".join(part.data for part in flow.payloads))]
    assert not [one for one in heard if isinstance(one, Garbage)]
    news = [one.news for one in heard if isinstance(one, Overheard) and isinstance(one.news, Updates)]
    polls = [[update.value for update in one.updates] for one in news if one.kind == "int16"]
    assert (len(polls), polls[0][:3]) == (97, [960, 1247, 1235])
    # tshark does not join a response in which the number of the segment wraps round.
    ends = tshark_fields(path, "dnp3.tr.seq", "tcp.stream == 0 && dnp3.src == 5 && dnp3.tr.fin == 1")
    joined = [values for values, end in zip(polls, ends, strict=True) if end != "0"]
    assert [value for values in joined for value in values] == list(map(float, tshark_fields(path, "dnp3.al.ana.int")))
    *unasked, wrapped = [one.updates for one in news if one.kind == "binary" and one.updates[0].time_ns]
    assert [len(updates) for updates in (*unasked, wrapped)] == [20, 42, 68, 90]
    events = [update for updates in unasked for update in updates]
    indexes, states, stamps = (
        tshark_fields(path, f"dnp3.al.{field}", "dnp3.al.func == 130") for field in ("index", "biq.b7", "timestamp")
    )
    assert [(one.key, one.value) for one in events] == [
        (key_of("binary", int(index)), int(state)) for index, state in zip(indexes, states, strict=True)
    ]
    times = [datetime.strptime(stamp, "%b %d, %Y %H:%M:%S.%f000 UTC").replace(tzinfo=UTC) for stamp in stamps]
    assert [one.time_ns // 10**6 for one in events] == [round(1000 * one.timestamp()) for one in times]
    requests = Counter(one.noun for one in heard if isinstance(one, OverheardRequest))
    assert requests == {"read": 97, "select": 134, "operate": 133}


@pytest.mark.parametrize(
    ("layout", "settings", "cause"),
    [
        ({"points": {"a": {"index": 0, "type": "int16"}}}, {}, "an integer needs a `scale`"),
        ({"points": {"a": {"index": 0}, "b": {"index": 0, "type": "float64"}}}, {}, "the same address"),
        (MAP | {"commands": {"c": {"index": 0, "format": "int16"}}}, {}, "only a setpoint has a format"),
        (MAP, {"outstation_address": 65535}, "outstation_address"),
        (None, {"url": None, "emulate": {}, "poll": "1s"}, "an emulator sends its events unasked"),
    ],
)
def test_a_wrong_map_or_setting_is_refused(layout, settings, cause):
    with pytest.raises(BadInput, match=cause):
        link_of("dnp3", layout, **{"url": "tcp://127.0.0.1:1"} | settings)
