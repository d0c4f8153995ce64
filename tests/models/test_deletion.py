import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from measures import both_deletion_attacks
from support import cli_json, shared

from gridbench.ingest.files.table_reader import read_table
from gridbench.models.card import Card
from gridbench.models.data.table_rows import table_card, table_dataset
from gridbench.models.detectors.architecture import Architecture
from gridbench.models.detectors.torch_network import Network
from gridbench.models.robustness.certificates import Certifier
from gridbench.models.robustness.deletion import BROKEN, SAFE, UNDECIDED, enumerated, exact, greedy
from gridbench.models.robustness.search import Search
from gridbench.models.training.nets import finished
from gridbench.studies.deletion_programs import by_clauses

SHAPES = [
    {"hidden": (4,)},
    {"hidden": (6, 5, 4)},
    {"hidden": (5, 4), "masked": True},
    {"hidden": (4, 3), "cascade": True, "regression": True, "activation": "tanh"},
    {"hidden": (5,), "activation": "sigmoid", "relative": True},
]


def random_case(seed, shape, classes=2, window=1, channels=8, count=30):
    torch.manual_seed(seed)
    network, rng = Network(Architecture(**shape), window, channels, classes), np.random.default_rng(seed)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    card = Card(
        name="n",
        channels=dict.fromkeys("abcdefghij"[:channels], ""),
        window=window,
        rate_hz=1,
        classes=["normal", "x", "y"][:classes],
    )
    detector, windows = finished(network, card), rng.standard_normal((count, window, channels))
    windows[::5, 0, 0] = np.nan
    verdicts = detector.probabilities(windows).argmax(1)
    return detector, windows, verdicts, np.arange(classes) != verdicts[:, None]


def brute_force(detector, windows, verdicts, most):
    broken = np.zeros(len(windows), bool)
    for lost in (c for size in range(most + 1) for c in itertools.combinations(range(windows.shape[2]), size)):
        without = windows.copy()
        without[:, :, list(lost)] = np.nan
        broken |= detector.probabilities(without).argmax(1) != verdicts
    return broken


def check(result, detector, windows, verdicts, most):
    broken = brute_force(detector, windows, verdicts, most)
    assert result.status.tolist() == np.where(broken, BROKEN, SAFE).tolist()
    assert result.deleted.sum(axis=1).max() <= most
    assert ((detector.probabilities(result.applied(windows)).argmax(1) != verdicts) == broken).all()
    return broken


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("attack", [exact, enumerated])
def test_our_exact_attacks_agree_with_brute_force(shape, attack):
    outcomes = []
    for seed, most in itertools.product(range(8), (1, 2, 4)):
        detector, windows, verdicts, wanted = random_case(seed, shape, classes=2 + seed % 2, window=1 + seed % 3)
        outcomes += list(check(attack(detector, windows, wanted, most), detector, windows, verdicts, most))
    assert 0.02 < np.mean(outcomes) < 0.98


def test_the_search_finds_what_greedy_misses():
    missed = 0
    for seed in range(20):
        detector, windows, verdicts, wanted = random_case(seed, {"hidden": (8, 8)}, channels=10)
        broken = check(exact(detector, windows, wanted, 4), detector, windows, verdicts, 4)
        guess = greedy(detector, windows, wanted, 4).status
        assert SAFE not in guess
        assert broken[guess == BROKEN].all()
        missed += (broken & (guess == UNDECIDED)).sum()
    assert missed >= 3


@pytest.mark.parametrize(("seed", "most"), [(0, 1), (1, 2), (2, 3), (5, 4)])
def test_the_papers_attack_agrees_with_brute_force(seed, most):
    detector, windows, verdicts, wanted = random_case(seed, {"hidden": (3,)}, count=15)
    check(by_clauses(detector, windows, wanted, most), detector, windows, verdicts, most)


def test_a_limit_gives_undecided_and_never_safe():
    detector, windows, _, wanted = random_case(1, {"hidden": (3,)})
    for result in (
        exact(detector, windows, wanted, 2, 0),
        enumerated(detector, windows, wanted, 2, 0),
        by_clauses(detector, windows, wanted, 2, cap=1),
    ):
        assert SAFE not in result.status
        assert UNDECIDED in result.status


def test_both_attacks_agree_on_real_rows():
    for _, rows, broken, agreed, *_ in both_deletion_attacks(
        shared("msu_ornl/binary_data1_52_features.csv.gz"), every=100
    ):
        assert agreed == rows >= broken > 0


@pytest.mark.parametrize(
    ("name", "abnormal"), [("binary_data1_first_527_rows.csv", 354), ("coursework_binary_100_rows.csv", 50)]
)
def test_the_full_layout_reads(name, abnormal):
    table = read_table(shared(f"msu_ornl/{name}"))
    examples = table_dataset(table, table_card(table, "marker")).examples
    assert (examples.series.shape[1], examples.labels.sum()) == (128, abnormal)
    assert np.isfinite(examples.series).all()


@pytest.mark.parametrize("defence", ["oneshot", "minimax", "mask-aware"])
def test_each_defence_through_the_command(defence):
    rng = np.random.default_rng(0)
    rows = [",".join([*map(str, rng.normal(4 * (n % 2), 1, 6)), ("Natural", "Attack")[n % 2]]) for n in range(400)]
    Path("rows.csv").write_text("\n".join(["a,b,c,d,e,f,marker", *rows]))
    card = cli_json(
        "train", "rows.csv", "--label", "marker", "--defence", defence, "--losses", 2, "--quick", "--hidden", 16
    )
    assert card["training"]["held_out"]["misclassification"] < 0.05
    assert card["settings"]["masked"] == (defence == "mask-aware")


@pytest.mark.parametrize("shape", SHAPES)
def test_loss_certificates_are_exact(shape):
    detector, windows, verdicts, _ = random_case(3, shape, classes=3, window=3, channels=4)
    held = np.ones(len(windows), bool)
    for (first, second), (early, late) in itertools.product(
        itertools.combinations(range(4), 2), itertools.product(range(4), repeat=2)
    ):
        without = windows.copy()
        without[:, early:, first] = without[:, late:, second] = np.nan
        held &= detector.probabilities(without).argmax(1) == verdicts
    assert Certifier(detector).against_losses(windows, verdicts, 2).tolist() == held.tolist()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_no_attack_breaks_a_change_certificate(shape, norm):
    certified = broken = 0
    for seed, size in itertools.product(range(6), (0.03, 0.3, 2)):
        detector, windows, verdicts, wanted = random_case(seed, shape, classes=3, window=2, channels=3)
        search = Search(detector, windows[:, None], ~np.isnan(windows[:, None]), detector.scale, size, norm, wanted)
        changed = (
            detector.probabilities(search.changed(search.iterated(20, np.random.default_rng(0)))).argmax(1) != verdicts
        )
        held = Certifier(detector).against_change(windows, verdicts, size, norm)
        assert not (held & changed).any()
        certified, broken = certified + held.sum(), broken + changed.sum()
    assert certified > 50
    assert broken > 0
