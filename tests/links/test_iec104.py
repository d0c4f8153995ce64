"""IEC 104 against c104's device, hat-drivers' client, and tshark."""

import asyncio
import math
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from fakes import Listener
from substations import Reader, Tap, emulator, malformed, peer, tshark_fields
from support import cli, cli_json, free_port, until, write_yaml

from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table_reader import read_table
from gridbench.wire.iec104 import apci, asdu, stamps
from gridbench.wire.points.records import INVALID, SUBSTITUTED, Update

MAP = {
    "points": {
        "power": {"address": 11, "unit": "MW"},
        "tap": {"address": 12, "type": "scaled", "scale": 0.1},
        "breaker": {"address": 13, "type": "double"},
    },
    "commands": {
        "open": {"address": 21, "type": "double", "select": True},
        "locked": {"address": 22},
        "absent": {"address": 23},
        "timed": {"address": 24, "stamped": True},
    },
}


@contextmanager
def c104_device():
    c104, port = peer("c104"), free_port()
    server = c104.Server(ip="127.0.0.1", port=port)
    station = server.add_station(common_address=1)
    kinds = {11: c104.Type.M_ME_TF_1, 12: c104.Type.M_ME_NB_1, 13: c104.Type.M_DP_TB_1}
    points = {address: station.add_point(io_address=address, type=kind) for address, kind in kinds.items()}
    points[11].value, points[12].value, points[13].value = 12.5, c104.Int16(-321), c104.Double.ON
    commanded = []

    def obey(point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage) -> c104.ResponseState:
        commanded.append((point.io_address, point.value))
        return c104.ResponseState.FAILURE if point.io_address == 22 else c104.ResponseState.SUCCESS

    selecting = c104.CommandMode.SELECT_AND_EXECUTE
    station.add_point(io_address=21, type=c104.Type.C_DC_NA_1, command_mode=selecting).on_receive(obey)
    station.add_point(io_address=22, type=c104.Type.C_SC_NA_1).on_receive(obey)
    station.add_point(io_address=24, type=c104.Type.C_SC_TA_1).on_receive(obey)
    server.start()
    try:
        yield c104, f"tcp://127.0.0.1:{port}", points, commanded
    finally:
        server.stop()


def test_we_read_and_command_the_device_of_c104():
    with (
        c104_device() as (c104, url, points, commanded),
        Tap(url) as tap,
        Reader("iec104", tap.url, MAP, writable=True) as reader,
    ):
        assert reader.row_where(bool).values == pytest.approx((12.5, -32.1, 1))
        assert reader.row_where(bool).values == pytest.approx((12.5, -32.1, 1))  # a steady value is no gap

        def send(value, quality):
            points[11].info = c104.ShortInfo(actual=value, quality=quality, recorded_at=datetime.now())
            points[11].transmit(cause=c104.Cot.SPONTANEOUS)
            return reader.row_where(lambda row: row.values[0] == np.float32(value))

        sent_ns = time.time_ns()
        row = send(59.9, c104.Quality())
        assert (row.flag, row.invalid) == ("", ())
        offset_s = (row.raw.stamps_ns[0] - sent_ns) / 1e9
        assert math.remainder(offset_s, 900) == pytest.approx(0, abs=5)  # c104 takes this machine's zone
        assert send(7.0, c104.Quality.Invalid).invalid == (0,)
        assert send(8.0, c104.Quality.Substituted).flag == "substituted"
        assert send(9.0, c104.Quality.NonTopical).flag == "stale"
        assert reader.command("open", 0).is_confirmed
        assert reader.command("timed", 1).is_confirmed
        assert reader.command("locked", 1).failure == "the device refused it"
        assert "refused" in reader.command("absent", 1).failure
        assert commanded == [(21, c104.Double.OFF), (24, True), (22, True)]
        tap.cut()
        until(lambda: reader.failures)
        assert reader.row_where(bool).values[0] == 9.0
        assert not reader.rejected
    capture = tap.capture(2404)
    assert not malformed(capture)
    assert set(tshark_fields(capture, "iec60870_asdu.typeid", "tcp.dstport == 2404 && iec60870_asdu")) == {
        "100",
        "45",
        "46",
        "58",
    }
    table = read_table(capture, ReadOptions(map=write_yaml(Path("c104.yaml"), MAP), rate_hz=1000))
    read = {value for value in table.numbers["power"] if not math.isnan(value)}
    assert read == {12.5, float(np.float32(59.9)), 8, 9}  # 7 was invalid
    assert (table.numbers["tap"][-1], table.numbers["breaker"][-1]) == (pytest.approx(-32.1), 1)
    assert "IEC 104: 4 operates, 2 reads, 2 refused commands and 1 select" in table.read_as


