from itertools import groupby
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from measures import alarms_s
from support import GRID, shared, verdicts, write_yaml

import gridbench
from gridbench.core.errors import BadInput

CARD = {"channels": {"q2": "pu"}, "window": 2, "rate_hz": 10, "classes": ["normal", "fault"], "truth": {"*": "fault"}}
FAULT = {"at": 3, "for": 3, "event": "corridor_fault", "corridor": "1-2"}
WEIGHT, BIAS = np.array([[0, 0], [0, 100]], np.float32), np.array([0, -11], np.float32)  # a fault if q2 > 0.11
CODE = """
import numpy as np, torch

def by_name(windows): return np.where(windows[:, -1, 0] > 0.11, "fault", "normal")
def by_chance(windows): return 1 / (1 + np.exp(11 - 100 * windows[:, -1, 0]))
def fussy(windows):
    if np.isnan(windows).any(): raise ValueError("no NaN, please")
    return by_name(windows)
def net(): return torch.nn.Linear(2, 2)
"""


@pytest.fixture
def bench():
    Path("mine.py").write_text(CODE)
    safetensors.numpy.save_file({"weight": WEIGHT, "bias": BIAS}, "mine.safetensors")
    ports = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 2])] for name in "xy"]
    constants = [onnx.numpy_helper.from_array(WEIGHT, "w"), onnx.numpy_helper.from_array(BIAS, "b")]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Gemm", "xwb", "y", transB=1)], "net", *ports, constants)
    onnx.save(
        onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]), "mine.onnx"
    )

    def bench(**card):
        detectors = {"mine": {"model": str(write_yaml(Path("mine.yaml"), CARD | card)), "source": "grid"}}
        return {"sources": {"grid": {"kind": "modbus", "emulate": {}}}, "detectors": detectors}

    return bench


@pytest.mark.parametrize(
    ("card", "attack"),
    [
        ({"callable": "mine:by_name"}, "query"),
        ({"callable": "mine:by_chance"}, "query"),
        ({"torch": "mine:net", "weights": "mine.safetensors", "flatten": True}, "iterated"),
        ({"onnx": "mine.onnx", "flatten": True}, "query"),
    ],
)
def test_each_kind_judges_and_can_be_attacked(play, bench, card, attack):
    step = {"at": 5, "for": 2, "attack": attack, "against": "mine", "unit": "channel", "budget": 0.1}
    scores = play(FAULT, step, bench=bench(**card))["detectors"]["mine"]
    assert (scores["misclassification_clean"], scores["detected"], scores["failures"]) == (0, 1, 0)
    assert scores["sop"] < 0.1


@pytest.mark.parametrize(
    ("card", "failures", "remark"),
    [
        ({"callable": "mine:fussy"}, 1, "ValueError: no NaN, please"),
        ({"torch": "mine:net", "weights": "mine.safetensors", "flatten": True}, 1, "it returned NaN"),
        ({"callable": "mine:fussy", "window": 30, "missing": "hold"}, 0, None),
    ],
)
def test_a_detector_that_fails_is_counted_and_the_run_goes_on(play, bench, card, failures, remark):
    summary = play(FAULT, {"at": 8, "for": 0.1, "attack": "drop", "target": "grid.q2"}, bench=bench(**card), duration=9)
    scores = summary["detectors"]["mine"]
    assert (scores["failures"], scores["misclassification_clean"]) == (failures, 0)
    assert summary["remarks"] == [f"mine on grid: {remark}"] * failures


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        ({"callable": "mine:by_nmae"}, "did you mean 'by_name'"),
        ({"callable": "mine:by_name", "channels": {"q2": "Mvar"}}, "needs q2 in Mvar"),
        ({"callable": "mine:by_name", "rate_hz": 30}, "needs 30 samples a second"),
        ({"onnx": "mine.py"}, "not an ONNX model"),
        ({"torch": "mine:net", "weights": "mine.py"}, "weights: .* holds no weights of this module"),
        ({}, "give one of"),
    ],
)
def test_what_it_cannot_serve_is_refused(play, bench, card, cause):
    with pytest.raises(BadInput, match=cause):
        play(bench=bench(**card))


