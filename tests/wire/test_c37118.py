"""tshark is the judge."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import device_of, shared
from tshark import PATTERNS, as_capture, by_tshark
from vectors import ANNEX_CFG, ANNEX_COMMAND, ANNEX_DATA, MIXED_CFG, MIXED_DATA

from gridbench.ingest.files.captures import frames_in
from gridbench.ingest.files.table_reader import read_table
from gridbench.sim.devices.pmu import EmulatedPmu
from gridbench.wire import c37118
from gridbench.wire.c37118 import Command, PmuFrame
from gridbench.wire.synchrophasors import Configuration


def by_us(configuration, frame):
    blocks = configuration.measure(frame)
    return {
        "fraction": [frame.fraction],
        "frequency": [block.frequency_hz for block in blocks],
        "rocof": [block.rocof_hz_s for block in blocks],
        "magnitude": [magnitude for block in blocks for magnitude, _ in block.phasors],
        "angle": [math.degrees(angle) for block in blocks for _, angle in block.phasors],
        "analog": [value for block in blocks for value in block.analogs],
        "digital": [word for block in blocks for word in block.digitals],
    }


def agree(path):
    ours, theirs = [by_us(*pair) for pair in frames_in(path, Counter())], by_tshark(path)
    assert len(ours) == len(theirs)
    for key in PATTERNS:
        mine, judged = (np.array([frame[key] for frame in frames]) for frames in (ours, theirs))
        np.testing.assert_allclose(mine, judged, rtol=1e-6, atol=6e-4, err_msg=key)
    return ours


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        ("1pmu_tcp.pcap", 252),
        ("1pmu_udp.pcap", 356),
        ("4pmu_in_one_stream_tcp.pcap", 1342),
        ("60hz_60fps_tcp.pcap.gz", 4704),
    ],
)
def test_captures(name, frames):
    path = shared(f"captures/c37118_{name}")
    assert len(agree(path)) == len(read_table(path)) == frames


def test_impossible_frequencies_do_not_pass_as_readings():
    channels = read_table(shared("captures/c37118_4pmu_in_one_stream_tcp.pcap")).summary()["channels"]
    assert [channels[f"{pmu}.frequency"]["missing"] for pmu in (61, 62, 63, 64)] == [0, 1342, 1342, 1342]


def test_vectors():
    (annex,), (mixed,) = agree(as_capture(ANNEX_CFG, ANNEX_DATA)), agree(as_capture(MIXED_CFG, MIXED_DATA))
    assert annex["magnitude"] == pytest.approx([133987.376, 134003.289, 133995.360, 499.874], abs=1e-3)
    assert (annex["frequency"], annex["analog"], annex["digital"]) == ([62.5], [100, 1000, 10000], [0x3C12])
    assert mixed["frequency"] + mixed["magnitude"] + mixed["rocof"] == pytest.approx(
        [59.95, 49.95, 120, 400, -0.25, -0.25]
    )
    configuration, data = c37118.PmuDecoder().feed(MIXED_CFG + MIXED_DATA)
    decoded = Configuration.decode(configuration.body)
    assert (decoded.rate_hz, decoded.time_ns(data), data.quality) == (0.2, 1_700_000_000_500_000_000, 5)
    assert c37118.encode(c37118.Kind.COMMAND, 7734, b"\0\2", 1149591600, 770000, 0x0F) == ANNEX_COMMAND


def test_tshark_accepts_the_emulators_frames():
    device, sent = device_of({"plant": "outlet", "units": 2, "nominal_hz": 50}, 50), []
    pmu = EmulatedPmu(device, idcode=9)
    device.begin(1_700_000_000 * 10**9)
    for command in c37118.PmuDecoder().feed(
        b"".join(c37118.command(9, code) for code in (*list(Command)[2:], Command.DATA_ON))
    ):
        pmu.obey(command, "client", sent.append)
    for _ in range(5):
        device.tick()
    frames = agree(as_capture(*sent))
    assert len(sent) == 8
    assert [frame["fraction"][0] for frame in frames] == [0, 20000, 40000, 60000, 80000]
    assert frames[4]["frequency"] == pytest.approx([50, 50], abs=0.1)


@given(st.binary(max_size=100), st.integers(0, len(ANNEX_DATA) - 1), st.integers(0, 255), st.integers(1, 60))
def test_any_damage_and_any_split_keep_every_byte_and_the_next_frame(noise, position, byte, size):
    damaged = ANNEX_DATA[:position] + bytes([byte]) + ANNEX_DATA[position + 1 :]
    stream, decoder = noise + damaged + ANNEX_DATA[:position] + MIXED_DATA, c37118.PmuDecoder()
    pieces = [piece for start in range(0, len(stream), size) for piece in decoder.feed(stream[start : start + size])]
    assert b"".join(piece.raw for piece in pieces) == stream
    assert [piece.raw for piece in pieces if isinstance(piece, PmuFrame)] == [ANNEX_DATA] * (damaged == ANNEX_DATA) + [
        MIXED_DATA
    ]


@given(st.integers(0, len(MIXED_CFG) - 17), st.binary(max_size=2))
def test_a_damaged_configuration_is_refused_or_usable(position, damage):
    body = MIXED_CFG[14:-2]
    try:
        configuration = Configuration.decode(body[:position] + damage + body[position + 1 :])
    except ValueError:
        return
    blocks = configuration.measure(c37118.PmuDecoder().feed(MIXED_DATA)[0])
    assert blocks is None or all(
        len(pmu.values(b)) == len(pmu.channels) for pmu, b in zip(configuration.pmus, blocks, strict=True)
    )
