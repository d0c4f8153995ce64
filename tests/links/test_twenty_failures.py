"""Twenty ways in which lab links fail, each over a real pty or socket."""

import itertools
import socket
import subprocess
import threading
import time
from binascii import crc_hqx
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from fakes import Listener, Meter, rtu_meter
from support import LiveBench, program, samples, until, write_yaml
from vectors import MIXED_CFG, MIXED_DATA

import gridbench
from gridbench.bench.doctor import examine
from gridbench.bench.files.bench_file import parse_bench
from gridbench.core.blocks import Block
from gridbench.core.settings import Document
from gridbench.ingest.clients.modbus_client import ModbusSettings
from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.links.modbus.checkups import check_register_map
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import Pty
from gridbench.store.reader import StoredRun
from gridbench.wire import fdr
from gridbench.wire.registers import RegisterMap

START_NS = 1_700_000_000 * 10**9


def bench_of(**source):
    return LiveBench({"sources": {"dev": source}}, "run")


def polled(url, points, count=3, timeout=1, **layout):
    """The samples of a short run on a Modbus device, and its summary."""
    write_yaml(Path("map.yaml"), {"rate_hz": 20, "points": points, **layout})
    with bench_of(kind="modbus", url=url, map="map.yaml", timeout=timeout) as bench:
        until(lambda: bench.received("dev") >= count)
    return samples("run").clean, bench.summary


def words(*addresses):
    return {f"v{address}": {"address": address} for address in addresses}


def test_01_each_point_has_its_own_word_and_byte_order():
    registers = dict(enumerate([0x426F, 0xCCCD, 0xCCCD, 0x426F, 0x6F42, 0xCDCC, 0xCDCC, 0x6F42]))
    orders = ("ABCD", "CDAB", "BADC", "DCBA")
    with Meter(registers) as meter:
        values, _ = polled(
            meter.url, {o: {"address": 2 * n, "type": "float32", "order": o} for n, o in enumerate(orders)}
        )
    assert values == pytest.approx(59.95)


def test_doctor_takes_a_value_that_is_marked_as_missing_for_no_fault_of_the_map():
    points = {"volts": {"address": 0, "type": "uint16", "scale_factor": 2, "unit": "V"}}
    points["amps"] = points["volts"] | {"address": 1, "unit": "A"}
    register_map = RegisterMap.model_validate(
        {"points": {name: one | {"table": "holding"} for name, one in points.items()}}
    )
    for volts, doubts in ((2301, 0), (0xFFFF, 1)):
        with Meter({0: volts, 1: 0xFFFF, 2: 0xFFFF}) as meter:
            assert len(list(check_register_map(meter.url, ModbusSettings(), register_map))) == doubts


def test_02_an_address_is_the_one_on_the_wire():
    with Meter({0: 100, 1: 101, 2: 102}) as meter:
        command = [program("mbpoll"), "-1", "-0", "-p", str(meter.port), "-t", "4", "-r", "1", "127.0.0.1"]
        judged = subprocess.check_output(command, text=True).split("[1]:")[1]
        values, _ = polled(meter.url, {"v": {"address": 1, "table": "holding"}})
    assert values[0, 0] == int(judged) == 101


@pytest.mark.parametrize("limit", [125, 32])
def test_03_long_reads_are_split_and_a_short_reply_is_not_believed(limit):
    def shorten(address, reply):
        return reply[:1] + b"\2" + reply[2:4] if address == 300 else reply

    with Meter({n: n for n in range(400)}, limit, shorten) as meter:
        values, _ = polled(meter.url, words(*range(200), 300, 301), **({"max_read": limit} if limit < 125 else {}))
    assert values[0, :200].tolist() == list(range(200))
    assert np.isnan(values[:, 200:]).all()


def test_04_an_unmapped_register_sinks_only_its_own_range():
    with Meter({0: 10, 2: 12}) as meter:
        values, summary = polled(meter.url, words(0, 2, 7))
    assert values[0, :2].tolist() == [10, 12]
    assert np.isnan(values[:, 2]).all()
    assert summary["links"] == {"dev": {"refused": 1}}
    assert any("input 7 to 7: exception 2" in note.text for note in StoredRun(Path("run")).notes())


def test_05_a_snapshot_is_never_made_of_two_instants():
    requests = itertools.count()

    def change(_address, reply):
        if next(requests) % 7 == 0:
            meter.registers = dict.fromkeys((0, 10, 20), meter.registers[0] + 1)
        return reply

    with Meter({0: 1, 10: 1, 20: 1}, alter=change) as meter:
        values, _ = polled(meter.url, words(10, 20), count=15, sequence={"address": 0})
    assert (values[:, 0] == values[:, 1]).all()
    assert (np.diff(values[:, 0]) > 0).all()


