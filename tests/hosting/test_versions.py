"""Two versions of a model never share a module, and an edited one is never taken for the old."""

from pathlib import Path

import numpy as np
from support import GRID, cli, cli_json, write_yaml

import gridbench

FAULT = {"at": 2, "for": 2, "event": "corridor_fault", "corridor": "1-2"}
SEEING = "def score(windows): return abs(windows[:, -1] - windows[:, 0]).max(axis=1)\n"
BLIND = "def score(windows): return 0 * windows[:, 0, 0]\n"


def version(folder, features):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "features.py").write_text(features)
    Path(folder, "model.py").write_text("import features\ndef predict(windows): return features.score(windows)\n")
    card = {
        "callable": "model:predict",
        "channels": {"q1": "pu", "q2": "pu", "q3": "pu"},
        "window": 3,
        "rate_hz": 10,
        "output": "score",
    }
    return str(write_yaml(Path(folder, "model.yaml"), card | {"threshold": 0.04}))


def drill(model):
    bench = {"sources": {"grid": GRID}, "detectors": {"own": {"model": model, "source": "grid"}}}
    expect = [{"detector": "own", "metric": "detected", "min": 1}]
    return {"bench": bench, "duration": 6, "timeline": [FAULT], "expect": expect}


def test_a_blind_version_fails_in_the_place_of_a_sound_one():
    sound, blind = version("v1", SEEING), version("v2", BLIND)
    file = write_yaml(Path("drill.yaml"), drill(sound))
    assert cli_json("drill", file)["passed"]
    assert cli_json("drill", file, "--detector", f"own={blind}", code=1)["detectors"]["own"]["detected"] == 0
    cli("drill", file, write_yaml(Path("other.yaml"), drill(blind)), "--workers", 1, code=1)


def test_two_versions_on_one_bench_keep_their_own_modules(play):
    versions = {"sound": version("v1", SEEING), "blind": version("v2", BLIND)}
    detectors = {name: {"model": model, "source": "grid"} for name, model in versions.items()}
    summary = play(FAULT, bench={"sources": {"grid": GRID}, "detectors": detectors})
    assert {name: scores["detected"] for name, scores in summary["detectors"].items()} == {"sound": 1, "blind": 0}


def test_an_edited_helper_is_loaded_anew_in_the_same_program():
    model = version("v1", SEEING)
    first = gridbench.run_drill(drill(model), report=False)
    version("v1", BLIND)
    assert first["passed"] is True
    assert gridbench.run_drill(drill(model), report=False)["passed"] is False
    assert "has changed since the run" in str(gridbench.replay(first["run"], report=False)["remarks"])


def test_so_is_a_model_whose_data_file_has_changed():
    model = version("v1", "import numpy\nGAIN = numpy.load('gain.npy')\n" + SEEING.replace("return", "return GAIN *"))
    passes = []
    for gain in (1.0, 0.0):
        np.save("gain.npy", gain)
        passes.append(gridbench.run_drill(drill(model), report=False)["passed"])
    assert passes == [True, False]


def test_a_campaign_does_not_resume_once_a_helper_has_been_edited():
    played = drill(version("v1", SEEING))
    played["timeline"] = [FAULT | {"at": {"uniform": [1, 2]}}]
    campaign = {"outcome": played.pop("expect")[0], "drill": played, "runs": 4}
    arguments = "campaign", write_yaml(Path("campaign.yaml"), campaign), "--out", "out", "--workers", 1
    cli(*arguments)
    cli(*arguments)
    version("v1", BLIND)
    assert "holds work with another model" in cli(*arguments, code=2).stderr
