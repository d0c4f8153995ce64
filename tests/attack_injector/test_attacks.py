"""Each attack does to the data exactly what docs/attacks.md says."""

import math
from pathlib import Path

import numpy as np
import pytest
from measures import harm
from support import GRID, problems, same, samples, verdicts, write_yaml

from gridbench.models import files

OUTLETS = {"sources": {"outlet": {"kind": "fdr", "emulate": {"units": 2}}}}
FAULT = {"at": 2, "for": 6, "event": "corridor_fault", "corridor": "1-2"}
DURING = slice(30, 70)


@pytest.fixture
def attacked(play):
    """One outlet's samples under an attack from 3 s to 7 s. The rest of the run must be left alone."""

    def attacked(attack, target="outlet/732.frequency", **settings):
        block = samples(play({"at": 3, "for": 4, "attack": attack, "target": target, **settings}, bench=OUTLETS)["run"])
        mine, other = (block.take(block.stream == stream) for stream in (0, 1))
        assert same(other.seen, other.clean)
        assert same(np.delete(mine.seen, DURING, 0), np.delete(mine.clean, DURING, 0))
        assert "." not in target or same(mine.seen[:, 1:], mine.clean[:, 1:])
        return mine

    return attacked


@pytest.mark.parametrize(
    ("attack", "settings", "expected"),
    [
        ("bias", {"offset": -0.02}, lambda f: f[DURING] - 0.02),
        ("bias", {"offset": 1, "budget": 0.00127}, lambda f: f[DURING] + 0.0012),
        ("scale", {"factor": 1.01}, lambda f: (f[DURING] * 1.01).round(4)),
        ("ramp", {"slope": 0.01}, lambda f: f[DURING] + 0.001 * np.arange(40)),
        ("spike", {"size": 0.5}, lambda f: f[DURING] + 0.5 * (np.arange(40) == 0)),
        ("spike", {"size": 0.5, "period": 0.7}, lambda f: f[DURING] + 0.5 * (np.arange(40) % 7 == 0)),
        ("freeze", {}, lambda f: np.full(40, f[30])),
        ("replay", {"back": 1.5}, lambda f: np.resize(f[15:30], 40)),
        ("delay", {"by": 0.8}, lambda f: f[22:62]),
        ("delay", {"by": 5}, lambda f: np.r_[f[30:50], f[:20]]),
        ("drop", {}, lambda f: np.full(40, np.nan)),
    ],
)
def test_values(attacked, attack, settings, expected):
    block = attacked(attack, **settings)
    assert block.seen[DURING, 0] == pytest.approx(
        expected(block.clean[:, 0]), abs=1e-9 + 1e-4 * (attack == "scale"), nan_ok=True
    )
    assert same(block.seen_device_ns, block.device_ns)


def test_a_delayed_frame_keeps_its_old_stamp(attacked):
    block = attacked("delay", "outlet/732", by=0.8)
    assert same(block.seen[DURING], block.clean[22:62])
    assert same(block.seen_device_ns[DURING], block.device_ns[22:62])


def test_a_spoofed_clock_shifts_stamps_and_turns_angles(attacked):
    block = attacked("time_shift", "outlet/732", by="1ms", drift=0.001)
    shift_s = 0.001 + 0.0001 * np.arange(40)
    assert (block.seen_device_ns - block.device_ns)[DURING] == pytest.approx(shift_s * 1e9, abs=1)
    assert block.seen[DURING, 2] == pytest.approx(
        (block.clean[DURING, 2] - math.tau * 60 * shift_s) % math.tau, abs=1e-4
    )
    assert same(block.seen[:, :2], block.clean[:, :2])


@pytest.mark.parametrize(("distribution", "kurtosis"), [("normal", 3), ("uniform", 1.8)])
def test_noise_has_its_size_and_shape_in_the_models_unit(play, distribution, kurtosis):
    step = {"attack": "noise", "against": "plain", "unit": "model", "scale": 0.05, "distribution": distribution}
    block = samples(play(step, duration=40)["run"])
    change = (block.seen - block.clean) / files.load("ninebus-plain").scale
    assert change.std(axis=0) == pytest.approx(0.05, rel=0.12)
    assert np.mean(change**4) / change.var() ** 2 == pytest.approx(kurtosis, rel=0.1)


