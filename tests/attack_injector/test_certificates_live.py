import itertools
import tempfile
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import GRID, samples, verdicts

from gridbench import run_drill
from gridbench.core.errors import BadInput
from gridbench.models import files
from gridbench.sim.plants.ninebus.description import NINEBUS

FAULT = {"at": 1.5, "for": 1.5, "event": "corridor_fault", "corridor": "2-3"}
CHANGE = 0.1
MODELS = st.sampled_from(["ninebus-plain", "ninebus-hardened"])
ONSETS = st.floats(0.9, 3.4).map(lambda at_s: round(at_s, 1))


def bench(model, **certify):
    return {
        "sources": {"grid": GRID},
        "detectors": {"d": {"model": model, "source": "grid", "certify": certify or None}},
    }


def judged(model, *attacks, **certify):
    with tempfile.TemporaryDirectory() as folder:
        run_drill(
            {"duration": 3.5, "timeline": [FAULT, *attacks]}, bench=bench(model, **certify), out=folder, report=False
        )
        return verdicts(folder, "d")


@cache
def certified(model):
    return judged(model, losses=2, change=CHANGE)


def drop(channel, at_s):
    return {"at": at_s, "attack": "drop", "target": f"grid.{channel}"}


LOSSES = st.one_of(
    st.lists(st.builds(drop, st.sampled_from(list(NINEBUS.units)[::-1]), ONSETS), min_size=1, max_size=2),
    st.builds(
        lambda at_s, goal: [{"at": at_s, "attack": "silence", "against": "d", "budget": 2, "goal": goal}],
        ONSETS,
        st.sampled_from(["hide", "any"]),
    ),
)
CHANGES = st.sampled_from(
    [{"attack": "iterated"}, {"attack": "gradient"}, {"attack": "noise", "scale": 9}, {"attack": "freeze"}]
)


@settings(max_examples=30)
@given(MODELS, LOSSES)
def test_no_loss_breaks_a_certificate(model, attacks):
    assert not (judged(model, *attacks).changed & (certified(model).certified_losses == 1)).any()


@settings(max_examples=12)
@given(MODELS, CHANGES, ONSETS)
def test_no_change_breaks_a_certificate(model, attack, at_s):
    step = attack | {"at": at_s, "against": "d", "unit": "model", "budget": CHANGE, "norm": "linf"}
    assert not (judged(model, step).changed & (certified(model).certified_change == 1)).any()


def test_those_properties_are_not_empty():
    plain, hardened = certified("ninebus-plain"), certified("ninebus-hardened")
    assert plain.certified_losses.mean() < 0.5 < hardened.certified_losses.mean()
    assert 0 < plain.certified_change.mean() < 1
    assert judged("ninebus-plain", {"attack": "silence", "against": "d", "budget": 2, "goal": "any"}).changed.any()


def test_silence_waits_for_the_fault_and_takes_the_pair_that_hides_it_best(play):
    block = samples(play(FAULT, {"attack": "silence", "against": "plain", "budget": 2}, duration=4)["run"])
    detector, lost = files.load("ninebus-plain"), np.isnan(block.seen)

    def hiding(pair):
        scores = np.log(
            detector.probabilities(np.where(np.isin(range(11), pair), np.nan, np.tile(block.clean[15], (1, 10, 1))))
        )[0]
        return scores[0] - scores[1:].max()

    assert not lost[:15].any()
    assert (lost[15:] == lost[15]).all()
    assert tuple(np.flatnonzero(lost[15])) == max(itertools.combinations(range(11), 2), key=hiding)


def test_drills_expect_certificates_and_too_many_cases_are_refused(play):
    expect = [{"detector": "d", "metric": f"certified_{kind}", "min": 0.8} for kind in ("losses", "change")]
    results = play(bench=bench("ninebus-hardened", losses=2), duration=3, expect=expect)["expectations"]
    assert [(result["passed"], result["value"] is None) for result in results] == [(True, False), (False, True)]
    with pytest.raises(BadInput, match="the limit is 200,000"):
        play(bench=bench("ninebus-hardened", losses=4))
