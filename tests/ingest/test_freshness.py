"""Which readings may move hardware. Times are in seconds, and a reading is its arrival and its stamp."""

import numpy as np
import pytest

from gridbench.core.streams import Group
from gridbench.ingest.freshness import Freshness

HOUR = 3600


def fresh(readings, rate_hz=10, queued=0):
    """Of each reading. The first `queued` come straight after the bench has taken up its session at a broker."""
    freshness = Freshness(Group("s", (), rate_hz))

    def in_ns(seconds):
        return None if seconds is None else round((1.8e9 + seconds) * 1e6) * 1000

    return np.array([freshness.is_fresh(in_ns(at), in_ns(stamp), n < queued) for n, (at, stamp) in enumerate(readings)])


def live(start, count, behind=0, period=0.1):
    return [(at, None if behind is None else at - behind) for at in start + period * np.arange(count)]


def burst(start, count, first_stamp, period=0.1, each=0.0002):
    return [(start + n * each, None if first_stamp is None else first_stamp + n * period) for n in range(count)]


@pytest.mark.parametrize("behind", [0, 0.4, -1.5, None])
def test_a_right_clock_acts_from_its_first_reading(behind):
    assert fresh(live(0, 100, behind)).all()


@pytest.mark.parametrize("behind", [11, HOUR, -HOUR, 1.7e9])
def test_a_wrong_clock_acts_once_it_has_kept_its_pace_for_a_second(behind):
    assert fresh(live(0, 100, behind)).tolist() == [False] * 10 + [True] * 90
    assert fresh(live(0, 4, behind, period=5), rate_hz=0.2).tolist() == [False, True, True, True]


@pytest.mark.parametrize("behind", [0, HOUR, -HOUR, -300])
@pytest.mark.parametrize("age", [600, HOUR])
def test_no_reading_of_a_backlog_is_fresh_whatever_the_clock(behind, age):
    found = fresh(burst(0, 6000, -age - behind) + live(1.3, 30, behind), queued=1000)
    assert not found[:6000].any()
    assert found[-15:].all()


@pytest.mark.parametrize("pause", [0.3, 1, 2.5, 20])
def test_nor_of_one_that_pauses_on_its_way(pause):
    pieces = [burst(piece * pause, 300, -HOUR + 30 * piece) for piece in range(6)]
    assert not fresh([reading for piece in pieces for reading in piece]).any()


def test_nor_of_one_that_drains_at_twice_the_streams_pace():
    assert not fresh(burst(0, 500, -HOUR, each=0.05)).any()


def test_one_old_reading_of_a_slow_meter_is_not_fresh():
    assert fresh([(0, -HOUR)], rate_hz=0.2).tolist() == [False]
    assert fresh([*live(0, 2, period=5), (7, -HOUR)], rate_hz=0.2).tolist() == [True, True, False]


def test_readings_that_a_stall_held_up_are_old_and_the_stream_then_recovers():
    found = fresh(live(0, 20) + burst(12, 100, 2) + live(12.1, 20))
    assert not found[20:120].any()
    assert found[-9:].all()


def test_a_delay_that_sets_in_is_never_taken_for_a_wrong_clock():
    assert not fresh(live(0, 20) + live(32, 3000, behind=30))[20:].any()


@pytest.mark.parametrize("behind", [HOUR, -HOUR])
def test_a_clock_that_is_set_during_a_run_acts_again(behind):
    assert fresh(live(0, 20) + live(2, 30, behind)).tolist() == [True] * 20 + [False] * 10 + [True] * 20


def test_a_clock_that_drifts_for_days_stays_fresh():
    assert fresh([(n * 5, n * 5 * (1 - 2e-4)) for n in range(60_000)], rate_hz=0.2).all()


def test_a_wrong_clock_with_whole_seconds_or_batches_still_acts():
    assert fresh([(at, int(at) - HOUR) for at, _ in live(0, 60)])[25:].all()
    assert fresh([one for second in range(6) for one in burst(second, 10, second - HOUR)])[20:].all()


def test_with_no_stamps_a_brokers_queue_and_a_burst_after_a_silence_are_old():
    found = fresh(burst(0, 6000, None) + live(1.3, 30, None) + burst(60, 500, None) + live(60.2, 30, None), queued=1)
    assert not found[:6000].any()
    assert found[6015:6030].all()
    assert not found[6030:6530].any()
    assert found[-15:].all()


def test_a_device_with_no_stamps_that_reports_only_now_and_then_acts():
    assert fresh(live(0, 5, None, period=60)).all()


@pytest.mark.parametrize("pace", [1.05, 1.1, 1.2, 1.3])
def test_a_backlog_that_drains_only_a_little_faster_than_the_stream_is_old(pace):
    assert not fresh(burst(0, 600, -HOUR, each=0.1 / pace)).any()
    assert not fresh(live(0, 40, None) + burst(14, 300, None, each=0.1 / pace))[40:].any()


def test_a_wrong_clock_behind_a_jittery_link_still_acts():
    jitter = np.random.default_rng(0).uniform(0, 0.08, 100)
    assert fresh([(at + late, stamp) for (at, stamp), late in zip(live(0, 100, HOUR), jitter, strict=True)])[30:].all()


@pytest.mark.parametrize("period", [0.02, 0.09, 0.15])
def test_a_device_with_no_stamps_and_another_pace_than_its_rate_acts_again_after_an_outage(period):
    assert fresh(live(0, 600, None, period) + live(200, 100, None, period))[-40:].all()


def test_a_buffer_that_follows_one_present_reading_is_old_at_any_pace():
    found = fresh(live(0, 50) + live(15, 1) + live(15.1, 100, behind=10.1) + live(25.1, 30))
    assert not found[51:151].any()
    assert found[-15:].all()
