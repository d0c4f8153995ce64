"""One detector on channels of several streams."""

from pathlib import Path

import numpy as np
import pytest
from support import cli, problems, same, samples, verdicts, write_yaml

import gridbench
from gridbench.core.blocks import Block, Rows
from gridbench.core.errors import BadInput
from gridbench.core.joining import Joiner, joined_channels_of
from gridbench.core.streams import Channel, Group

CHANNELS = {"grid.bus5_frequency": "Hz", "pmus/3.frequency": "Hz", "pmus/8.frequency": "Hz"}
SOURCES = {
    "grid": {"kind": "modbus", "emulate": {"plant": "microgrid"}},
    "pmus": {"kind": "pmu", "rate_hz": 30, "emulate": {"plant": "microgrid", "buses": [3, 8]}},
}
ISLAND = {"at": 2, "for": 4, "event": "island"}
CODE = """
import numpy as np, torch
def vote(windows): return (windows[:, -1] < 59.85).sum(axis=1) >= 2
class Mean(torch.nn.Module):
    def forward(self, x): return 60 - x.nanmean((1, 2))
"""


def bench(certify=None, source=("grid", "pmus"), **settings):
    Path("sag.py").write_text(CODE)
    card = {"channels": CHANNELS, "window": 2, "rate_hz": 10, "classes": ["normal", "islanded"]}
    model = {"callable": "sag:vote"} if "torch" not in settings else {"output": "score", "threshold": 0.15}
    entry = {"model": str(write_yaml(Path("sag.yaml"), card | model | settings)), "source": list(source)}
    return {"sources": SOURCES, "detectors": {"sag": entry | ({"certify": certify} if certify else {})}}


