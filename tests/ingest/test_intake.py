import numpy as np
import pytest

from gridbench.core.clock import SetClock
from gridbench.core.history import History
from gridbench.core.ledger import Ledger
from gridbench.core.streams import Channel, Group
from gridbench.core.windows import window_ages_ns
from gridbench.ingest import inbox, intake
from gridbench.ingest.inbox import Inbox, Reading
from gridbench.ingest.intake import Intake

START_S = 1_700_000_000


def take_in(device_s, values=None, arrival_s=None, rate_hz=10):
    clock, ledger, group = SetClock(), Ledger(), Group("s", (Channel("frequency", "Hz"),), rate_hz)
    group.measures_the_grid = True
    box = Inbox(clock)
    for row, stamp_s in enumerate(device_s):
        clock.time_ns = START_S * 10**9 + round((arrival_s or device_s)[row] * 1e9)
        box.put(
            Reading(group, "s/1", (values[row] if values else 50 + row / 1000,), START_S * 10**9 + round(stamp_s * 1e9))
        )
    (block,) = Intake(box, ledger, print).drain()
    return block, ledger.streams


def test_frames_that_arrive_together_get_distinct_times_and_keep_their_pace():
    block, _ = take_in([0, 0.1, 0.2], arrival_s=[1, 1, 1])
    assert (np.diff(block.time_ns) > 0).all()
    assert np.diff(block.pace_ns).tolist() == [10**8, 10**8]


@pytest.mark.parametrize("wild_s", [-START_S, 4e8, 0.1])
def test_a_wild_device_clock_is_flagged_and_moves_no_window(wild_s):
    block, accounts = take_in([0, 0.1, wild_s, 0.3, 0.4], arrival_s=[0, 0.1, 0.2, 0.3, 0.4])
    assert accounts["s/1"].flagged["clock_jump"] >= 1
    assert np.diff(block.pace_ns).max() <= 2 * 10**8
    assert np.diff(block.pace_ns).min() > 0


def test_a_fast_meter_that_stamps_whole_seconds_misses_only_what_never_came():
    arrivals_s = [tick / 10 for tick in range(9, 60) if tick not in (34, 35)]
    block, accounts = take_in([int(at) for at in arrivals_s], arrival_s=arrivals_s)
    assert accounts["s/1"].missed == 2
    assert (block.pace_ns - block.pace_ns[0]).tolist() == (block.time_ns - block.time_ns[0]).tolist()


def test_an_impossible_frequency_is_kept_but_held_back_from_detectors():
    block, accounts = take_in([0, 0.1], values=[0.0, 59.9])
    assert np.isnan(block.clean[0, 0])
    assert block.measured[:, 0].tolist() == [0, 59.9]
    assert accounts["s/1"].flagged == {"implausible": 1}


def test_overload_is_counted(monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING", 2)
    block, accounts = take_in([0, 0.1, 0.2, 0.3, 0.4])
    assert (len(block), accounts["s/1"].rejected) == (2, {"overload": 3})


@pytest.mark.parametrize(
    ("times_s", "rate_hz", "rows"),
    [
        ([0, 0.1, 0.2, 0.3, 0.4], 10, [1, 2, 3, 4]),
        ([0, 0.1, 0.3, 0.4], 10, [1, None, 2, 3]),
        ([0, 0.13, 0.18, 0.33, 0.41], 10, [1, 2, 3, 4]),
        ([n / 30 for n in range(13)], 30, [3, 6, 9, 12]),
        ([0, 0.1], 10, [None, None, 0, 1]),
    ],
)
def test_a_window_takes_the_nearest_samples(times_s, rate_hz, rows):
    block, _ = take_in(times_s, rate_hz=rate_hz)
    history = History(block.group, 1)
    position = history.append(block, block.ranks())
    window = history.clean[history.locate(block.stream[-1:], position[-1:], window_ages_ns(4, 10**8))][0, :, 0]
    assert [None if np.isnan(value) else round((value - 50) * 1000) for value in window] == rows


def test_a_swapped_pair_of_frames_is_not_missed_and_moves_no_window():
    block, accounts = take_in([0, 0.1, 0.3, 0.2, 0.4, 0.6], arrival_s=[0, 0.1, 0.3, 0.31, 0.4, 0.6])
    assert (accounts["s/1"].missed, accounts["s/1"].flagged) == (1, {"out_of_order": 1})
    assert ((block.pace_ns - block.pace_ns[0]) // 10**8).tolist() == [0, 1, 3, 3, 4, 6]


def test_only_a_frame_with_the_same_stamp_and_values_is_a_duplicate():
    block, accounts = take_in([0, 0.1, 0, 0.1, 0.2], values=[50.0, 50.1, 50.0, 50.3, 50.0], arrival_s=[0, 1, 2, 3, 4])
    assert (block.clean[:, 0].tolist(), accounts["s/1"].rejected) == ([50.0, 50.1, 50.3, 50.0], {"duplicate": 1})


def test_streams_past_the_limit_are_counted(play, monkeypatch):
    monkeypatch.setattr(intake, "MAX_STREAMS", 2)
    streams = play(bench={"sources": {"net": {"kind": "fdr", "emulate": {"units": 3}}}}, duration=1)["streams"]
    assert (list(streams), streams["net"]["rejected"]) == (["net", "net/732", "net/733"], {"too_many_streams": 10})
