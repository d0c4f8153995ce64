"""What holds for every attack."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import same

from gridbench.attack_injector.attacks.false_data import FalseData
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.drill_file import parse_drill
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.pipeline.forecast import Forecast
from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import NEVER_NS
from gridbench.core.settings import Document
from gridbench.core.streams import Channel, Group
from gridbench.models import files

SETTINGS = {
    "noise": {"scale": 1},
    "bias": {"offset": -3},
    "scale": {"factor": 1.5},
    "ramp": {"slope": 2},
    "spike": {"size": 4, "period": 0.3},
    "freeze": {},
    "replay": {"back": 0.4},
    "delay": {"by": 0.3},
    "time_shift": {"by": "3ms"},
    "goose_replay": {"back": 0.4},
    "goose_ahead": {},
    "drop": {"probability": 0.6},
    "silence": {"goal": "any"},
    "quality": {"mark": "invalid"},
    "radio": {"snr_db": 22},
    "hidden": {"size": 1},
    "unconstrained": {"size": 1},
    "load_shaped": {"size": 0.5},
    "gradient": {},
    "iterated": {"steps": 3},
    "query": {"queries": 32},
}
NINEBUS, IEEE14 = files.load("ninebus-hardened"), files.load("ieee14-residual")
ROWS = 16
WIRES = [{"single": True}, {"step": 1e-4}, {"step": 0.01}, {}]
every_attack = pytest.mark.parametrize("attack", SETTINGS)


def detector_for(attack):
    return IEEE14 if issubclass(ATTACKS[attack], FalseData) else NINEBUS


def readings(attack, seed, wire):
    weights = detector_for(attack).weights()
    spread = detector_for(attack).scale
    values = weights["centre"] + spread * np.random.default_rng(seed).normal(0, 0.3, (ROWS, len(spread)))
    values[seed % ROWS, seed % 11] = np.nan
    return Channel("", **wire).rounded(values)


def through_pipeline(clean, attack, wire, cut=ROWS, is_tried_first=False, **step):
    channels = tuple(Channel(name, unit, **wire) for name, unit in detector_for(attack).card.channels.items())
    group = Group("grid", channels, 10, streams=["grid"], has_quality=True)
    group.control_blocks = {name: [name] for name in group.channel_names}
    equipment = Equipment([group], {"fault": InstalledDetector(detector_for(attack), "grid", "")})
    step = {"at": 0.5, "attack": attack, "against": "fault", **SETTINGS[attack], **step}
    timeline = Timeline(parse_drill(Document({"timeline": [step]}, "drill"), equipment), equipment, 0, lambda _: None)
    timeline.advance(NEVER_NS)
    out = []
    pipeline = Pipeline(equipment, timeline, lambda _: None, [out.append])
    time_ns, truth = np.arange(ROWS) * 10**8, np.full(ROWS, "", object)
    block = Block.of_clean(Rows(group, np.zeros(ROWS, int), time_ns, truth, time_ns), time_ns, time_ns, clean, truth)
    for rows in (slice(0, cut), slice(cut, ROWS)):
        if len(part := block.take(rows).untouched()):
            if is_tried_first:
                forecast = Forecast(pipeline.history_of(group, 0), {})
                forecast.tasks(tried := part.untouched(), timeline.active_attacks(), timeline.lookbacks())
            pipeline.process([part])
            assert not is_tried_first or same(tried.seen, part.seen)
    return Block.joined([rows for rows in out if isinstance(rows, Block)]), pipeline.scoreboard.run_scores()["fault"]


def test_every_attack_is_covered():
    # The first changes no reading. The second needs a running plant, and test_counterfeit.py holds it to these rules.
    assert set(SETTINGS) == set(ATTACKS) - {"actuator", "counterfeit"}


@every_attack
@settings(max_examples=20)
@given(
    st.integers(0, 999),
    st.sampled_from(WIRES),
    st.floats(1e-6, 3),
    st.sampled_from(["l2", "linf"]),
    st.sampled_from(["model", "channel"]),
)
def test_no_attack_exceeds_its_budget_after_rounding(attack, seed, wire, budget, norm, unit):
    clean, budget = readings(attack, seed, wire), round(budget) if ATTACKS[attack].drops else budget
    target, others = ["grid.p*", "grid.q2"], [0, 1, 2, 3, 4, 8, 10]
    if detector_for(attack) is IEEE14:
        target, others, norm, unit = ["grid.inj[!78]*", "grid.inj7", "grid.flow*"], [7], "l2", "channel"
    block, _ = through_pipeline(clean, attack, wire, budget=budget, norm=norm, unit=unit, target=target)
    change = np.nan_to_num(block.seen - clean) / (NINEBUS.scale if unit == "model" else 1)
    lost = (np.isnan(block.seen) & ~np.isnan(clean)).sum(axis=1)
    assert np.linalg.norm(change, 2 if norm == "l2" else np.inf, axis=1).max() <= budget * (1 + 1e-8)
    assert lost.max() <= (budget if ATTACKS[attack].drops else 0)
    assert np.isnan(block.seen[np.isnan(clean)]).all()
    assert same(Channel("", **wire).rounded(block.seen), block.seen)
    assert same(block.seen[:, others], clean[:, others])


@every_attack
@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(6, ROWS - 1), st.integers(1, ROWS))
def test_no_attack_reads_the_future_or_feels_the_size_of_a_block(attack, seed, now, cut):
    clean, other_future = readings(attack, seed, {}), readings(attack, seed + 1, {})
    other_future[:now] = clean[:now]
    first, _ = through_pipeline(clean, attack, {}, budget=2)
    second, _ = through_pipeline(other_future, attack, {}, cut, budget=2)
    assert same(first.seen[:now], second.seen[:now])
    assert same(first.seen_device_ns[:now], second.seen_device_ns[:now])


@pytest.mark.parametrize(
    ("attack", "step"),
    [*((name, {}) for name in SETTINGS if ATTACKS[name].needs == "nothing"), ("drop", {"burst": 0.5})],
)
def test_a_forecast_shows_what_an_attack_will_do_and_changes_nothing(attack, step):
    clean = readings(attack, 1, {})
    plain, _ = through_pipeline(clean, attack, {}, cut=8, **step)
    tried, _ = through_pipeline(clean, attack, {}, cut=8, is_tried_first=True, **step)
    assert same(plain.seen, tried.seen)


@every_attack
@settings(max_examples=5)
@given(st.integers(0, 999), st.sampled_from(WIRES))
def test_a_zero_budget_gives_an_sop_of_one(attack, seed, wire):
    block, scores = through_pipeline(readings(attack, seed, wire), attack, wire, budget=0)
    assert scores.sop == 1
    assert same(block.seen, block.clean)
    assert same(block.seen_device_ns, block.device_ns)
