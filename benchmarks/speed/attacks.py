"""Attacks and audits, beside the Adversarial Robustness Toolbox (ART)."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import gridbench
from gridbench.evaluation.measures import SIZES

from . import calls, peers
from .inputs import HOUR_S, NOISE, new_name, ninebus_drill, stored_run, warm_up, yaml_file
from .processes import ROOT, call, command
from .rows import Row, Times

MODEL, BUDGET = "ninebus-plain", 0.6
ESTIMATOR = {
    "plants": {"town": {"case": "kundur", "currents": True}},
    "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "town"}}},
    "detectors": {"physics": {"model": "estimator", "source": "grid"}},
}


@cache
def net_for_art() -> str:
    """Save the weights of MODEL, with windows as its first layer gets them."""
    import torch

    from gridbench.models import files

    network, file = files.load(MODEL).network, new_name(".pt")
    windows = torch.tensor(gridbench.read_windows([stored_run(3 * HOUR_S)], like=MODEL).windows[::20])
    inputs = network.inputs(network.scaled(windows)).float()
    widths = [inputs.shape[1], *(layer.out_features for layer in network.layers)]
    parameters = torch.nn.utils.parameters_to_vector(network.layers.parameters()).float()
    torch.save({"windows": inputs, "widths": widths, "parameters": parameters}, file)
    return file


def aimed_drill(duration_s: int) -> Times:
    """An attack in a drill must answer each sample before it sees the next, so ART gets one window at a time."""
    attack = {"attack": "iterated", "against": "plain", "unit": "model", "budget": BUDGET}
    ours = command("drill", yaml_file(ninebus_drill(duration_s, attack)))
    peer = call(peers.art_attacks, net_for_art(), 10 * duration_s, [BUDGET], 1, False)
    assert ours.result["detectors"]["plain"]["sop"] < 1
    assert peer.result > 0
    return Times(ours.cpu_s, peer.cpu_s)


def evaluate(windows: int) -> Times:
    """gridbench also tries noise, queries and lost sensors, and proves certificates."""
    ours = command("evaluate", MODEL, "--data", stored_run(3 * HOUR_S), "--examples", windows, "--out", new_name())
    peer = call(peers.art_attacks, net_for_art(), windows, list(SIZES), windows, True)
    assert f"'examples': {windows}" in str(ours.result)
    assert peer.result > 0
    return Times(ours.cpu_s, peer.cpu_s)


def own_attack(duration_s: int) -> Times:
    warm_up()
    own = yaml_file(ninebus_drill(duration_s, {"attack": "hum:Hum", "target": "grid", "amplitude": 0.002}))
    Path("hum.py").write_text((ROOT / "examples/drills/hum.py").read_text())
    ours, floor = call(calls.run_drill, own), call(calls.run_drill, ninebus_drill(duration_s, NOISE))
    assert ours.result["detectors"]["fault"]["touched"] == floor.result["detectors"]["fault"]["touched"] > 0
    return Times(ours.cpu_s, floor.cpu_s)


def audit(bench: str | dict[str, Any], *options: str) -> Times:
    """Each finding must be shown by a drill, so no audit can take less time than those."""
    warm_up()
    folder = new_name()
    ours = command("audit", bench if isinstance(bench, str) else yaml_file(bench), *options, "--out", folder)
    drills = [str(file) for file in Path(folder, "drills").rglob("*.yaml")]
    floor = call(calls.run_drills, drills)
    assert ours.result["finished"]
    assert floor.result > len(drills) > 0
    return Times(ours.cpu_s, floor.cpu_s)


ITS_DRILLS = "Playing the drills that it saves"
ROWS = [
    *(Row("drill", f"PGD on {10 * n:,} samples", "ART's PGD", partial(aimed_drill, n)) for n in (5, 40)),
    *(
        Row("evaluate", f"{n:,} windows", "ART, with 2 of its 5 attacks and no proofs", partial(evaluate, n))
        for n in (100, 1000)
    ),
    *(Row("Attack", f"The example's hum for {n} s", "The built-in noise", partial(own_attack, n)) for n in (10, 600)),
    Row("audit", "A net, against a bias", ITS_DRILLS, partial(audit, "ninebus", "--only", "plain", "--threat", "bias")),
    Row(
        "audit", "The estimator on `kundur`, against a bias", ITS_DRILLS, partial(audit, ESTIMATOR, "--threat", "bias")
    ),
]
