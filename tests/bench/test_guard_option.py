from pathlib import Path

import pytest
from support import GRID, cli, cli_json, write_yaml

import gridbench

LIE = {"at": 2, "attack": "bias", "target": "grid.q2", "offset": 0.3}


def drill(**more):
    detectors = {"fault": {"model": "ninebus-hardened", "source": "grid", **more}}
    return {"bench": {"sources": {"grid": GRID}, "detectors": detectors}, "duration": 4, "timeline": [LIE]}


def scores(script, **options):
    return gridbench.run_drill(script, report=False, **options)["detectors"]


def test_a_guard_is_put_on_after_the_swaps_and_taken_off_as_in_a_file():
    bare, guarded = scores(drill()), scores(drill(guard={"liars": 1}))
    assert bare["fault"]["misclassification"] > guarded["fault"]["misclassification"]
    assert scores(drill(model="ninebus-plain"), detectors=["ninebus-hardened"], guards={"fault": 1}) == guarded
    assert scores(drill(guard={"liars": 2}), guards=["1"]) == guarded
    unguarded = scores(drill(guard={"liars": 1}), detectors=["ninebus-plain"], guards=["fault=0"])
    assert unguarded == scores(drill(model="ninebus-plain"))


def test_the_option_reaches_workers_replays_and_the_command_that_repeats_one():
    path = write_yaml(Path("lie.yaml"), drill())
    suite = cli_json("drill", path, "--guard", "fault=1", "--seeds", 2, "--workers", 2)
    assert suite["drills"][0]["detectors"]["fault"]["suspect_right"]["values"] == [1, 1]
    replayed = cli_json("replay", gridbench.run_drill(path, report=False)["run"], "--guard", "1")
    assert replayed["detectors"]["fault"]["suspect_right"] == 1
    assert "--guard 1" in Path(replayed["report"]).read_text()
    assert "--guard falt=1: unknown detector 'falt'" in cli("drill", path, "--guard", "falt=1", code=2).stderr


@pytest.mark.parametrize(
    ("script", "given", "cause"),
    [
        (drill(), "fault=3", "LIARS is 1 or 2"),
        (drill(), "fault", "write NAME=LIARS"),
        (drill(model="ninebus-plain"), "1", "not trained with lost sensors"),
        (drill(certify={"losses": 1}), "1", "a certificate of its own"),
        (drill() | {"bench": "ninebus"}, "1", "say which detector"),
    ],
)
def test_a_guard_that_cannot_be_had_is_refused(script, given, cause):
    with pytest.raises(gridbench.BadInput, match=f"--guard {given}: .*{cause}"):
        scores(script, guards=[given])
