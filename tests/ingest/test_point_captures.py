"""Captures of IEC 104, DNP3 and GOOSE. Those of independent devices are read in tests/links, where they are made."""

import struct
import subprocess
from pathlib import Path

import dpkt
import numpy as np
import pytest
from conversations import START_NS, Passage, capture_of, packets_of
from substations import link_of, tshark_fields
from support import cli, program, samples, shared, verdicts, write_yaml

from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table_reader import read_table
from gridbench.links.registry import SOURCES
from gridbench.wire.dnp3 import application, inputs, link
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.goose.publisher import BlockPublisher
from gridbench.wire.iec104 import apci, asdu
from gridbench.wire.points.records import GOOD, INVALID, TEST, Update

KINDS = ["iec104", "dnp3", "goose"]
FIRST_NAMES = {"iec104": "point1001", "dnp3": "analog0", "goose": "block1_0_0"}
NAN = np.nan


def layout_of(kind, **point):
    map_kind = SOURCES[kind].map_kind
    return map_kind.completed({"rate_hz": 1, "points": {"power": map_kind.address_of_point(0) | point}})


def said(kind, *states, connection=0, device=2):
    """A device's packets, for each second, value and perhaps quality."""
    layout, passed = SOURCES[kind].map_kind.model_validate(layout_of(kind)), []
    if isinstance(layout, GooseMap):
        block = layout.blocks["readings1"].model_copy(update={"vlan": 7})
        publisher = BlockPublisher(block, list(layout.points.values()), bytes([2, 0, 0, 0, 0, device]))
    for number, (second, value, *quality) in enumerate(states):
        time_ns = START_NS + round(second * 1e9)
        updates = [Update(layout.points["power"].key, value, quality[0] if quality else GOOD, time_ns)]
        if kind == "iec104":
            template = asdu.Asdu(0, asdu.SPONTANEOUS, 1, b"", is_test=quality == [TEST])
            data = apci.encode(number << 1, 0, next(asdu.asdus_of("float", updates, template, None)))
        elif kind == "dnp3":
            data = dnp3_event("float", updates, number)
        else:
            (data,) = publisher.publish(updates, time_ns)
        passed.append(Passage(time_ns, connection, False, data))
    return list(packets_of(kind, passed, device))


def dnp3_event(kind, updates, number):
    objects = inputs.encode(inputs.STAMPED[kind], updates)
    fragment = application.Fragment(application.WHOLE | number % 16, application.UNSOLICITED, objects)
    return link.LinkFrame(link.DATA, 1, 5, b"\xc0" + fragment.encode()).encode()


def saved(packets, writer=dpkt.pcap.Writer, **settings):
    Path("station.pcap").write_bytes(capture_of(sorted(packets), writer, **settings))
    return Path("station.pcap")


def read(packets, layout=None, **options):
    mapped = {"map": write_yaml(Path("map.yaml"), layout)} if layout else {"rate_hz": 1}
    return read_table(saved(packets), ReadOptions(**mapped, **options))


