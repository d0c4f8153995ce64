"""One model, in process and on MLServer."""

from pathlib import Path

import numpy as np
import pytest
from inference_server import tensor
from support import GRID, cli_json, same, verdicts, write_yaml

from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.models import files

VOTER = Path(__file__).parent / "runtimes" / "voter.py"
CARD = {"channels": dict.fromkeys(["p1", "p2", "p3", "q1", "q2", "q3"], "pu"), "window": 10, "rate_hz": 10}
CARD |= {"classes": ["normal", "fault"], "truth": {"*": "fault"}}
MODEL = {"name": "voter", "implementation": "voter_runtime.Voter", "parameters": {"version": "v7"}}
DECLARED = {"inputs": [tensor("windows", [-1, 10, 6])], "outputs": [tensor("chance", [-1, 1])]}
TIMELINE = [
    {"at": 3, "for": 2, "event": "corridor_fault", "corridor": "1-2"},
    {"at": 2, "for": 2, "attack": "drop", "target": "grid.p1"},
    {"at": 8, "for": 2, "attack": "bias", "target": "grid.q2", "offset": 5},
    {"at": 12, "for": 1, "attack": "query", "against": "voter", "unit": "channel", "budget": 0.1},
]


def card(name, **settings):
    return str(write_yaml(Path(f"{name}.yaml"), CARD | settings))


def bench_of(model, **entry):
    return {"sources": {"grid": GRID}, "detectors": {"voter": {"model": model, "source": "grid", **entry}}}


@pytest.fixture
def models(mlserver):
    return card("own", callable=f"{VOTER}:predict"), card("served", server=mlserver(MODEL | DECLARED))


@pytest.mark.parametrize("entry", [{}, {"guard": {"liars": 1}}])
def test_both_twins_get_the_same_verdicts(play, models, entry):
    summaries = [play(*TIMELINE, bench=bench_of(model, **entry), duration=15) for model in models]
    assert [summary["problems"] for summary in summaries] == [[], []]
    own, served = (verdicts(summary["run"], "voter") for summary in summaries)
    assert {"normal", "fault"} <= set(own.clean)
    assert not same(own.clean, own.seen)
    for column in ("clean", "seen", "certified_liars"):
        assert same(getattr(own, column), getattr(served, column))


def test_an_audit_finds_the_same(models):
    def findings(model):
        bench = write_yaml(Path("bench.yaml"), bench_of(model))
        options = ["--duration", 90, "--threat", "bias", "--threat", "freeze", "--out", f"audit-{Path(model).stem}"]
        found = cli_json("audit", bench, *options)["detectors"]["voter"]["findings"]
        return [(one["goal"], one["threat"], one["sensors"], one["size"]) for one in found]

    own, served = map(findings, models)
    assert own
    assert served == own


def test_its_checks_its_version_and_missing_values(mlserver):
    url = mlserver(MODEL | DECLARED)
    with pytest.raises(BadInput, match="take out"):
        files.load(card("transposed", server=url, channels_first=True))
    with pytest.raises(BadInput, match="unknown input 'window'"):
        files.load(card("misnamed", server=url, input_name="window"))
    with pytest.raises(ServiceFailed, match="no such model"):
        files.load(card("absent", server=f"{url}s"))
    detector = files.load(card("served", server=f"{url}/versions/v7"))
    assert "version v7" in detector.card.limits[0]
    assert same(detector.predictions(np.stack([np.ones((10, 6)), np.full((10, 6), np.nan)])), [0, np.nan])


def test_a_model_that_declares_nothing(mlserver):
    url = mlserver(MODEL | {"parameters": {}})
    with pytest.raises(BadInput, match="does not declare"):
        files.load(card("served", server=url))
    model = card("served", server=url, input_name="windows")
    assert files.load(model).sha256 != files.load(model).sha256
