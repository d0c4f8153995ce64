"""Ozdagli, Barreto and Koutsoukos (2020): deleted features, the paper's defence, and stronger ones."""

import time
from functools import partial
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.ingest.files.table_reader import read_table
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import Examples, predictions
from gridbench.models.data.table_rows import table_card, table_dataset
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness import deletion
from gridbench.models.training.defences import defend, hiding, hinge, standardised
from gridbench.models.training.nets import Choices, train_net
from gridbench.recipes import paper
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.studies.deletion_live import add_live_bench
from gridbench.studies.deletion_programs import by_clauses
from gridbench.studies.study import StudySetup

BUDGETS = (1, 3, 6)
SCENARIOS = 37  # in one file of the data set; blocks of rows stand in for them
SMALL = Choices(hidden=(5,), batch=256, rate=0.02)
LARGE = Choices(hidden=(128, 128), batch=256, rate=0.005)
PAPERS = {  # test accuracy, clean and attacked, for each budget
    "undefended": {1: (83.23, 31.08), 3: (83.23, 16.29), 6: (83.23, 12.77)},
    "one-shot": {1: (81.89, 39.23), 3: (82.69, 26.05), 6: (80.78, 19.51)},
}


def load_splits(setup: StudySetup) -> dict[str, Dataset]:
    if setup.data is None:
        examples = paper.paper_data(
            np.random.default_rng(setup.seed), setup.pick(5000, 1000), normal_share=0.25
        ).examples
        names = [f"{channel}[{sample}]" for sample in range(paper.WINDOW) for channel in paper.CARD.channels]
        card = Card(name="speeds", channels=dict.fromkeys(names, ""), window=1, rate_hz=10, classes=("normal", "fault"))
        flat = Examples.from_windows(examples.windows().reshape(-1, 1, len(names)), examples.labels.clip(0, 1))
        rows = np.arange(len(examples))
        return {"split by trajectory": Dataset(card, flat, rows, rows, rows, "trajectory", held_out=0.2)}
    table = read_table(setup.data)
    if len((card := table_card(table, "marker")).classes) != 2:
        raise BadInput(f"{setup.data}: the study needs the binary edition, whose `marker` has two values")
    return {
        "random split": table_dataset(table, card, True, setup.seed),
        "block split": table_dataset(table, card, False, setup.seed, SCENARIOS),
    }


def baseline_net(train: Dataset, seed: int, effort: float = 1.0) -> Any:
    """The paper's: five ReLU units and a hinge loss."""
    return train_net(
        train.card, train.examples, SMALL, seed, scaling=standardised(train.examples), loss_of=hinge, effort=effort
    )


def measure(detector: Detector, test: Examples, most: int, limit_s: float) -> dict[str, Any]:
    """The attacker hides abnormal rows, as in the paper. Undecided ones count as broken, except in `at_most`."""
    windows = test.windows()
    abnormal = test.labels == 1
    rng = np.random.default_rng(0)
    right = predictions(detector, test) == test.labels
    status = deletion.exact(detector, windows[abnormal], hiding(detector.card, abnormal.sum()), most, limit_s).status
    accident = rng.random(windows[:, 0].shape).argsort(axis=1)[:, None] < 3
    calm = detector.predictions(np.where(accident, np.nan, windows)[~abnormal]) == 0
    safe = status == deletion.SAFE
    quiet = right[~abnormal]
    return {
        "clean": right.mean(),
        "attacked": (safe.sum() + quiet.sum()) / len(test),
        "attacked_at_most": ((status != deletion.BROKEN).sum() + quiet.sum()) / len(test),
        "balanced_clean": (right[abnormal].mean() + quiet.mean()) / 2,
        "balanced_attacked": (safe.mean() + quiet.mean()) / 2,
        "false_alarms": 1 - quiet.mean(),
        "false_alarms_three_missing": 1 - calm.mean(),
    }


