import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridbench.wire import fdr
from gridbench.wire.frames import Garbage

GOOD = b"\x01732  30524 141507  3 59.9871 59.9868 121.4032 2.7183\x00"


def at(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 10) * 10**8


def frames(pieces):
    return [piece for piece in pieces if isinstance(piece, fdr.FdrFrame)]


@pytest.mark.parametrize(
    ("raw", "unit", "time_ns", "values", "satellites"),
    [
        (GOOD, 732, at(2024, 3, 5, 14, 15, 7, 300_000), (59.9868, 121.4032, 2.7183), None),
        (
            b"\x011009 123124 235959 10 60.0012 60.0010 119.8800 6.1000\x00\x00",
            1009,
            at(2025, 1, 1),
            (60.001, 119.88, 6.1),
            None,
        ),
        (
            b"\x01 732  30524    900  3  7.0000 59.9990 120.1000 0.5000\x00",
            732,
            at(2024, 3, 5, 0, 9, 0, 300_000),
            (59.999, 120.1, 0.5),
            7,
        ),
        (b"\x011 10124 0 0 60 60 120 -1\r\n\x00", 1, at(2024, 1, 1), (60, 120, 5.2832), None),
    ],
)
def test_documented_frames(raw, unit, time_ns, values, satellites):
    (frame,) = frames(fdr.FdrDecoder().feed(raw))
    assert frame[:4] == (unit, time_ns, values, satellites)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"noise", "garbage"),
        (GOOD[:20], "torn"),
        (b"\x01732 30524 141507 3 60 60 120\x00", "field_count"),
        (GOOD.replace(b"59.9868", b"59.x868"), "bad_number"),
        (GOOD.replace(b"59.9868", b"inf"), "bad_number"),
        (GOOD.replace(b"30524", b"133124"), "bad_time"),
        (GOOD.replace(b"  3 ", b" 11 "), "bad_time"),
        (b"\x01" + b"9" * 5000, "too_long"),
    ],
)
def test_bad_bytes_are_named_and_the_next_frame_is_found(raw, reason):
    bad, good = fdr.FdrDecoder().feed(raw + GOOD)
    assert (bad, good.raw) == (Garbage(reason, raw), GOOD)


@given(st.binary(max_size=200), st.integers(0, len(GOOD) - 1), st.integers(0, 255), st.integers(1, 70))
def test_any_damage_and_any_split_keep_every_byte_and_the_next_frame(noise, position, byte, size):
    stream = noise + GOOD[:position] + bytes([byte]) + GOOD[position + 1 :] + GOOD[:position] + GOOD
    decoder = fdr.FdrDecoder()
    pieces = [piece for start in range(0, len(stream), size) for piece in decoder.feed(stream[start : start + size])]
    assert b"".join(piece.raw for piece in pieces) == stream
    assert frames(pieces)[-1].raw == GOOD


@given(st.integers(10**10, 4 * 10**10), st.floats(45, 65), st.floats(0, math.tau))
def test_round_trip(tenths, frequency, angle):
    (frame,) = fdr.FdrDecoder().feed(fdr.encode(7, tenths * 10**8, (frequency, 120, angle)))
    assert frame.time_ns == tenths * 10**8
    assert frame.values == pytest.approx((frequency, 120, angle), abs=5.001e-5)


def test_rewriting_keeps_the_other_bytes():
    assert fdr.rewrite(GOOD, {0: 61.5}, None, 10) == GOOD.replace(b"59.9868", b"61.5000")