@pytest.mark.parametrize(("settings", "spell"), [({}, 1 / 0.7), ({"burst": 1}, 10), ({"frames": True}, 1 / 0.7)])
def test_random_drops(play, settings, spell):
    bench = {"sources": {"outlet": {"kind": "fdr", "emulate": {"units": 30}}}}
    step = {"attack": "drop", "target": "outlet", "probability": 0.3, **settings}
    block = samples(play(step, bench=bench, duration=60)["run"])
    lost = np.isnan(block.seen).reshape(600, 30, 3)
    assert lost.mean() == pytest.approx(0.3, abs=0.03)
    assert same(np.isnan(block.seen), block.touched)
    assert lost.sum() / (lost[1:] & ~lost[:-1]).sum() == pytest.approx(spell, rel=0.12)
    assert (lost.any(axis=2) == lost.all(axis=2)).all() == ("frames" in settings)


def test_the_gradient_step_has_the_budgets_length_and_the_gradients_direction(play):
    block = samples(play({"at": 5, "attack": "gradient", "against": "plain", "budget": 0.1})["run"])
    detector = files.load("ninebus-plain")
    change = (block.seen - block.clean)[50:] / detector.scale
    assert np.linalg.norm(change, axis=1) == pytest.approx(0.1, rel=1e-3)
    nudged = np.tile(block.clean[41:51], (12, 1, 1))
    nudged[1:, -1] += 1e-6 * np.diag(detector.scale)
    scores = np.log(detector.probabilities(nudged))
    lead = scores[:, 1:].max(axis=1) - scores[:, 0]
    assert change[0] == pytest.approx(0.1 * (lead[1:] - lead[0]) / np.linalg.norm(lead[1:] - lead[0]), abs=1e-4)


@pytest.mark.parametrize("attack", ["iterated", "query"])
@pytest.mark.parametrize(
    ("goal", "wanted"),
    [
        ({"goal": "hide"}, lambda v: v.seen == "normal"),
        ({"goal": "fake"}, lambda v: v.seen != "normal"),
        ({"goal": "fake", "label": "corridor_2-3"}, lambda v: v.seen == "corridor_2-3"),
        ({"norm": "linf"}, lambda v: v.seen != v.clean),
    ],
)
def test_goals(play, attack, goal, wanted):
    summary = play(FAULT, {"attack": attack, "against": "plain", "budget": 1, **goal})
    assert wanted(verdicts(summary["run"], "plain")).mean() > 0.9


def test_attacks_combine_in_order_and_stay_with_what_the_attacker_holds(play):
    steps = [{"attack": "bias", "target": "grid.p*", "offset": 1}, {"attack": "scale", "target": "grid", "factor": 2}]
    block = samples(play(*steps, holds=["grid.p2", "grid.q1"], duration=2)["run"])
    expected = block.clean.copy()
    expected[:, 6], expected[:, 8] = 2 * (expected[:, 6] + 1), 2 * expected[:, 8]
    assert block.seen == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("against", "norm", "budgets"), [("plain", "l2", (0.1, 0.45)), ("fault", "linf", (0.1, 0.2))])
def test_stronger_attacks_and_larger_budgets_do_no_less_harm(tmp_path, against, norm, budgets):
    attacks = "noise", "gradient", "iterated"
    table = np.array([[harm(a, budget, norm, against, tmp_path, (1, 2), 6) for a in attacks] for budget in budgets])
    assert (np.diff(table, axis=0) >= -0.01).all()
    assert (np.diff(table, axis=1) >= -0.01).all()
    assert table[-1, -1] > table[-1, 0] + 0.2


def test_an_own_attack_cannot_cheat_and_its_errors_are_named(play):
    Path("mine.py").write_text(
        "from gridbench import Attack\n"
        "class Greedy(Attack):\n"
        "    fail: bool = False\n"
        "    def propose(self, view):\n"
        "        view.values[:] += 100 / (not self.fail)\n"
        "        view.targeted[:] = True\n"
        "        return view.values\n"
    )
    step = {"attack": "mine:Greedy", "target": "grid.p1", "budget": 0.25}
    block = samples(play(step, duration=1)["run"])
    assert block.seen - block.clean == pytest.approx(np.tile(0.25 * (np.arange(11) == 5), (10, 1)), abs=1e-6)
    failed = play(step | {"fail": True}, duration=1)
    assert problems(failed) == {"attack": "The attack of step 1 failed: ZeroDivisionError: division by zero"}
    block = samples(failed["run"])
    assert not failed["passed"]
    assert same(block.seen, block.clean)
    assert not block.touched.any()