def test_each_tick_takes_the_nearest_sample_of_each_stream():
    def block(source, rate_hz, times_ms):
        count = len(times_ms)
        times_ns, blank = np.array(times_ms) * 10**6, np.full(count, "", object)
        rows = Rows(Group(source, (Channel("x"),), rate_hz, streams=[source]), 0 * times_ns, times_ns, blank, times_ns)
        return Block.of_clean(rows, times_ns, times_ns, np.array(times_ms, float)[:, None], blank)

    joiner = Joiner(joined_channels_of({"a.x": "", "b.x": ""}, "ab"), 0)
    joiner.add(block("a", 10, [10, 130, 280, 390]))
    assert joiner.take_due() is None
    joiner.add(block("b", 25, [0, 40, 85, 120, 160, 200, 240, 400]))
    ticks = joiner.take_due(10**9 // 2)
    assert same(ticks.clean, [[10, 0], [130, 85], [130, 200], [280, np.nan], [390, 400]])
    assert (ticks.time_ns // 10**6).tolist() == [10, 130, 200, 300, 400]


def test_it_is_scored_certified_replayed_and_trained_for(play):
    freeze = {"at": 1, "attack": "freeze", "target": "pmus/3"}
    summary = play(ISLAND, freeze, bench=bench({"losses": 1}), duration=9)
    scores, said = summary["detectors"]["sag"], verdicts(summary["run"], "sag")
    assert (scores["windows"], scores["detected"], scores["false_alarms"], scores["availability"]) == (89, 1, 0, 1)
    assert set(summary["streams"]) == {"grid", "pmus/3", "pmus/8"}
    assert summary["passed"]
    assert set(said.certified_losses[said.seen == "islanded"]) == {0}  # one liar and one loss leave a single vote
    assert set(said.certified_losses[said.seen == "normal"]) == {1}
    again = gridbench.replay(summary["run"])
    assert again["detectors"] == summary["detectors"]
    assert same(verdicts(again["run"], "sag").seen, said.seen)
    assert gridbench.replay(summary["run"], detectors=["sag.yaml"], report=False)["detectors"]["sag"]["detected"] == 1
    windows = gridbench.read_windows(summary["run"], like="sag.yaml").windows
    grid, pmus = samples(summary["run"], "grid"), samples(summary["run"], "pmus")
    assert same(windows[:, -1, 0], grid.clean[1:, grid.group.channel_names.index("bus5_frequency")])
    assert same(windows[:, -1, 2], pmus.clean[pmus.stream == 1][3::3, pmus.group.channel_names.index("frequency")])


@pytest.mark.parametrize("attack", ["iterated", "query"])
@pytest.mark.parametrize(("target", "is_hidden"), [(["grid", "pmus"], True), ("pmus/8", False)])
def test_an_aimed_attack_works_across_sources_within_its_budget(play, attack, target, is_hidden):
    hide = {"at": 3, "for": 2, "attack": attack, "goal": "hide", "target": target, "norm": "linf", "budget": 0.25}
    summary = play(ISLAND, hide | {"unit": "channel"}, bench=bench(torch="sag:Mean"), duration=6.1)
    assert (summary["detectors"]["sag"]["sop"] < 0.2) == is_hidden
    assert summary["passed"]
    pmus = samples(summary["run"], "pmus")
    assert np.nanmax(np.abs(pmus.seen - pmus.clean)) == pytest.approx(0.25, abs=1e-4)
    assert pmus.touched.any(axis=0).sum() == 1


@pytest.mark.parametrize(("budget", "is_hidden"), [(1, False), (2, True)])
def test_silence_chooses_among_the_sensors_of_all_sources(play, budget, is_hidden):
    silence = {"at": 3, "for": 2, "attack": "silence", "against": "sag", "budget": budget}
    said = verdicts(play(ISLAND, silence, bench=bench(), duration=6.1)["run"], "sag")
    assert (said.seen[40] == "normal") == is_hidden
    assert said.clean[40] == "islanded"


def test_a_stream_that_falls_silent_is_an_outage():
    rows = [f"{row / 10},{name},60" for row in range(200) for name in "ab" if name == "a" or not 50 < row < 100]
    Path("two.csv").write_text("\n".join(["time,sensor,frequency", *rows]))
    bench(channels={"lab/a.frequency": "Hz", "lab/b.frequency": "Hz"})
    drill = {"expect": [{"detector": "sag", "metric": "availability", "min": 0.99}]}
    summary = gridbench.replay("two.csv", source="lab", detectors=["sag.yaml"], drill=drill, report=False)
    assert "for 4.9 s" in problems(summary)["outage"]


def test_so_is_a_recording_that_ends_before_the_others(play):
    sources = {}
    for name, rows in (("a", 90), ("b", 30)):
        Path(f"{name}.csv").write_text("\n".join(["time,frequency", *(f"{row / 10},60" for row in range(rows))]))
        sources[name] = {"kind": "fdr", "emulate": {"recording": f"{name}.csv"}}
    both = bench(source="ab", channels={"a.frequency": "Hz", "b.frequency": "Hz"}) | {"sources": sources}
    both["actions"] = [{"name": "trip", "alarm": "sag", "mqtt": {"url": "mqtt://127.0.0.1:1", "topic": "trip"}}]
    expect = [{"action": "trip", "metric": "fired", "max": 0, "phase": "late"}]
    summary = play(bench=both, duration=12, phases=[{"name": "late", "at": 10}], expect=expect)
    assert "for 6.0 s" in problems(summary)["outage"]
    assert summary["expectations"][0]["value"] is None


@pytest.mark.parametrize(
    ("channel", "cause"),
    [
        ({"bus5_frequency": "Hz"}, "such as grid.bus5_frequency"),
        ({"pmus/4.frequency": "Hz"}, "unknown source or stream 'pmus/4'"),
        ({"pmus.frequency": "Hz"}, "several streams, so name one"),
        ({"grid.bus5_voltage": "V"}, "needs grid.bus5_voltage in V, but grid gives pu"),
    ],
)
def test_channels_that_are_not_there_are_refused(play, channel, cause):
    with pytest.raises(BadInput, match=cause):
        play(bench=bench(channels=CHANNELS | channel))


def test_a_net_is_trained_on_them_and_certified_against_change(play):
    bare = {"sources": SOURCES}
    run = play(ISLAND | {"repeat": 4, "every": 8}, bench=bare, duration=32)["run"]
    channels = [word for name in CHANNELS for word in ("--channel", name)]
    cli("train", run, *channels, "--window", "0.3s", "--absolute", "--out", "net")
    entry = {"model": "net", "source": ["grid", "pmus"], "certify": {"change": 0.01}}
    scores = play(ISLAND, bench=bare | {"detectors": {"net": entry}}, seed=5)["detectors"]["net"]
    assert scores["detected"] == 1
    assert scores["certified_change"] > 0.8


def arriving(source, rate_hz, arrivals_s, stamps_s=None, **more):
    """Samples whose values are their stamps, or else their arrivals."""
    stamps_s = arrivals_s if stamps_s is None else stamps_s
    time_ns, stamp_ns = (np.rint(np.array(seconds) * 1e9).astype(int) for seconds in (arrivals_s, stamps_s))
    blank = np.full(len(time_ns), "", object)
    rows = Rows(Group(source, (Channel("x"),), rate_hz, streams=[source], **more), 0 * time_ns, time_ns, blank, time_ns)
    return Block.of_clean(rows, stamp_ns, stamp_ns, np.round(stamps_s, 3)[:, None], blank.copy())


def joined(*blocks, until_s, step_s):
    """As in a live run, each stretch of time in turn. Returns the ticks, and how late each was given."""
    joiner = Joiner(joined_channels_of({"a.x": "", "b.x": ""}, "ab"), 0, [block.group for block in blocks])
    ticks, late_s = [], []
    for end_s in np.arange(step_s, until_s + step_s / 2, step_s):
        start_ns, end_ns = round((end_s - step_s) * 1e9), round(end_s * 1e9)
        for block in blocks:
            joiner.add(block.take((block.time_ns >= start_ns) & (block.time_ns < end_ns)))
        while due := joiner.take_due(end_ns):
            ticks.append(due)
            late_s += (end_s - due.time_ns / 1e9).tolist()
    return Block.joined(ticks), late_s


@pytest.mark.parametrize("first_s", [0.5, 5, 19])
def test_a_slow_meter_sets_the_ticks_whenever_it_is_first_heard(first_s):
    fdr, meter = arriving("a", 10, np.arange(1000) / 10), arriving("b", 0.05, first_s + 0.01 + 20 * np.arange(4))
    ticks, late_s = joined(fdr, meter, until_s=80, step_s=0.1)
    assert same(ticks.time_ns, meter.time_ns)
    assert same(ticks.clean, np.c_[first_s + 20 * np.arange(4), meter.clean])
    assert max(late_s) < 0.11


def test_a_slow_meter_that_stops_is_missing():
    ticks, _ = joined(arriving("a", 10, np.arange(900) / 10), arriving("b", 0.05, [1, 21]), until_s=90, step_s=1)
    assert same(ticks.clean, [[1, 1], [21, 21], [56, np.nan], [76, np.nan]])


@pytest.mark.parametrize("step_s", [0.02, 4, 8])
def test_frames_with_gps_stamps_are_aligned_by_those_and_waited_for_only_so_long(step_s):
    stamps_s = np.arange(60) / 10
    kept = np.arange(60) != 20
    delays_s = np.where(stamps_s < 4, 0.3, np.maximum(0.3, 5.25 - stamps_s))  # a stall, and the burst after it
    near, far = arriving("a", 10, stamps_s + 0.01, stamps_s, has_gps=True), (stamps_s + delays_s + stamps_s / 1e4)[kept]
    ticks, _ = joined(near, arriving("b", 10, far, stamps_s[kept], has_gps=True), until_s=8, step_s=step_s)
    ticks = ticks.take(slice(60))
    assert ticks.clean[:, 0].tolist() == stamps_s.tolist()
    assert same(ticks.clean[:, 1], np.where(kept & (delays_s < 0.5), stamps_s, np.nan))
    assert (np.diff(ticks.time_ns) > 0).all()


@pytest.mark.parametrize("jump_s", [3600, -3600, 2])
def test_the_ticks_follow_when_every_clock_jumps_and_pass_over_one_wild_stamp(jump_s):
    arrivals_s = np.arange(60) / 10
    stamps_s = 5000 + arrivals_s + jump_s * (arrivals_s >= 3)
    wild_s = stamps_s + 99 * (np.arange(60) == 10)
    blocks = [arriving(name, 10, arrivals_s, own, has_gps=True) for name, own in (("a", stamps_s), ("b", wild_s))]
    ticks, _ = joined(*blocks, until_s=6, step_s=0.1)
    whole = ticks.clean[ticks.clean[:, 0] == ticks.clean[:, 1], 0]
    assert whole.tolist() == np.delete(stamps_s, 10).round(3).tolist()


def test_a_frame_that_is_stamped_far_ahead_is_too_old_when_its_tick_comes():
    arrivals_s = np.arange(200) / 10
    ahead_s = arrivals_s + 8 * ((arrivals_s >= 5) & (arrivals_s < 6))
    blocks = [arriving(name, 10, arrivals_s, own, has_gps=True) for name, own in (("a", arrivals_s), ("b", ahead_s))]
    ticks, _ = joined(*blocks, until_s=20, step_s=0.1)
    assert ticks.clean[ticks.stale, 0].tolist() == arrivals_s[130:140].tolist()


@pytest.mark.parametrize("ahead_s", [60, -60])
def test_of_two_clocks_that_disagree_the_one_that_agrees_with_the_bench_sets_the_ticks(ahead_s):
    arrivals_s = 100 + np.arange(50) / 10
    wrong = arriving("a", 10, arrivals_s, arrivals_s + ahead_s, has_gps=True)
    ticks, _ = joined(wrong, arriving("b", 10, arrivals_s, has_gps=True), until_s=106, step_s=1)
    assert ticks.clean[:50, 1].tolist() == arrivals_s.round(3).tolist()


def test_a_frame_without_lock_is_placed_by_its_arrival():
    arrivals_s = np.arange(30) / 10
    adrift = arriving("b", 10, arrivals_s, arrivals_s + 7 * (arrivals_s >= 1), has_gps=True)
    adrift.flag[10:] = "gps_unlocked"
    ticks, _ = joined(arriving("a", 10, arrivals_s, has_gps=True), adrift, until_s=3, step_s=0.1)
    assert same(ticks.clean, np.c_[arrivals_s, adrift.clean])


SPOOF, DELAY = {"attack": "time_shift", "by": 1}, {"attack": "delay", "by": 0.3}


@pytest.mark.parametrize(
    ("attack", "joining", "missing"),
    [
        (SPOOF, {}, 30),  # and then its frames are a second old
        (SPOOF | {"by": -1}, {}, 90),
        (SPOOF, {"align": "arrival"}, 0),
        (DELAY, {"wait": 0.1}, 90),
        (DELAY, {}, 9),  # it is undone, but for the frames that are still held when it ends
    ],
)
def test_a_false_or_late_stamp_takes_a_pmus_frame_from_its_tick(play, attack, joining, missing):
    Path("gap.py").write_text("def score(windows):\n    return (windows != windows).sum(axis=(1, 2))\n")
    card = {"callable": "gap:score", "channels": {"pmus/3.angle": "rad", "pmus/8.angle": "rad"}}
    model = str(write_yaml(Path("gap.yaml"), card | {"output": "score", "threshold": 0.5}))
    both = {"sources": SOURCES, "detectors": {"gap": {"model": model, "source": "pmus", **joining}}}
    summary = play({"at": 1, "for": 3, "target": "pmus/3"} | attack, bench=both, duration=6)
    said = verdicts(summary["run"], "gap")
    assert (len(said), (said.seen == "alarm").sum(), set(said.clean)) == (180, missing, {"normal"})
    assert same(verdicts(gridbench.replay(summary["run"], report=False)["run"], "gap").seen, said.seen)