@pytest.mark.parametrize("wire", ["tcp", "rtu"])
def test_06_a_late_reply_is_not_taken_for_the_next_answer(wire):
    registers, delays_s = {0: 10, 5: 15}, [0, 0, 0, 0.8]

    def late(_address, reply):
        time.sleep(delays_s.pop(0) if delays_s else 0)
        return reply

    with Meter(registers, alter=late) if wire == "tcp" else rtu_meter(registers, delays_s=delays_s) as meter:
        values, summary = polled(meter.url, words(0, 5), count=6, timeout=0.45)
    assert (values == [10, 15]).all()
    assert summary["links"]["dev"]["no_answer"] >= 1


def frame(index, start_ns=START_NS):
    return fdr.encode(7, start_ns + index * 10**8, (60 + index / 1e4, 120, 1))


@contextmanager
def serial_bench(**settings):
    line = Pty()
    with bench_of(kind="fdr", url=line.url, **settings) as bench:
        until(lambda: bench.came_up("dev"))
        yield bench, line
    line.close()


def test_07_a_replugged_adapter_is_found_again_and_the_gap_is_reported():
    name, first, second = Path("by-id").resolve(), Pty(), Pty()
    name.symlink_to(first.url)
    with bench_of(kind="fdr", url=str(name)) as bench:
        until(lambda: bench.came_up("dev"))
        first.write(frame(0))
        until(lambda: bench.received("dev/7"))
        name.unlink()
        first.close()
        until(lambda: "not_found" in bench.failures("dev"))
        name.symlink_to(second.url)
        until(lambda: bench.came_up("dev") == 2)
        second.write(frame(10))
        until(lambda: bench.received("dev/7") == 2)
    second.close()
    assert bench.summary["streams"]["dev/7"]["missed"] >= 9
    assert bench.summary["links"] == {"dev": {"disconnected": 1, "not_found": 1}}


def test_08_a_port_is_never_shared():
    line = Pty()
    with SerialPort(line.url, 9600), bench_of(kind="fdr", url=line.url) as bench:
        until(lambda: bench.failures("dev"))
    line.close()
    assert bench.summary["links"] == {"dev": {"in_use": 1}}
    assert "another program" in bench.run.health.sources["dev"].error


def test_09_garbage_and_half_frames_are_counted_and_raw_bytes_can_be_kept():
    parts = [b"8 2.71\x00" + frame(0) + frame(1)[:25], frame(2)[:20], frame(2)[20:] + b"\x01" + b"9" * 9000, frame(3)]
    with serial_bench(keep_raw=True, time_offset="11s") as (bench, line):
        for part in parts:
            line.write(part)
            time.sleep(0.1)
        until(lambda: bench.received("dev/7") == 3)
    assert bench.summary["streams"]["dev"]["rejected"] == {"garbage": 1, "torn": 1, "too_long": 1}
    assert samples("run").device_ns.tolist() == [START_NS + 11 * 10**9 + n * 10**8 for n in (0, 2, 3)]
    assert Path("run/raw/dev.bin").read_bytes() == b"".join(parts)


def publish(broker, payload, *flags):
    command = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "fdr/a", "-m", payload]
    subprocess.run([*command, *flags], check=True)


def test_10_a_retained_reading_is_not_new(broker):
    publish(broker, '{"frequency": 59}', "-r")
    with bench_of(kind="mqtt", url=broker.url, payload="json") as bench:
        until(lambda: bench.received("dev"))
    assert bench.summary["streams"] == {"dev": {"received": 1, "stored": 0, "rejected": {"retained": 1}, "missed": 0}}


def test_11_after_a_broker_restart_it_subscribes_again_and_silence_shows(broker):
    with bench_of(kind="mqtt", url=broker.url, payload="json") as bench:
        until(lambda: bench.came_up("dev"))
        broker.stop()
        broker.start()
        until(lambda: bench.came_up("dev") == 2)
        publish(broker, '{"frequency": 60.02}')
        until(lambda: (health := bench.run.health.sources["dev"]).streams and health.silent)
    assert samples("run").clean[:, 0].tolist() == [60.02]
    assert bench.summary["links"]["dev"]["disconnected"] == 1


def test_12_a_shared_client_id_is_named_and_the_default_ones_differ(broker):
    source = {"kind": "mqtt", "url": broker.url, "qos": 0}
    sources = {"a": source | {"client_id": "x"}, "b": source | {"client_id": "x"}, "c": source, "d": source}
    with LiveBench({"sources": sources}, "run") as bench:
        until(lambda: "evicted" in bench.failures("a") | bench.failures("b"))
    assert not {"c", "d"} & bench.summary["links"].keys()