def test_disturbance_on_real_events_and_real_ambient(tmp_path):
    def alarms(name):
        return alarms_s(shared(f"frequency/{name}"), tmp_path / name)

    assert 17 <= alarms("multi_sensor_60hz_line_and_gen_trip.csv")[0] <= 22
    swing_s, drop_s = alarms("pmu_60hz_30fps_frequency_drop.csv")[:2]
    assert 20 <= swing_s <= 26
    assert 62.5 <= drop_s <= 67.5
    assert any(0 <= at_s - (15 * 3600 + 52 * 60 + 45) <= 30 for at_s in alarms("gb_50hz_15s_blackout_2019-08-09.csv"))
    assert [alarms(f"fdr_10hz/{path.name}") for path in shared("frequency/fdr_10hz").iterdir()] == [[]] * 7
    assert len(alarms("europe_50hz_1s_full_day.csv.gz")) <= 5


@pytest.mark.parametrize(("target", "alarms"), [("net/73[23].frequency", 0), ("net/73[234].frequency", 5)])
def test_disturbance_needs_most_sensors_to_agree(play, target, alarms):
    bench = {"sources": {"net": {"kind": "fdr", "emulate": {"units": 5}}}}
    bench["detectors"] = {"wide": {"model": "disturbance", "source": "net"}}
    summary = play({"at": 30, "attack": "bias", "target": target, "offset": -0.2}, bench=bench, duration=34)
    assert summary["detectors"]["wide"]["alarms"] == alarms
    assert [said for said, _ in groupby(verdicts(summary["run"], "wide").clean)] == ["", "normal"]  # it learns first


def test_a_class_matches_its_label_in_any_letter_case(play, bench):
    mine = bench(callable="mine:by_chance", classes=["normal", "Corridor_1-2"], truth={})
    scores = play(FAULT, bench=mine)["detectors"]["mine"]
    assert (scores["misclassification"], scores["identified"]) == (0, 1)


def disturbance_on(frequencies_hz, period_s):
    rows = [f"{row * period_s:.4f},{value:.4f}" for row, value in enumerate(frequencies_hz)]
    Path("trace.csv").write_text("\n".join(["time,frequency", *rows]))
    summary = gridbench.replay("trace.csv", detectors=["disturbance"], report=False)
    return summary, verdicts(summary["run"], "disturbance").seen


def test_disturbance_gives_no_verdict_while_it_learns():
    early, said = disturbance_on([60] * 100 + [59.88] * 200, 0.1)
    assert set(said[:120]) == {""}
    assert set(said[130:]) == {"normal"}
    assert "still learning" in early["remarks"][0]
    assert early["passed"]
    _, said = disturbance_on([60] * 200 + [59.88] * 100, 0.1)
    assert set(said[130:200]) == {"normal"}
    assert said[202] == "disturbance"


@pytest.mark.parametrize(("digit_hz", "period_s"), [(0.1, 7), (0.05, 1), (0.01, 0.1)])
@pytest.mark.parametrize(("digits", "alarms"), [(1, False), (3, True)])
def test_disturbance_passes_over_a_meters_last_digit(digit_hz, period_s, digits, alarms):
    samples = max(14, round(20 / period_s))
    summary, _ = disturbance_on([50] * samples + [50 - digits * digit_hz] * 3 + [50] * samples, period_s)
    assert bool(summary["detectors"]["disturbance"]["alarms"]) == alarms


def test_an_own_detector_of_attacks_is_scored_on_naming_them(play):
    Path("liar.py").write_text(
        "import numpy as np\n"
        "def predict(windows):\n"
        "    p1 = windows[:, -1, 0]\n"
        "    return np.select([np.isnan(p1), p1 > 5, p1 < -5], ['lost', 'bias', 'other'], 'normal')\n"
    )
    settings = {"callable": "liar:predict", "channels": {"p1": "pu"}, "window": 1, "rate_hz": 10, "detects": "attacks"}
    write_yaml(Path("liar.yaml"), settings | {"classes": ["normal", "bias", "lost", "other"]})
    bench = {"sources": {"grid": GRID}, "detectors": {"liar": {"model": "liar.yaml", "source": "grid"}}}
    timeline = [
        {"at": 1, "for": 1, "attack": "bias", "offset": 9},
        {"at": 4, "for": 2, "attack": "drop", "probability": 0.7},  # on and off, and still one event
        {"at": 8, "for": 1, "attack": "scale", "factor": -20},
        {"at": 11, "for": 1, "attack": "scale", "factor": 20},  # which it takes for a bias
    ]
    fault = {"at": 14, "for": 1, "event": "corridor_fault", "corridor": "1-2"}
    summary = play(*(step | {"target": "grid.p1"} for step in timeline), fault, bench=bench, duration=16)
    scores = summary["detectors"]["liar"]
    assert [scores[key] for key in ("events", "detected", "identified", "false_alarms")] == [4, 4, 3, 0]
    assert (scores["misclassification"], scores["misclassification_clean"]) == (10 / 160, 0)
