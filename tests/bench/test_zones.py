from pathlib import Path

import pytest
import torch
from support import GRID, verdicts, wrapped_hardened, write_yaml

import gridbench
from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.for_models import source_to_learn
from gridbench.core.settings import Document
from gridbench.models.training.perturbations import losses_of_sensors

MACHINES = {f"machine{number}": [f"grid.*{number}"] for number in (1, 2, 3)}
EAST = {"east": ["grid.p2", "grid.q2"]}
PMUS = {"kind": "pmu", "rate_hz": 30, "emulate": {"plant": "kundur", "buses": [5, 6, 7, 8, 9]}}
PMU_ZONES = {"west": ["pmus/5", "pmus/6.angle"], "east": ["pmus/[89]"]}


def ninebus(zones, model="ninebus-hardened", **more):
    return {
        "sources": {"grid": GRID},
        "zones": zones,
        "detectors": {"fault": {"model": model, "source": "grid", **more}},
    }


def pmus(zones, **more):
    """Its detector alarms if any PMU that it is shown reads a wrong frequency, or if three are silent."""
    Path("vote.py").write_text(
        "import numpy as np\ndef predict(w):\n    off = np.abs(w[:, -1, ::2] - 60)\n"
        f"    return 1 * ((off > 0.5).any(axis=1) | (np.isnan(off).sum(axis=1) >= {more.pop('silent', 9)}))"
    )
    units = {"frequency": "Hz", "angle": "rad"}
    channels = {f"pmus/{bus}.{name}": unit for bus in range(5, 10) for name, unit in units.items()}
    card = {"callable": "vote:predict", "channels": channels, "classes": ["normal", "dip"]}
    detectors = {"dip": {"model": str(write_yaml(Path("vote.yaml"), card)), "source": "pmus", **more}}
    return {"sources": {"pmus": PMUS}, "zones": zones, "detectors": detectors}


def equipment_of(bench):
    return parse_bench(Document(bench, "bench")).equipment


def changed(summary):
    """For each sample that an attack changed, the channels that it changed."""
    samples = gridbench.read_run(summary["run"])
    return set(samples[samples.clean != samples.seen].groupby("time").channel.apply(frozenset))


def test_a_zone_is_a_target_and_can_be_held_in_a_drill_and_in_its_replay(play):
    summary = play({"attack": "bias", "target": "east", "offset": 1}, bench=ninebus(EAST), duration=1)
    assert changed(summary) == {frozenset({"p2", "q2"})}
    drill = {"holds": "east", "timeline": [{"attack": "bias", "target": "grid.q*", "offset": 2}]}
    again = gridbench.replay(gridbench.replay(summary["run"], report=False)["run"], drill=drill, report=False)
    assert changed(again) == {frozenset({"q2"})}


@pytest.mark.parametrize("more", [{}, {"probability": 0.9, "burst": 1, "frames": True}])
def test_a_budget_of_losses_counts_a_zone_as_one(play, more):
    zones = EAST | {"link": ["grid.q[23]"]}
    step = {"attack": "drop", "target": ["east", "link", "grid.p1"], "budget": 1, **more}
    lost = changed(play(step, bench=ninebus(zones), duration=20))
    assert lost == {frozenset({"p2", "q2"}), frozenset({"q2", "q3"}), frozenset({"p1"})}
    lost = changed(play(step | {"target": "east"}, bench=ninebus(zones), duration=3))
    assert lost == {frozenset({"p2", "q2"})}


@pytest.mark.parametrize(("zones", "budget", "alarms"), [(PMU_ZONES, 1, 0), ({}, 2, 0), ({}, 3, 1), (PMU_ZONES, 2, 1)])
def test_silence_counts_a_zone_of_pmus_as_one(play, zones, budget, alarms):
    step = {"at": 0.5, "attack": "silence", "against": "dip", "goal": "any", "budget": budget}
    assert play(step, bench=pmus(zones, silent=3), duration=2)["detectors"]["dip"]["alarms"] == alarms


@pytest.mark.parametrize("is_hosted", [False, True])
def test_the_guard_withstands_a_zone_and_names_it(play, is_hosted):
    swaps = [f"fault={wrapped_hardened('mine')}"] if is_hosted else []
    lie = {"at": 2, "attack": "bias", "target": ["grid.q2", "grid.q3"], "offset": 0.5}

    def run(zones):
        bench = ninebus(zones, guard={"liars": 1})
        return gridbench.run_drill({"duration": 4, "timeline": [lie]}, bench=bench, detectors=swaps, report=False)

    assert run({})["detectors"]["fault"]["misclassification"] > 0.3
    summary = run({"link": ["grid.q2", "grid.q3"]})
    assert summary["detectors"]["fault"]["misclassification"] == 0
    assert summary["detectors"]["fault"]["suspect_right"] == 1
    assert set(verdicts(summary["run"], "fault").suspect) == {"", "link"}
    assert gridbench.replay(summary["run"], report=False)["detectors"] == summary["detectors"]