def test_13_a_bad_payload_kills_nothing(broker):
    with bench_of(kind="mqtt", url=broker.url, payload="json") as bench:
        until(lambda: bench.came_up("dev"))
        for payload in ("{oops", '{"frequency": "high"}', "[" * 70_000, '{"frequency": 60.01}'):
            publish(broker, payload)
        until(lambda: bench.received("dev/a"))
    assert bench.summary["streams"]["dev"]["rejected"] == {"bad_json": 1, "bad_number": 1, "too_long": 1}


def edited(raw, **changes):
    """A C37.118 frame with bytes replaced at offsets such as at14, and its CRC made right."""
    changed = bytearray(raw[:-2])
    for place, data in changes.items():
        changed[int(place[2:]) : int(place[2:]) + len(data)] = data
    return bytes(changed) + crc_hqx(changed, 0xFFFF).to_bytes(2)


def data(index, **changes):
    """From a locked clock, unless the changes say otherwise."""
    return edited(MIXED_DATA, **{"at6": (1_700_000_000 + 5 * index).to_bytes(4), "at10": b"\0"} | changes)


def from_pmu(chunks, count, before=b"", idcode=7):
    """A PMU that answers only the request for CFG-2 and the one for data."""
    commands = []

    def serve(link):
        while command := link.recv(18):
            commands.append(command[15])
            for chunk in {5: [before, MIXED_CFG], 2: chunks}.get(command[15] * (command[5] == 7), []):
                link.sendall(chunk)
                time.sleep(0.002)

    with Listener(serve) as pmu, bench_of(kind="pmu", url=pmu.url, idcode=idcode, timeout=0.5) as bench:
        until(lambda: bench.received("dev/2") >= count if count else bench.failures("dev"))
    blocks = [record.content for record in StoredRun(Path("run")).records(kind="samples")]
    streams = {name: [b for b in blocks if b.group.streams == [name]] for name in ("dev/1", "dev/2")}
    return [Block.joined(parts) for parts in streams.values() if parts], bench, commands


def test_14_frames_share_and_straddle_reads_at_every_point():
    stream = b"".join(data(index) for index in range(47))
    chunks = [stream[start : start + 45] for start in range(0, 44 * 45, 45)] + [stream[44 * 45 :]]
    _, bench, _ = from_pmu(chunks, 47)
    assert [(account["stored"], account["rejected"]) for account in bench.summary["streams"].values()] == [(47, {})] * 2


def test_15_no_header_is_needed_and_early_data_does_no_harm():
    _, bench, commands = from_pmu([data(1)], 1, before=data(0))
    assert commands[:3] == [1, 5, 2]
    assert bench.summary["streams"]["dev"]["rejected"] == {"no_configuration": 1}


def test_15_silence_suggests_the_id_code():
    _, bench, _ = from_pmu([], 0, idcode=1)
    assert any("is its `idcode` 1?" in note.text for note in bench.run.notes)


def test_16_float_frequency_is_absolute_and_integer_frequency_a_deviation():
    (first, second), _, _ = from_pmu([data(0), data(1, at24=b"\x3d\x4c\xcc\xcd")], 2)  # then 0.05, as pyPMU would send
    assert first.clean[:, 0] == pytest.approx([59.95, np.nan], nan_ok=True)
    assert second.clean[:, 0].tolist() == [49.95] * 2


def test_17_a_wild_clock_moves_no_window_and_lock_travels_with_the_sample():
    wild = [data(0, at6=second.to_bytes(4)) for second in (3, 2_100_000_000)]
    (first, second), _, _ = from_pmu([data(0), *wild, data(3), data(4)], 5)
    assert np.diff(first.pace_ns).tolist() == [5 * 10**9] * 4
    assert first.device_ns[1] == 3_500_000_000
    assert first.flag.tolist() == ["", *["clock_jump"] * 3, ""]
    assert set(second.flag) == {"gps_unlocked"}


def test_18_a_leap_second_is_survived_and_flagged():
    stamps = [(b"123116 235959", 9), (b"123116 235960", 1), (b"123116 235960", 2), (b"10117 0", 1), (b"10117 0", 2)]
    with serial_bench() as (bench, line):
        line.write(b"".join(b"\x017 %s %d 60 60.00%d 120 1\x00" % (*stamp, n) for n, stamp in enumerate(stamps)))
        until(lambda: bench.received("dev/7") == 5)
    block = samples("run")
    assert (np.diff(block.pace_ns) > 0).all()
    assert block.flag.tolist() == ["", "", "", "clock_jump", ""]


