"""One detector on channels of several streams."""

from pathlib import Path

import numpy as np
import pytest
from support import cli, problems, same, samples, verdicts, write_yaml

import gridbench
from gridbench.errors import BadInput
from gridbench.joining import Joiner, taps_of
from gridbench.streams import Block, Channel, Group, Rows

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

    joiner = Joiner(taps_of({"a.x": "", "b.x": ""}, "ab"), 0)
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
    assert set(summary["streams"]) == {"grid", "pmus/3", "pmus/8"} and summary["passed"]
    assert set(said.certified_losses[said.seen == "islanded"]) == {0}  # one liar and one loss leave a single vote
    assert set(said.certified_losses[said.seen == "normal"]) == {1}
    again = gridbench.replay(summary["run"])
    assert again["detectors"] == summary["detectors"] and same(verdicts(again["run"], "sag").seen, said.seen)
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
    assert (summary["detectors"]["sag"]["sop"] < 0.2) == is_hidden and summary["passed"]
    pmus = samples(summary["run"], "pmus")
    assert np.nanmax(np.abs(pmus.seen - pmus.clean)) == pytest.approx(0.25, abs=1e-4)
    assert pmus.touched.any(axis=0).sum() == 1


@pytest.mark.parametrize(("budget", "is_hidden"), [(1, False), (2, True)])
def test_silence_chooses_among_the_sensors_of_all_sources(play, budget, is_hidden):
    silence = {"at": 3, "for": 2, "attack": "silence", "against": "sag", "budget": budget}
    said = verdicts(play(ISLAND, silence, bench=bench(), duration=6.1)["run"], "sag")
    assert (said.seen[40] == "normal") == is_hidden and said.clean[40] == "islanded"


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
    assert "for 6.0 s" in problems(summary)["outage"] and summary["expectations"][0]["value"] is None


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
    assert scores["detected"] == 1 and scores["certified_change"] > 0.8