@pytest.mark.parametrize(("target", "suspect"), [("east", "east"), ("pmus/9", "far"), ("pmus/6", "west")])
def test_the_suspect_among_joined_streams_is_the_smallest_zone_that_holds_the_liars(play, target, suspect):
    bench = pmus(PMU_ZONES | {"far": ["pmus/9"]}, guard={"liars": 1})
    expect = [{"detector": "dip", "metric": "suspected", "sensor": suspect, "min": 0.4}]
    summary = play({"at": 1, "attack": "bias", "target": target, "offset": 1}, bench=bench, duration=2, expect=expect)
    assert summary["passed"]
    assert summary["detectors"]["dip"]["alarms"] == 0
    assert summary["detectors"]["dip"]["suspects"] == {suspect: 30}


def test_a_diagram_marks_the_parts_of_a_zone():
    diagram = equipment_of(ninebus({})).diagrams["grid"]
    assert diagram.parts_of_sensors("grid", ["machine2", "grid.p3"], MACHINES) == ["gen3", "gen2"]


def test_a_guards_hash_follows_the_zones_that_touch_it():
    def sha256(zones):
        bench = ninebus(zones, guard={"liars": 1})
        bench["sources"] |= {"pmus": PMUS}
        return equipment_of(bench).detectors["fault"].detector.sha256

    assert sha256({}) == sha256(PMU_ZONES)
    assert len({sha256(zones) for zones in ({}, EAST, {"east": ["grid.p2", "grid.q3"]})}) == 3


def test_a_detectors_parties_are_its_zones_and_its_other_sensors():
    bench = pmus(PMU_ZONES | {"mixed": ["grid.p1", "*/9"], "machine": ["grid.*1"]})
    bench["sources"] |= {"grid": GRID}
    equipment = equipment_of(bench)
    dip = equipment.detectors["dip"]
    assert dip.parties == {"west": (0, 1, 2, 3), "east": (6, 7, 8, 9), "mixed": (8, 9), "pmus/7": (4, 5)}
    assert equipment.written_zones(["pmus"]) == PMU_ZONES | {"mixed": ["*/9"]}
    assert equipment.columns_named(dip, ["west", "pmus/7.angle", "grid.p1"]) == {0, 1, 2, 3, 5}
    with pytest.raises(gridbench.BadInput, match="did you mean 'west'"):
        equipment.columns_named(dip, ["wets"])


def test_a_detector_that_judges_streams_apart_keeps_the_sensors_of_those_in_no_zone():
    detectors = {"each": {"model": "disturbance", "source": "pmus"}}
    equipment = equipment_of({"sources": {"pmus": PMUS}, "zones": {"east": ["pmus/9"]}, "detectors": detectors})
    assert equipment.detectors["each"].parties == {"east": (0,), "pmus.frequency": (0,)}
    assert equipment.columns_named(equipment.detectors["each"], ["east"]) == set()


def test_a_net_that_is_trained_for_a_bench_learns_without_pairs_of_its_zones():
    class Undecided(torch.nn.Module):
        classes = 2

        def forward(self, windows):
            return torch.zeros(len(windows), 2)

    source = source_to_learn(str(write_yaml(Path("bench.yaml"), pmus(PMU_ZONES))), None)
    names = [channel.name for channel in source.channels]
    (lose,) = losses_of_sensors(names, source.zones)
    is_lost = lose(Undecided(), torch.zeros(200, 1, len(names)), torch.zeros(200, dtype=int)).isnan()[1::2, 0]
    buses = {"".join(sorted({name[5] for name, lost in zip(names, row, strict=True) if lost})) for row in is_lost}
    assert buses == {"567", "789", "5689"}


@pytest.mark.parametrize(
    ("zones", "cause"),
    [
        ({"east": ["grid.q22"]}, "east: matches no channel.*did you mean 'grid.q2'"),
        ({"grid": ["grid.q2"]}, "also the name of a source"),
        ({"grid.q1": ["grid.q2"]}, "cannot have any of"),
        ({"east": []}, "at least one member"),
        (EAST | {"all": ["east"]}, "east is a zone"),
        ({"low": ["grid.*[12]"], "high": ["grid.*3"]}, "guard: .* at least 3 zones and lone sensors, and .* reads 2"),
        (MACHINES | {"link": ["grid.*[12]"]}, "guard: .*nothing to read: link alone holds 7 of its 11"),
    ],
)
def test_bad_zones_are_refused(zones, cause):
    write_yaml(Path("bench.yaml"), ninebus(zones, guard={"liars": 1}))
    with pytest.raises(gridbench.BadInput, match=f"bench.yaml, line .*{cause}"):
        gridbench.run_drill({"duration": 1}, bench="bench.yaml")