def test_19_both_times_are_kept_in_utc_whatever_the_hosts_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        with serial_bench() as (bench, line):
            line.write(b"\x017 111423 221320 3 60 60 120 1\x00")
            until(lambda: bench.received("dev/7"))
    time.tzset()
    block = samples("run")
    assert block.device_ns[0] == START_NS + 3 * 10**8
    assert abs(block.time_ns[0] - time.time_ns()) < 60e9


def test_20_an_invalid_block_is_missing_and_the_others_are_kept():
    (first, second), bench, _ = from_pmu([data(0), data(1, at14=b"\x80\x00" + bytes(16))], 2)
    assert np.isnan(first.clean[1]).all()
    assert second.clean[1, 0] == 49.95
    assert bench.summary["streams"]["dev/1"]["flagged"] == {"invalid": 1}


def test_a_frame_with_a_wrong_checksum_costs_only_itself():
    damaged = data(1)[:20] + b"\x55" + data(1)[21:]
    (first, _), bench, _ = from_pmu([data(0), damaged, data(2)], 2)
    assert len(first) == 2
    assert bench.summary["streams"]["dev"]["rejected"] == {"bad_crc": 1}


def test_a_pmu_that_sends_unasked_over_udp():
    port = free_port()
    with bench_of(kind="pmu", url=f"listen+udp://127.0.0.1:{port}", idcode=7) as bench:
        with socket.socket(type=socket.SOCK_DGRAM) as pmu:
            until(lambda: pmu.sendto(MIXED_CFG, ("127.0.0.1", port)) and bench.came_up("dev"))
            for index in range(3):
                pmu.sendto(data(index), ("127.0.0.1", port))
        until(lambda: bench.received("dev/2") == 3)
    assert bench.summary["streams"]["dev/1"]["stored"] == 3
    assert not bench.summary["links"]


def test_every_time_quality_but_locked_is_flagged():
    (first, _), _, _ = from_pmu([data(code, at10=bytes([code])) for code in range(16)], 16)
    assert first.flag.tolist() == ["", *["gps_unlocked"] * 15]


@pytest.mark.parametrize(("bits", "changed_at"), [([0, 0, 4, 4, 4], 2), ([0, 4, 4, 0, 0], 3)], ids=["2005", "2011"])
def test_no_frame_is_read_by_the_scale_from_before_a_change(bits, changed_at):
    """The second PMU doubles its scale and halves its counts, so it reads 400 V throughout."""
    doubled, sent = edited(MIXED_CFG, at112=(2000).to_bytes(4)), []

    def serve(link):
        def stream():
            for index, bit in enumerate(bits):
                sent.append(index)
                counts = 20_000 if index >= changed_at else 40_000
                link.sendall(data(index, at14=bytes([bit]), at34=counts.to_bytes(2)))
                time.sleep(0.3)

        while command := link.recv(18):
            if command[15] == 5:
                link.sendall(doubled if len(sent) > changed_at else MIXED_CFG)
            elif command[15] == 2:
                threading.Thread(target=stream, daemon=True).start()

    with Listener(serve) as pmu, bench_of(kind="pmu", url=pmu.url, idcode=7) as bench:
        until(lambda: bench.received("dev/2") == 5)
    volts = gridbench.read_run("run").query("stream == 'dev/2' and channel == 'voltage'").clean
    assert volts.tolist() == pytest.approx([400] * 5)


def test_doctor_never_turns_a_pmus_data_off():
    commands = []

    def serve(link):
        while command := link.recv(18):
            commands.append(command[15])
            link.sendall({5: MIXED_CFG, 2: data(0)}.get(command[15], b""))

    with Listener(serve) as pmu:
        bench = {"sources": {"dev": {"kind": "pmu", "url": pmu.url, "idcode": 7}}}
        examine(parse_bench(Document(bench, "bench")), 0.5)
    assert commands == [5, 2]


def test_a_pmu_that_takes_each_read_for_one_command():
    """As pyPMU does. It is also slow to begin reading, so that the first commands reach it together."""

    def serve(link):
        time.sleep(0.3)
        while command := link.recv(2048):
            link.sendall({5: MIXED_CFG, 2: data(0)}.get(command[15] if len(command) == 18 else None, b""))

    with Listener(serve) as pmu, bench_of(kind="pmu", url=pmu.url, idcode=7) as bench:
        until(lambda: bench.received("dev/2"))
    assert bench.failures("dev") == {}