def test_hat_drivers_reads_and_commands_our_emulator():
    iec104, net = peer("hat.drivers.iec104"), peer("hat.drivers.net")

    async def client(port, layout):
        async def next_of(kind, condition=bool):
            while True:
                for message in await asyncio.wait_for(link.receive(), 30):
                    heard.append(message)
                    if isinstance(message, kind) and condition(message):
                        return message

        async def operate(name, command):
            address, cause = layout.commands[name].address, iec104.CommandReqCause.ACTIVATION
            await link.send([iec104.CommandMsg(False, 0, 1, address, command, False, None, cause)])
            return not (await next_of(iec104.CommandMsg, lambda one: one.io_address == address)).is_negative_confirm

        heard, speed = [], layout.points["gen2_speed"].address
        for _ in range(2):  # the second is a reconnection
            link = await iec104.connect(net.TcpAddress("127.0.0.1", port))
            unasked = await next_of(iec104.DataMsg)
            await link.send([iec104.InterrogationMsg(False, 0, 1, 20, False, iec104.CommandReqCause.ACTIVATION)])
            await next_of(iec104.InterrogationMsg, lambda one: one.cause.name == "ACTIVATION_TERMINATION")
            await link.async_close()
        assert unasked.cause.name == "SPONTANEOUS"
        stamp = unasked.time
        stamped = datetime(2000 + stamp.years, stamp.months, stamp.day_of_month, stamp.hours, stamp.minutes, tzinfo=UTC)
        assert time.time() - stamped.timestamp() - stamp.milliseconds / 1000 == pytest.approx(0, abs=30)
        read = {one.io_address: one.data for one in heard if one.cause.name == "INTERROGATED_STATION"}
        assert len(read) == len(layout.points)
        assert read[speed].value.value == pytest.approx(60, abs=0.1)
        assert not read[speed].quality.invalid
        link = await iec104.connect(net.TcpAddress("127.0.0.1", port))
        assert not await operate("breaker_7-8", iec104.DoubleCommand(iec104.DoubleValue.FAULT, False, 0))
        assert await operate("generator_trip_2", iec104.SingleCommand(iec104.SingleValue.ON, False, 0))
        await next_of(iec104.DataMsg, lambda one: one.io_address == speed and one.data.quality.invalid)
        await link.async_close()
        return [one.data.value.value for one in heard if isinstance(one, iec104.DataMsg)]

    with emulator("iec104", emulate={"plant": "kundur"}) as (link, url), Tap(url) as tap:
        values = asyncio.run(client(tap.port, link.map))
    capture = tap.capture(2404)
    assert not malformed(capture)
    assert float(tshark_fields(capture, "iec60870_asdu.float")[0]) == pytest.approx(values[0], rel=1e-4)


def test_doctor_lists_the_points_as_a_map_that_works_and_finds_a_wrong_one(tmp_path):
    with c104_device() as (_, url, _, commanded):
        source = {"kind": "iec104", "url": url}
        bench = write_yaml(tmp_path / "bench.yaml", {"sources": {"rtu": source}})
        (tmp_path / "found.yaml").write_text(cli("doctor", bench, "--points", "rtu").stdout)
        assert "point13: {address: 13, type: double}" in (tmp_path / "found.yaml").read_text()
        wrong = write_yaml(tmp_path / "wrong.yaml", {"points": {"a": {"address": 12}, "b": {"address": 99}}})
        sources = {"found": source | {"map": "found.yaml"}, "wrong": source | {"map": str(wrong)}}
        sources["station"] = sources["found"] | {"common_address": 7}
        links = cli_json("doctor", write_yaml(bench, {"sources": sources}), "--listen", "1", code=3)["links"]
    assert links["found"]["ok"]
    assert [problem.partition(";")[0] for problem in links["wrong"]["problems"][-2:]] == [
        "it does not send b",
        "it sends a as scaled",
    ]
    assert "is its `common_address` 7?" in links["station"]["problems"][0]
    assert not commanded


@pytest.mark.parametrize(
    ("utc", "hour", "is_summer"),
    [
        ("2026-07-01T10:00", 12, True),
        ("2026-01-01T10:00", 11, False),
        ("2026-10-25T00:30", 2, True),
        ("2026-10-25T01:30", 2, False),
    ],
)
def test_a_stamp_has_its_summer_bit_and_is_read_back_in_the_hour_that_comes_twice(utc, hour, is_summer):
    zone, time_ns = ZoneInfo("Europe/Berlin"), int(datetime.fromisoformat(f"{utc}Z").timestamp()) * 10**9
    raw = stamps.encode(time_ns, zone)
    theirs = peer("hat.drivers.iec60870.encodings.encoder").decode_time(raw, peer("hat.drivers.iec104").TimeSize.SEVEN)
    assert (theirs.hours, theirs.summer_time) == (hour, is_summer)
    assert stamps.decode(raw, zone) == time_ns