def run(setup: StudySetup) -> Findings:
    origin = (
        f"{setup.data.name}, from the Mississippi State and ORNL data of Adhikari, Pan, Morris, Borges Hink and Beaver"
        if setup.data
        else "synthetic 9-bus windows"
    )
    findings = Findings(
        "Deleted features",
        f"The experiments of Ozdagli, Barreto and Koutsoukos (2020), on {origin}. Each net meets the exact attack "
        "aimed "
        "at it, which deletes up to K features of each abnormal row. An interval runs "
        "from what is proved to what could not be broken in the time allowed.",
    )
    results = findings.data["splits"] = {
        name: _one_split(findings, name, data, setup) for name, data in load_splits(setup).items()
    }
    first = next(iter(results.values()))
    undefended, oneshot = ([first[name][most]["attacked"] for most in BUDGETS] for name in PAPERS)
    findings.claim(
        "One deleted feature more than halves the accuracy",
        "83.2% to 31.1%",
        f"{percent(first['undefended'][1]['clean'])} to {percent(undefended[0])}",
        undefended[0] < first["undefended"][1]["clean"] / 2,
    )
    gains = np.subtract(oneshot, undefended)
    findings.claim(
        "One-shot retraining helps at every budget",
        "+8.2, +9.8, +6.7 points",
        ", ".join(f"{100 * gain:+.1f}" for gain in gains),
        (gains > 0).all(),
    )
    with findings.plot("Balanced accuracy that is proved under attack", len(results), sharey=True) as axes:
        for one, (split, nets) in zip(axes, results.items(), strict=True):
            for name, by_budget in nets.items():
                one.plot(BUDGETS, [scores["balanced_attacked"] for scores in by_budget.values()], "o-", label=name)
            one.axhline(0.5, color="grey", linestyle=":", label="always abnormal")
            one.set(title=split, xlabel="features deleted", xticks=BUDGETS)
    add_live_bench(findings, setup)
    return findings


def _one_split(
    findings: Findings, split: str, dataset: Dataset, setup: StudySetup
) -> dict[str, dict[int, dict[str, Any]]]:
    train, test, _ = dataset.split()
    effort = setup.pick(1, 0.03)
    examples = test.examples.subset(slice(None, None, setup.pick(1, 1 + len(test.examples) // 60)))
    if len(set(examples.labels)) < 2:
        raise BadInput(f"{setup.data}: in the {split}, the rows held out are all of one class; give a longer file")
    fit = partial(
        defend, card=train.card, examples=train.examples, seed=setup.seed, scaling=standardised(train.examples)
    )
    small = partial(fit, choices=SMALL, attack=partial(deletion.exact, limit_s=0.02), loss_of=hinge, effort=effort)
    baseline = baseline_net(train, setup.seed, effort)
    aware = fit("mask-aware", choices=LARGE, most=4, attack=deletion.greedy, effort=5 * effort)
    makers = {
        "undefended": lambda most: baseline,
        "one-shot": lambda most: small("oneshot", most=most),
        "minimax": lambda most: small("minimax", most=most, attack=deletion.greedy, effort=effort / 2),
        "mask-aware": lambda most: aware,
    }
    results: dict[str, dict[int, dict[str, Any]]] = {name: {} for name in makers}
    for name, most in track([(name, most) for name in makers for most in BUDGETS], split.capitalize()):
        results[name][most] = measure(makers[name](most), examples, most, limit_s=0.05 if most > 3 else 2)
    always = percent(float(examples.labels.mean()))
    headings = [
        "Net",
        "K",
        "Clean",
        "Paper",
        "Attacked",
        "Paper",
        "Balanced, clean",
        "Balanced, attacked",
        "False alarms",
        "With 3 missing",
    ]
    trivial = ["always abnormal", "any", always, "-", always, "-", "50.0%", "50.0%", "100.0%", "100.0%"]
    for title, names in (("The attack", list(makers)[:1]), ("The defences", list(makers)[1:])):
        findings.table(
            f"{title}, {split}",
            headings,
            [*(_row(name, most, results[name][most]) for name in names for most in BUDGETS), trivial],
        )
    _both_attacks(findings, split, baseline, examples.windows()[examples.labels == 1][: setup.pick(60, 5)])
    return results


def _both_attacks(findings: Findings, split: str, detector: Any, windows: Floats) -> None:
    rows = []
    wanted = hiding(detector.card, len(windows))
    for most in BUDGETS:
        for name, attack in (("the paper's programs", by_clauses), ("ours", deletion.exact)):
            began_s = time.perf_counter()
            broken = (attack(detector, windows, wanted, most).status == deletion.BROKEN).sum()
            rows.append([name, most, f"{broken} of {len(windows)}", f"{time.perf_counter() - began_s:.3f} s"])
    findings.table(
        f"The two exact attacks on the undefended net, {split}", ["Attack", "K", "Rows hidden", "Time"], rows
    )


def _row(name: str, most: int, scores: dict[str, Any]) -> list[Any]:
    clean, attacked = (f"{figure}%" for figure in PAPERS[name][most]) if name in PAPERS else ("-", "-")
    ours = " to ".join(dict.fromkeys(map(percent, (scores["attacked"], scores["attacked_at_most"]))))
    rest = (
        percent(scores[key])
        for key in ("balanced_clean", "balanced_attacked", "false_alarms", "false_alarms_three_missing")
    )
    return [name, most, percent(scores["clean"]), clean, ours, attacked, *rest]
