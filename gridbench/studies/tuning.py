"""Sheikh and others (2023): manual, random, directed-grid and Bayesian search on TON_IoT network flows."""

from typing import Any

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.ingest.files.table_reader import read_table
from gridbench.models.data.table_rows import table_card, table_dataset, without_duplicates
from gridbench.recipes.tuning import Space, Tuner, TuningGoal
from gridbench.reports.findings import Findings
from gridbench.studies.study import StudySetup

IDENTIFYING = ("src_ip", "dst_ip", "src_port")
MANUAL: Space = {
    "hidden": ["14,8"],
    "features": [25],
    "optimizer": ["adam"],
    "epochs": [5],
    "batch": [512],
    "rate": [0.001],
}
# The paper's net and its three settings, with a rate, and with larger batches so that a trial takes seconds.
PAPERS: Space = MANUAL | {
    "optimizer": ["adam", "rmsprop", "sgd", "adagrad", "adadelta"],
    "epochs": [3, 6, 12],
    "batch": [256, 512, 1024],
    "rate": [0.003, 0.01, 0.03],
}
WIDER: Space = {
    "hidden": ["14,8", "64,32", "128,64"],
    "features": [25, None],
    "scaling": ["minmax", "log"],
    "epochs": [6, 12],
    "rate": [0.01, 0.03],
}
# What is searched, on which data, and the paper's test accuracy and minutes.
SEARCHES: dict[str, tuple[Any, Space, str, str]] = {
    "manual, unscaled": ("manual", MANUAL | {"scaling": ["none"]}, "shuffled", "65.18% in 23 min"),
    "manual": ("manual", MANUAL, "shuffled", "89.58% in 13 min"),
    "random": ("random", PAPERS, "shuffled", "98.71% in 217 min"),
    "directed grid": ("directed", PAPERS, "shuffled", "99.31% in 384 min"),
    "Bayesian": ("bayesian", PAPERS, "shuffled", "99.13% in 156 min"),
    "Bayesian, wider space": ("bayesian", WIDER, "shuffled", "-"),
    "Bayesian, no addresses, source port or duplicates": ("bayesian", WIDER, "stripped", "-"),
    "The same, split in blocks": ("bayesian", WIDER, "stripped blocks", "-"),
}


def run(setup: StudySetup) -> Findings:
    if setup.data is None:
        raise BadInput("give --data FILE: the TON_IoT network flows of UNSW Canberra, train_test_network.csv")
    table = read_table(setup.data)
    leaks = [name for name in table.texts if name.casefold() == "type"]
    whole, stripped = (table_card(table, "label", [*leaks, *drop]) for drop in ((), IDENTIFYING))
    datasets = {
        "shuffled": table_dataset(table, whole, True, setup.seed),
        "stripped": without_duplicates(table_dataset(table, stripped, True, setup.seed)),
        "stripped blocks": without_duplicates(table_dataset(table, stripped, False, setup.seed)),
    }
    if setup.quick:
        datasets = {
            name: data.subset(np.arange(0, len(data.examples), 1 + len(data.examples) // 8000))
            for name, data in datasets.items()
        }
    findings = Findings(
        "Hyper-parameter search",
        f"The comparison of Sheikh and others (2023), on {len(table):,} TON_IoT network flows by Nour Moustafa and "
        "colleagues, UNSW Canberra. The paper used the edition of 461,043 rows, smaller batches and a 1.7 GHz laptop, "
        "so the figures are not like for like. Each search has 2 folds, and 20% of the data is held out to test.",
    )
    results: dict[str, Any] = {}
    for name, (method, space, data, _) in track(SEARCHES.items(), "Searching"):
        trials = setup.pick(16 if method == "directed" else 8 if space is PAPERS else 10, 2)
        results[name] = Tuner(datasets[data], TuningGoal(method=method, trials=trials, seed=setup.seed), space).run()[1]
    findings.data["searches"] = results
    rows = [
        [
            name,
            len(r["trials"]),
            f"{r['test_accuracy']:.2%}",
            f"{r['seconds']:.0f} s",
            SEARCHES[name][3],
            f"{r['majority_accuracy']:.1%}",
        ]
        for name, r in results.items()
    ]
    note = "A source address alone nearly gives the label, and shuffling puts duplicates on both sides. "
    note += "The last two rows are the fairer ones."
    findings.table(
        "Test accuracy", ["Search", "Trials", "Ours", "Time", "The paper", "Always the commonest"], rows, note
    )
    accuracy = {name: result["test_accuracy"] for name, result in results.items()}
    for claim, paper, better, worse in (
        ("Scaling helps", "65.18% to 89.58%", "manual", ["manual, unscaled"]),
        ("Random search beats a manual choice", "98.71% against 89.58%", "random", ["manual"]),
        ("The directed grid is the best of the three searches", "99.31%", "directed grid", ["random", "Bayesian"]),
    ):
        rival = max(accuracy[name] for name in worse)
        findings.claim(claim, paper, f"{accuracy[better]:.2%} against {rival:.2%}", accuracy[better] > rival)
    with findings.plot("The best validation error so far") as (axes,):
        for name, result in results.items():
            if len(result["trials"]) > 1:
                errors = np.minimum.accumulate([1 - trial["accuracy"] for trial in result["trials"]])
                axes.plot(np.arange(len(errors)) + 1, errors, "o-", label=name)
        axes.set(xlabel="trial", ylabel="error", yscale="log")
    return findings
