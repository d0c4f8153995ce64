"""Functions, modules and attack classes that exist only in the calling program, as in a notebook."""

import importlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support import GRID, samples, write_yaml

import gridbench

FAULT = {"at": 2, "for": 2, "event": "corridor_fault", "corridor": "1-2"}
CARD = {"channels": {"q1": "pu", "q2": "pu", "q3": "pu"}, "window": 3, "rate_hz": 10}


def run(*timeline, bench="ninebus", **options):
    return gridbench.run_drill({"duration": 6, "timeline": list(timeline)}, bench=bench, report=False, **options)


def bench_with(model):
    return {"sources": {"grid": GRID}, "detectors": {"own": {"model": model, "source": "grid"}}}


def test_a_function_runs_in_another_process_with_the_values_that_it_closes_over():
    host = os.getpid()

    def model(gain):
        def score(windows):
            assert os.getpid() != host
            return gain * np.abs(windows[:, -1] - windows[:, 0]).max(axis=1)

        return CARD | {"callable": score, "output": "score", "threshold": 0.04}

    assert [run(FAULT, bench=bench_with(model(gain)))["detectors"]["own"]["detected"] for gain in (1, 0)] == [1, 0]


def test_a_function_of_a_module_is_tested_as_the_program_has_it_and_not_as_its_file_does(monkeypatch):
    Path("tuned.py").write_text("GAIN = 1\ndef score(w): return GAIN * abs(w[:, -1] - w[:, 0]).max(axis=1)\n")
    monkeypatch.syspath_prepend(Path.cwd())
    tuned = importlib.import_module("tuned")
    bench = bench_with(CARD | {"callable": tuned.score, "output": "score", "threshold": 0.04})
    first = run(FAULT, bench=bench)
    again = gridbench.replay(first["run"], detectors={"own": tuned.score}, report=False)
    tuned.GAIN = 0
    assert first["detectors"]["own"]["detected"] == 1
    assert again["remarks"] == []
    assert run(FAULT, bench=bench)["detectors"]["own"]["detected"] == 0


def test_a_file_can_name_a_function_of_the_calling_program():
    write_yaml(Path("own.yaml"), {"callable": "__main__:quiet", "like": "ninebus-hardened"})
    code = """
import gridbench, numpy
def quiet(windows): return numpy.zeros(len(windows), int)
print(gridbench.run_drill({"bench": "ninebus", "duration": 2}, detectors=["fault=own.yaml"], report=False)["passed"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True"]


def test_a_function_alone_takes_the_place_of_a_model_and_its_card():
    summary = run(FAULT, detectors={"fault": lambda windows: np.zeros(len(windows), int)})
    assert summary["detectors"]["fault"]["detected"] == 0
    assert summary["detectors"]["fault"]["availability"] == 1


def test_a_torch_module_is_attacked_by_its_gradients_with_the_weights_that_it_has_now():
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(9, 2))
    torch.nn.init.zeros_(net[1].weight)
    net[1].weight.data[1] = 1
    model = CARD | {"torch": net, "classes": ["normal", "odd"]}
    attack = {"at": 2, "attack": "iterated", "against": "own", "unit": "channel", "budget": 1, "norm": "linf"}
    sops = []
    for margin in (5, 500):
        net[1].bias.data = torch.tensor([margin, 0.0])
        sops.append(run(attack, bench=bench_with(model))["detectors"]["own"]["sop"])
    assert sops[0] < 0.1
    assert sops[1] == 1
    assert net.training  # the program's own is left as it was


def test_an_attack_class_has_its_settings_and_its_run_replays():
    class Lift(gridbench.Attack):
        by: float

        def propose(self, view):
            return view.values + self.by

    summary = run({"at": 2, "attack": Lift, "target": "grid.q2", "by": 0.25})
    stored = samples(summary["run"], "grid")
    assert (stored.seen - stored.clean)[stored.touched] == pytest.approx([0.25] * 40, abs=1e-3)
    assert summary["steps"][0]["words"] == "Lift on grid.q2 (by 0.25)"
    assert gridbench.replay(summary["run"], report=False)["detectors"] == summary["detectors"]


def test_an_object_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(gridbench.BadInput, match="cannot be sent to a process of its own"):
        run(detectors={"fault": lambda windows: lock and windows})
