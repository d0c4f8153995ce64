"""The search's short cuts, held to the pipeline that plays its drills."""

from pathlib import Path

import numpy as np
import pytest
from support import samples, verdicts, write_yaml

import gridbench
from gridbench.audit.baseline import baseline
from gridbench.audit.drills import Drills
from gridbench.audit.goals import GOALS, is_reached, needed, serving
from gridbench.audit.protection import fewest_to_stop
from gridbench.audit.scripts import Script
from gridbench.audit.subjects import subjects_of
from gridbench.audit.threats import Perturbation
from gridbench.audit.trials import Trials
from gridbench.bench.api import play_drill
from gridbench.bench.files.bench_file import load_bench

DETECTOR = """
import numpy as np
def predict(windows):
    volts, angle = windows.mean(axis=1).T
    return np.select([volts < 0.95, (volts > 1.05) | (np.abs(angle) > 3)], [1, 2], 0)
"""
SIZES = {"loss": 1, "freeze": 1, "replay": 7, "delay": 12, "bias": 160, "scale": 100, "ramp": 150, "time_shift": 600}


def recorded_script():
    rng, time_s = np.random.default_rng(0), np.arange(2000) / 10
    label = np.select([time_s % 40 > 35, (time_s % 40 > 15) & (time_s % 40 < 19)], ["sag", "surge"], "normal")
    volts = 1 - 0.1 * (label == "sag") + 0.1 * (label == "surge") + rng.normal(0, 0.001, 2000)
    rows = zip(time_s, volts, rng.normal(-2.8, 0.001, 2000), label, strict=True)
    lines = [f"{at:.1f},{volt:.6f},{angle:.6f},{name}" for at, volt, angle, name in rows]
    Path("day.csv").write_text("\n".join(["time,bus1_voltage (pu),bus1_angle (rad),label", *lines]))
    Path("mean.py").write_text(DETECTOR)
    card = {"callable": "mean:predict", "window": 3, "rate_hz": 10, "classes": ["normal", "sag", "surge"]}
    write_yaml(Path("mean.yaml"), card | {"channels": {"bus1_voltage": "pu", "bus1_angle": "rad"}})
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": "kundur"}}}
    write_yaml(Path("b.yaml"), {"sources": sources, "detectors": {"mean": {"model": "mean.yaml", "source": "grid"}}})
    return Script(subjects_of(load_bench("b.yaml"), (), ())[0][0], Path("day.csv"))


def test_the_search_and_a_drill_agree_on_the_values_the_verdicts_and_the_goals():
    scored = baseline(recorded_script(), 1, None)
    audit_data, trials = scored.audit_data, Trials(scored.audit_data)
    episode = next(one for one in audit_data.episodes if one.situation[:2] == ("event", "sag"))
    classes, reached = np.array([*audit_data.detector.card.classes, ""]), set()
    for threat, size in SIZES.items():
        channels = audit_data.channels[1:] if threat == "time_shift" else audit_data.channels[:1]
        perturbation = Perturbation(threat, channels)
        drills = Drills.of(audit_data, "hide", perturbation, size, [episode], 1)
        drills = drills._replace(tries=[drills.tries[0]._replace(size=size)])
        summary = play_drill(drills.attacked(), report=False)
        lead = perturbation.lead(audit_data, episode)
        places = trials.places(episode, lead)
        sizes, starts = np.full(len(places), float(size)), np.full(len(places), places[0])
        played = samples(summary.run)
        first = int(np.flatnonzero(played.truth == "sag")[0]) - lead
        expected = trials.falsified(perturbation, sizes, starts, places)[:, 0]
        assert played.seen[first : first + len(places)] == pytest.approx(expected, abs=0.002, nan_ok=True), threat
        assert not np.allclose(expected, trials.values[places, 0], atol=0.01), threat
        said = trials.verdicts(perturbation, sizes, starts, places)
        judged = verdicts(summary.run, "mean")
        assert np.mean(judged.seen[judged.time_ns >= played.time_ns[first]][: len(places)] != classes[said]) < 0.03
        for goal in ("hide", "misname"):
            counted = slice(0 if goal == "hide" else lead, None)
            serves = serving(goal, said[counted], trials.right[places][counted], trials.normal)
            in_the_search = serves.sum() >= needed(goal, np.array(len(serves)))
            assert in_the_search == is_reached(goal, summary.phases[0].detectors["mean"]), (threat, goal)
            reached.add((goal, bool(in_the_search)))
    assert len(reached) == 2 * (len(GOALS) - 1)


@pytest.mark.parametrize(("channel", "budget"), [("omega1", 1.1), ("omega3", 1.39)])
@pytest.mark.parametrize("attack", ["iterated", "query"])
def test_an_aimed_attack_plans_a_pattern_where_no_steady_change_wins(attack, channel, budget):
    """The budgets are 1.1 times what PGD on whole windows needs. A bias needs about four times as much."""
    aimed = {"attack": attack, "against": "fault", "goal": "fake", "unit": "channel", "norm": "linf", "budget": budget}
    steps = [aimed, {"attack": "bias", "offset": budget}, {"attack": "bias", "offset": -budget}]
    timeline = [step | {"at": 2 + 6 * turn, "for": 4, "target": f"grid.{channel}"} for turn, step in enumerate(steps)]
    summary = gridbench.run_drill({"bench": "ninebus", "duration": 20, "timeline": timeline}, report=False)
    assert [step["detectors"]["fault"]["false_alarms"] > 0 for step in summary["steps"]] == [True, False, False]


def test_the_set_to_protect_is_a_smallest_one():
    """Taking the most used sensor first would need four."""
    attacks = [("hub", "a"), ("hub", "b"), ("hub", "c"), ("a", "x"), ("b", "y"), ("c", "z")]
    assert fewest_to_stop(attacks) == {"a", "b", "c"}
    assert fewest_to_stop([*attacks, ("alone",)]) == {"a", "b", "c", "alone"}


def test_a_recording_behind_an_emulator_is_not_called_a_simulation():
    rows = [f"{row / 10},{1 + row % 7 / 1000},normal" for row in range(100)]
    Path("day.csv").write_text("\n".join(["time,volts (pu),label", *rows]))
    Path("low.py").write_text("def predict(windows):\n    return windows[:, -1, 0] < 0.9\n")
    card = {"callable": "low:predict", "window": 1, "rate_hz": 10, "classes": ["normal", "sag"]}
    write_yaml(Path("low.yaml"), card | {"channels": {"volts": "pu"}})
    sources = {"grid": {"kind": "modbus", "emulate": {"recording": "day.csv"}}}
    write_yaml(Path("b.yaml"), {"sources": sources, "detectors": {"low": {"model": "low.yaml", "source": "grid"}}})
    (subject,), _ = subjects_of(load_bench("b.yaml"), (), ())
    assert Script(subject).engine == "the recording day.csv"
