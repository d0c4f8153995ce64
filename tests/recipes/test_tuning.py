from pathlib import Path

import numpy as np
import pytest
from support import cli, cli_json, write_yaml

from gridbench.core.errors import BadInput
from gridbench.ingest.files.table_reader import read_table
from gridbench.models.data.table_rows import table_card, table_dataset
from gridbench.recipes import tuning
from gridbench.recipes.tuning import Tuner, TuningGoal

SPACE = {"hidden": ["8"], "features": [2, 1], "epochs": [20, 10, 30], "rate": [0.03, 0.01], "batch": [128]}


@pytest.fixture
def dataset():
    """The label depends on `size` and `proto` alone."""
    rng = np.random.default_rng(0)
    size, proto = rng.exponential(1, 600), rng.choice(["tcp", "udp"], 600)
    rows = [
        f"{rng.random()},{s},{p},{'Attack' if s > 0.5 and p == 'udp' else 'Natural'}"
        for s, p in zip(size, proto, strict=True)
    ]
    Path("flows.csv").write_text("\n".join(["noise,size,proto,marker", *rows]))
    table = read_table(Path("flows.csv"))
    return table_dataset(table, table_card(table, "Marker"))


@pytest.mark.parametrize(
    ("method", "count"), [("manual", 1), ("random", 4), ("grid", 12), ("directed", 4), ("bayesian", 4)]
)
def test_each_method(dataset, method, count):
    detector, result = Tuner(dataset, TuningGoal(method=method, trials=4), SPACE).run()
    assert len(result["trials"]) == count
    assert result["validation_accuracy"] == max(t["accuracy"] for t in result["trials"])
    assert "noise" not in detector.card.channels
    assert result["test_accuracy"] > result["majority_accuracy"]
    if method == "directed":
        centre = max(result["trials"][:2], key=lambda trial: trial["accuracy"])
        assert all(trial["features"] == centre["features"] and trial != centre for trial in result["trials"][2:])


def test_scaling_and_selection_never_see_the_rows_that_judge_them(dataset, monkeypatch):
    fit, judge, fitted = tuning.fit_candidate, Tuner._accuracy, []

    def spy_on_fit(card, train, *rest):
        fitted.append(train)
        return fit(card, train, *rest)

    def spy_on_judge(self, detector, columns, candidate, test):
        assert not set(test.ends) & set(fitted[-1].ends)
        assert detector.scale[0] == pytest.approx(np.ptp(fitted[-1].windows()[:, 0, 1]) / 2)
        return judge(self, detector, columns, candidate, test)

    monkeypatch.setattr(tuning, "fit_candidate", spy_on_fit)
    monkeypatch.setattr(Tuner, "_accuracy", spy_on_judge)
    Tuner(dataset, TuningGoal(method="manual", folds=3), SPACE).run()
    assert len(fitted) == 4
    assert not set(dataset.split()[1].examples.ends) & set(fitted[-1].ends)


def test_an_interrupted_search_resumes_to_the_same_trials(dataset, tmp_path, monkeypatch):
    goal, fit, calls = TuningGoal(method="random", trials=4), tuning.fit_candidate, []

    def interrupt(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return fit(*arguments)

    whole = Tuner(dataset, goal, SPACE).run()[1]
    monkeypatch.setattr(tuning, "fit_candidate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Tuner(dataset, goal, SPACE, tmp_path / "trials").run()
    resumed = Tuner(dataset, goal, SPACE, tmp_path / "trials").run()[1]
    assert resumed["trials"] == whole["trials"]
    assert resumed["resumed_after"] >= 1


def test_the_commands_on_a_table(dataset):
    command = ["tune", "flows.csv", "--label", "marker", "--space", write_yaml(Path("space.yaml"), SPACE), "--out", "m"]
    result = cli_json(*command, "--trials", 2, "--size", 0.3)
    assert result["test_accuracy_under_attack"] < result["test_accuracy"]
    assert "another folds" in cli(*command, "--size", 0.3, "--folds", 3, code=2).stderr
    scores = cli_json("evaluate", "m", "--data", "flows.csv", "--size", 2, "--examples", 100)["models"]["m"]
    assert scores["worst_misclassification"][0] < scores["worst_misclassification"][1]


def test_a_column_that_gives_the_label_away_is_refused():
    Path("leak.csv").write_text("size,type,label\n" + "1,dos,1\n2,scan,1\n3,normal,0\n" * 20)
    with pytest.raises(BadInput, match="'type' gives the label away"):
        table_card(read_table(Path("leak.csv")), "label")