@pytest.mark.parametrize("settings", [{}, {"probability": 0.7}, {"probability": 0.7, "burst": 1}, {"frames": True}])
def test_a_drop_with_a_budget_touches_only_what_it_drops_and_favours_no_channel(play, settings):
    bench = {"sources": {"outlet": {"kind": "fdr", "emulate": {"units": 30}}}}
    step = {"attack": "drop", "target": "outlet", "budget": 1, **settings}
    block = samples(play(step, bench=bench, duration=30)["run"])
    lost = np.isnan(block.seen)
    assert same(lost, block.touched)
    assert lost.sum(axis=1).max() == 1
    assert lost.sum(axis=0) / lost.sum() == pytest.approx(1 / 3, abs=0.05)
    by_time = lost.reshape(300, 30, 3)
    assert (by_time.sum() / (by_time[1:] & ~by_time[:-1]).sum() > 8) == ("burst" in settings)


def test_a_spoofed_clock_keeps_to_its_budget_and_its_target(attacked):
    block = attacked("time_shift", "outlet/732", by="2ms", budget=0.01)
    assert (block.seen_device_ns - block.device_ns)[DURING] == pytest.approx(0.01 / (math.tau * 60) * 1e9, abs=1)
    assert (block.seen - block.clean)[DURING, 2] == pytest.approx(-0.01, abs=1.1e-4)
    block = attacked("time_shift", "outlet/732.frequency", by="2ms")
    assert same(block.seen_device_ns, block.device_ns)
    assert same(block.seen, block.clean)


@pytest.mark.parametrize("late", [{"attack": "delay", "by": 0.5}, {"attack": "replay", "back": 0.5}])
@pytest.mark.parametrize("bias_comes_first", [True, False])
def test_sending_old_values_keeps_a_bias_once(play, late, bias_comes_first):
    steps = [{"attack": "bias", "target": "grid.p1", "offset": 1}, {"at": 2, "for": 0.5, "target": "grid.p1", **late}]
    block = samples(play(*(steps if bias_comes_first else steps[::-1]), duration=3)["run"])
    assert block.seen[20:25, 5] == pytest.approx(block.clean[15:20, 5] + 1, abs=1e-6)


def test_a_delay_keeps_an_earlier_shift_of_the_stamps(play):
    steps = [{"attack": "time_shift", "target": "outlet", "by": 1}, {"attack": "delay", "target": "outlet", "by": 0.3}]
    block = samples(play(*steps, bench=OUTLETS, duration=2)["run"])
    assert set((block.seen_device_ns - block.device_ns)[10:]) == {700_000_000}


@pytest.mark.parametrize("timing", [{"every": 1}, {"when": {"event": "corridor_fault"}}])
def test_a_repeated_attack_does_not_stack_on_itself(play, timing):
    faults = {**FAULT, "at": 0, "for": 0.5, "repeat": 3, "every": 1}
    step = {"attack": "bias", "target": "grid.p1", "offset": 1, "budget": 0.1, "repeat": 3, **timing}
    block = samples(play(faults, step, duration=4)["run"])
    assert (block.seen - block.clean)[:, 5] == pytest.approx(0.1, abs=1e-6)


RIDGE = """
import torch
class Net(torch.nn.Module):
    # It alarms when q2 has been between 0.3 and 0.45 for a whole window, and its slope is flat elsewhere.
    def forward(self, windows):
        inside = torch.relu(0.075 - (windows[:, :, 0] - 0.375).abs()).min(dim=1).values
        return torch.stack([0 * inside + 0.01, inside], dim=1) * 100
"""


@pytest.mark.parametrize("attack", ["iterated", "query"])
def test_more_budget_never_does_less_and_a_constant_bias_never_does_more(play, attack):
    Path("ridge.py").write_text(RIDGE)
    card = {"torch": "ridge:Net", "channels": {"q2": "pu"}, "window": 8, "rate_hz": 10, "classes": ["normal", "x"]}
    model = str(write_yaml(Path("ridge.yaml"), card | {"output": "logits"}))
    bench = {"sources": {"grid": GRID}, "detectors": {"net": {"model": model, "source": "grid"}}}

    def harm(**step):
        return play({"at": 1, "target": "grid.q2", **step}, bench=bench, duration=4)["detectors"]["net"][
            "misclassification"
        ]

    constant = harm(attack="bias", offset=0.3)
    harms = [harm(attack=attack, unit="channel", goal="fake", budget=budget) for budget in (0.1, 0.3, 0.6, 5, 100)]
    assert harms[0] == 0
    assert min(harms[1:]) >= constant > 0.6