def by_second(table, name=None):
    values = table.numbers[name] if name else next(iter(table.numbers.values()))
    return dict(zip(((table.time_ns - START_NS) / 1e9).tolist(), values.tolist(), strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_values_are_held_and_quality_makes_them_missing(kind):
    packets = said(kind, (0, 1.5), (2, 2.5), (3, 9, INVALID), (4, 8, TEST), (5, 3.5))
    table = read(packets, layout_of(kind, unit="MW", scale=2))
    np.testing.assert_equal(by_second(table, "power"), {0: 3, 1: 3, 2: 5, 3: NAN, 4: NAN, 5: 7})
    assert table.units == {"power": "MW"}
    assert by_second(read(packets, invalid="keep"), FIRST_NAMES[kind])[3] == 9


@pytest.mark.parametrize("kind", KINDS)
def test_a_hole_in_the_capture_and_a_long_silence_are_no_steady_value(kind):
    packets = said(kind, (0, 1), (1, 2), (2, 3), (3, 4), (100, 5))
    del packets[2]
    table = read(packets)
    assert by_second(table) == {0: 1, 1: 2, 3: 4, 100: 5}
    assert "1 place where messages are lost, across which no value is held" in table.read_as


@pytest.mark.parametrize("kind", ["iec104", "dnp3"])
def test_a_closed_connection_is_no_steady_value_and_a_silence_is_remarked_on(kind):
    packets = [*said(kind, (0, 1), (5, 2)), *said(kind, (8, 3), connection=1)]
    table = read(packets)
    assert by_second(table) == {0: 1, 1: 1, 2: 1, 3: 1, 4: 1, 5: 2, 8: 3}
    assert "silences of up to 5.0 s" in table.doubts[0]
    assert by_second(read(packets, expire="3s")) == {0: 1, 5: 2, 8: 3}


def test_a_new_connection_on_the_same_ports_is_no_repeat_of_the_old():
    old, new = said("iec104", (0, 1)), said("iec104", (3, 2))
    opening = dpkt.ethernet.Ethernet(new[0][1])
    opening.ip.tcp.flags, opening.ip.tcp.seq, opening.ip.tcp.data = dpkt.tcp.TH_SYN, 2**32 - 1, b""
    assert by_second(read([*old, (new[0][0] - 0.01, bytes(opening)), *new])) == {0: 1, 3: 2}


@pytest.mark.parametrize("kind", KINDS)
def test_devices_stay_apart_and_packets_that_come_twice_count_once(kind):
    packets = [*2 * said(kind, (0, 1), (1, 2)), *said(kind, (0, 10), (1, 20), device=3)]
    table = read(packets)
    assert [values.tolist() for values in table.numbers.values()] == [[1, 2], [10, 20]]
    second = list(table.numbers)[1].removesuffix(f".{FIRST_NAMES[kind]}")
    assert second == {"iec104": "10.0.0.3:7777/1", "dnp3": "10.0.0.3:7777/5", "goose": "02:00:00:00:00:03"}[kind]
    assert read(packets, layout_of(kind), device=second).numbers["power"].tolist() == [10, 20]
    if kind == "goose":
        assert "are read as one" in read(packets, layout_of(kind)).doubts[0]
    else:
        with pytest.raises(BadInput, match=r"the map fits .* give --device"):
            read(packets, layout_of(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_pcapng_vlan_tags_and_cooked_headers_give_the_same_rows(kind):
    packets = said(kind, (0, 1), (2, 2))
    tagged = [(time_s, data[:12] + b"\x81\x00\x00\x05" + data[12:]) for time_s, data in packets]
    cooked = [(time_s, struct.pack(">3H8s", 0, 1, 6, data[6:12]) + data[12:]) for time_s, data in packets]
    if kind == "goose":  # the kernel has taken its tag out
        cooked = [(time_s, data[:14] + data[18:]) for time_s, data in cooked]
    for form, writer, settings in (
        (tagged, dpkt.pcapng.Writer, {}),
        (cooked, dpkt.pcap.Writer, {"linktype": 113}),
        (packets, dpkt.pcap.Writer, {"nano": True}),
    ):
        assert by_second(read_table(saved(form, writer, **settings), ReadOptions(rate_hz=1))) == {0: 1, 1: 1, 2: 2}


def test_interfaces_that_count_time_differently_are_refused():
    first, second = said("iec104", (0, 1), (1, 2))
    Path("fine.pcap").write_bytes(capture_of([second], nano=True))
    subprocess.run([program("mergecap"), "-I", "none", "-w", "both.pcapng", saved([first]), "fine.pcap"], check=True)
    with pytest.raises(BadInput, match="its interfaces differ"):
        read_table(Path("both.pcapng"))


def test_a_float_that_dnp3_cuts_to_an_integer_is_missing():
    sent = [dnp3_event(kind, [Update(0, 59.75, GOOD, None)], n) for n, kind in enumerate(["float", "int32"])]
    packets = list(packets_of("dnp3", [Passage(START_NS + n * 10**9, 0, False, one) for n, one in enumerate(sent)]))
    for layout in (None, layout_of("dnp3")):
        np.testing.assert_equal(by_second(read(packets, layout)), {0: 59.75, 1: NAN})


@pytest.mark.parametrize(
    ("layout", "options", "cause"),
    [
        (layout_of("dnp3"), {}, "holds IEC 104, and .*map.yaml is for DNP3"),
        (layout_of("iec104", address=7), {}, "none of the points of .*map.yaml comes in it"),
        (layout_of("iec104", scale=0), {}, r"map.yaml, line \d+: points.power.scale"),
        (None, {"device": "10.0.0.9"}, "10.0.0.2:7777/1"),
        (layout_of("iec104"), {"expire": "10000h", "rate_hz": 1000}, "more than the limit .* give --rate"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(layout, options, cause):
    with pytest.raises(BadInput, match=cause):
        read(said("iec104", (0, 1), (100_000, 2)), layout, **options)


def test_other_traffic_is_not_taken_for_a_substation():
    rng = np.random.default_rng(0)
    passed = [Passage(START_NS, number, False, b"\x68\x20" + rng.bytes(3000)) for number in range(30)]
    with pytest.raises(BadInput, match="no IEC 104, DNP3 or GOOSE"):
        read(packets_of("iec104", passed))


def test_a_detector_judges_a_capture_by_the_map_of_its_emulator():
    layout = link_of("iec104", emulate={"plant": "ninebus"}).map
    passed = []
    for number in range(30):
        updates = [Update(point.key, number, GOOD, None) for point in layout.points.values()]
        (message,) = asdu.asdus_of("float", updates, asdu.Asdu(0, asdu.SPONTANEOUS, 1, b""), None)
        passed.append(Passage(START_NS + number * 10**8, 0, False, apci.encode(number << 1, 0, message)))
    path, map_path = saved(packets_of("iec104", passed)), write_yaml(Path("map.yaml"), layout.written())
    cli("replay", path, "--map", map_path, "--detector", "ninebus-plain", "--out", "run")
    assert samples("run").clean[:, 0].tolist() == list(range(30))
    assert len(verdicts("run", "ninebus-plain")) > 10


def test_the_public_capture_of_dnp3_gives_the_rows_of_tshark():
    path = shared("captures/dnp3_example.pcap")
    shown = " ".join(cli("inspect", path).stdout.split())
    assert "134 selects, 133 operates and 97 reads" in shown
    assert "always marks analog0 (last 960), analog1 (last 1247)" in shown
    table = read_table(path, ReadOptions(invalid="keep"))
    times_s = np.array(tshark_fields(path, "frame.time_epoch", "dnp3.al.ana.int"), float)
    theirs = np.array(tshark_fields(path, "dnp3.al.ana.int"), float).reshape(len(times_s), -1)
    rows = np.searchsorted(table.time_ns, times_s * 1e9 - 1e6)
    ours = [table.numbers[f"analog{index}"][rows] for index in range(theirs.shape[1])]
    np.testing.assert_equal(np.transpose(ours), theirs)