def test_a_missing_summer_bit_puts_no_stamp_an_hour_off():
    zone, time_ns = ZoneInfo("Europe/Berlin"), int(datetime(2026, 7, 1, 10, tzinfo=UTC).timestamp()) * 10**9
    raw = bytearray(stamps.encode(time_ns, zone))
    raw[3] &= 0x7F
    assert stamps.decode(bytes(raw), zone) == time_ns


def test_a_command_stamped_in_the_wrong_zone_is_refused():
    layout = {"points": {"p1": {"address": 1, "unit": "pu"}}}
    layout["commands"] = {"clear": {"address": 2, "stamped": True, "when_on": {"event": "clear"}}}
    with emulator("iec104", layout=layout, emulate={"plant": "ninebus"}, time_zone="Asia/Tokyo") as (_, url):
        for zone, is_taken in (("Asia/Tokyo", True), ("UTC", False)):
            with Reader("iec104", url, layout, writable=True, time_zone=zone) as reader:
                reader.row_where(bool)
                assert reader.command("clear", 1).is_confirmed == is_taken


def test_a_step_of_the_system_clock_does_not_drop_the_link(monkeypatch):
    with (
        emulator("iec104", emulate={"plant": "ninebus"}) as (_, url),
        Reader("iec104", url, None, map="ninebus") as reader,
    ):
        reader.row_where(bool)
        for step_s in (3600, -7200):
            real_ns = time.time_ns
            monkeypatch.setattr(time, "time_ns", lambda real_ns=real_ns, step_s=step_s: real_ns() + step_s * 10**9)
            monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
            for _ in range(3):
                reader.row_where(bool)
        assert not reader.failures
    assert set(np.diff([row.device_ns for row in reader.rows])) == {10**8}


def scripted(*messages, first_number=0, then=b""):
    """A device that answers the interrogation with these messages, and then only shows that it is alive."""

    def serve(link):
        link.recv(6)
        link.sendall(apci.encode(apci.STARTED))
        asked = asdu.Asdu.decode(link.recv(16)[6:])
        whole = [asked.reply(asdu.CONFIRM), *messages, asked.reply(asdu.TERMINATE)]
        link.sendall(
            b"".join(apci.encode(number << 1, 2, one) for number, one in enumerate(whole, first_number)) + then
        )
        while data := link.recv(1000):
            if apci.encode(apci.TESTFR) in data:
                link.sendall(apci.encode(apci.TESTED))

    return Listener(serve)


def floats(*updates):
    return next(asdu.asdus_of("float", updates, asdu.Asdu(0, asdu.INTERROGATED, 1, b""), None))


def test_a_device_that_counts_its_frames_from_1_is_read():
    with (
        scripted(floats(Update(11, 2.5, 0, None)), first_number=1) as device,
        Reader("iec104", device.url, MAP) as reader,
    ):
        row = reader.row_where(bool)
    assert (row.values[0], row.invalid, reader.failures) == (2.5, (1, 2), [])


def test_a_value_in_another_type_than_the_maps_is_missing_and_not_misread():
    with (
        scripted(floats(Update(11, 2.5, 0, None), Update(12, 1234, 0, None))) as device,
        Reader("iec104", device.url, MAP) as reader,
    ):
        row = reader.row_where(bool)
    assert row.invalid == (1, 2)
    assert [failure.reason for failure in reader.failures] == ["wrong_type"]
    assert "it sends tap as float" in reader.failures[0].detail


def test_a_run_of_stamped_addresses_is_read_and_a_damaged_message_is_only_counted():
    elements = b"".join(
        np.float32(value).tobytes() + bytes([bits]) + stamps.NONE for value, bits in [(1, 0x20), (2, 0x80)]
    )
    run = asdu.Asdu(36, asdu.INTERROGATED, 1, bytes([11, 0, 0]) + elements, objects=2, is_run=True).encode()
    layout = {"points": {"a": {"address": 11}, "b": {"address": 12, "scale": 0.1}}}
    with scripted(run[:-1], run) as device, Reader("iec104", device.url, layout) as reader:
        row = reader.row_where(bool)
    assert (row.values[:2], row.raw.qualities[:2]) == ((1, pytest.approx(0.2)), (SUBSTITUTED, INVALID))
    assert (reader.rejected, reader.failures) == (["bad_message"], [])


def test_bytes_that_are_no_frame_are_counted_and_the_link_is_made_again():
    with (
        scripted(floats(Update(11, 2.5, 0, None)), then=b"GET /") as device,
        Reader("iec104", device.url, MAP) as reader,
    ):
        until(lambda: device.clients >= 2)
        assert reader.link.source.running
    assert reader.rejected[0] == "bad_start"
    assert reader.failures[0].reason == "bad_frame"
