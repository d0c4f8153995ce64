import os
import time
from pathlib import Path

import pytest
from fakes import Meter, SerialDevice, rtu_meter
from support import cli, mosquitto, write_yaml

from gridbench.bench.doctor import examine
from gridbench.bench.files.bench_file import parse_bench
from gridbench.core.settings import Document
from gridbench.wire import fdr

REGISTERS = {9: 0xFFFF, 10: 0x426F, 11: 0xCCCD, 12: 0x4366, 13: 0x0000, 14: 0xFFFF}  # 59.95 Hz and 230 V


def problems(source, listen_s=0.7, **more):
    result = examine(parse_bench(Document({"sources": {"dev": source}, **more}, "bench")), listen_s)
    return " | ".join(problem for link in result["links"].values() for problem in link["problems"])


def meter_map(address=10, **settings):
    points = {"frequency": {"address": address, "unit": "Hz"}, "voltage": {"address": address + 2, "unit": "V"}}
    return str(
        write_yaml(Path("map.yaml"), {"points": {n: p | {"type": "float32", **settings} for n, p in points.items()}})
    )


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, None),
        ({"order": "CDAB"}, "with `order: ABCD` it reads frequency 59.95"),
        ({"address": 11}, "addresses that are one lower"),
        ({"address": 40011}, "`table: holding` and 40001 taken off"),
    ],
)
def test_word_order_and_addresses(settings, advice):
    with Meter(REGISTERS) as meter:
        found = problems({"kind": "modbus", "url": meter.url, "map": meter_map(**settings)})
    assert advice in found if advice else not found


def fdr_at(baud, behind_s=0):
    def act(line):
        frame = fdr.encode(7, (time.time_ns() // 10**8 - 10 * behind_s) * 10**8, (60, 120, 1))
        os.write(line.fd, frame if line.is_read_at(baud) else b"\xf8\x80\xfe")
        time.sleep(0.1)

    return SerialDevice(act)


@pytest.mark.parametrize(
    ("baud", "behind_s", "advice"),
    [(115200, 0, "set `baud: 115200`"), (57600, 11, "add `time_offset: 11s`"), (57600, -7200, "time zone")],
)
def test_baud_rate_and_clock(baud, behind_s, advice):
    with fdr_at(baud, behind_s) as line:
        assert advice in problems({"kind": "fdr", "url": line.url})


def test_rtu_baud_rate():
    with rtu_meter(REGISTERS, baud=115200) as line:
        assert "set `baud: 115200`" in problems({"kind": "modbus", "url": line.url, "map": meter_map(), "timeout": 0.2})


def test_permissions(monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("serial.serialposix.os.open", refuse)  # no mode keeps root out of a real port
    assert "add your user to the port's group" in problems({"kind": "fdr", "url": "/dev/ttyUSB0"}, 0.2)


def test_credentials(tmp_path, influx, monkeypatch):
    monkeypatch.setenv("GRIDBENCH_INFLUX_PASSWORD", "wrong")
    with mosquitto(tmp_path, "allow_anonymous false") as broker:
        found = problems({"kind": "mqtt", "url": broker.url}, influxdb={"url": influx.url})
    assert "check GRIDBENCH_MQTT_USER" in found
    assert "set GRIDBENCH_INFLUX_USER" in found


def test_the_command():
    sources = {"good": {"kind": "pmu", "emulate": {}}, "gone": {"kind": "fdr", "url": "no-such-port"}}
    said = cli("doctor", write_yaml(Path("bench.yaml"), {"sources": sources}), "--listen", 2, code=3).stdout
    assert "ok    good" in said
    assert "FAIL  gone" in said
    assert "is it plugged in?" in said


def test_it_promises_only_what_the_user_may_do_in_influxdb(influx, monkeypatch):
    def found(database):
        return problems({"kind": "fdr", "emulate": {}}, influxdb={"url": influx.url, "database": database})

    assert not found("new")
    for statement in ("CREATE USER lab WITH PASSWORD 'hush'", "CREATE DATABASE ours", "CREATE DATABASE theirs"):
        influx.query(statement)
    influx.query("GRANT WRITE ON ours TO lab")
    monkeypatch.setenv("GRIDBENCH_INFLUX_USER", "lab")
    monkeypatch.setenv("GRIDBENCH_INFLUX_PASSWORD", "hush")
    assert not found("ours")
    assert "may not create it" in found("new")
    assert "does not allow this user" in found("theirs")
