"""Hyper-parameter search on Optuna. Scaling and feature selection are fitted inside each fold."""

import itertools
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna
from optuna.trial import TrialState
from pydantic import Field
from sklearn.feature_selection import chi2
from sklearn.preprocessing import minmax_scale

from gridbench.attack_injector.probe import Probe
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.core.settings import Document, Duration, Seed, Settings
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import Examples, half_range, held_out_scores
from gridbench.models.data.table_rows import logged, narrowed
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.training.nets import Choices, recorded, train_net

Space = dict[str, list[Any]]  # the values to try; `manual` takes the first of each

MAX_GRID = 500
AIMED_EXAMPLES = 2000
NEIGHBOURLY = ("epochs", "batch", "rate")  # what a directed grid varies
optuna.logging.set_verbosity(optuna.logging.ERROR)


class Candidate(Choices):
    features: int | None = Field(None, ge=1)
    """How many channels to keep, by chi-squared."""
    scaling: Literal["minmax", "log", "none"] = "minmax"
    """`log` comes before min-max, and is for tables."""


class TuningGoal(Settings):
    method: Literal["manual", "random", "grid", "directed", "bayesian"] = "bayesian"
    trials: int = Field(20, ge=1, le=10_000)
    limit_s: Duration | None = None
    folds: int = Field(2, ge=2, le=20)
    attack: Literal["uniform", "normal", "gradient", "iterated"] = "normal"
    size: float = Field(0.0, ge=0)
    seed: Seed = 1


def default_space(dataset: Dataset, goal: TuningGoal) -> Space:
    """Epochs are chosen so that a trial takes seconds, whatever the size of the data."""
    epochs = max(1, round(1_000_000 / len(dataset.examples)))
    space: Space = {
        "hidden": ["64,64", "128,128", "14,8"],
        "epochs": [2 * epochs, epochs, 4 * epochs],
        "rate": [0.01, 0.003, 0.03],
    }
    if goal.method != "grid":
        space |= {"optimizer": ["adam", "rmsprop"], "batch": [512, 256, 1024], "activation": ["relu", "tanh"]}
    if "table" in dataset.card.training:
        space |= {"scaling": ["minmax", "log"], "features": [None, 25]}
    elif dataset.is_stream:
        space["relative"] = [False, True]
    return space | ({"noise": [goal.size, 0.0, 1.5 * goal.size]} if goal.size else {})


def read_space(path: Path) -> Space:
    document = Document.read(path)
    if not isinstance(document.data, dict) or not document.data:
        raise document.error((), "expected settings in the form `name: [value, ...]`")
    space: Space = {}
    for name, given in document.data.items():
        values = given if isinstance(given, list) and given else [given]
        space[name] = [",".join(map(str, value)) if isinstance(value, list) else value for value in values]
        with document.blame(name):
            for value in space[name]:
                Document({name: value}, "in the search space").parse(Candidate)
    return space


def fit_candidate(card: Card, train: Examples, candidate: Candidate, seed: int) -> tuple[NetworkDetector, Any]:
    """The detector, and the columns that it reads. It learns nothing from any other example."""
    columns = np.arange(len(card.channels))
    log = candidate.scaling == "log"
    if log and "table" not in card.training:
        raise BadInput("`scaling: log` is for tables; a live stream has no such step")
    if candidate.features and candidate.features < len(columns):
        newest = np.nan_to_num(train.series[train.ends])
        scores = chi2(minmax_scale(logged(newest) if log else newest).clip(0), train.labels)[0]
        columns = np.sort(np.argsort(-np.nan_to_num(scores), kind="stable")[: candidate.features])
    scaling = (0.0, 1.0) if candidate.scaling == "none" else None
    return train_net(*narrowed(card, train, columns, log), candidate, seed, scaling=scaling), columns


@dataclass
class Tuner:
    dataset: Dataset
    goal: TuningGoal
    space: Space
    storage: Path | None = None  # a file that lets the search resume

    def __post_init__(self) -> None:
        self._train, self._test, self._split = self.dataset.split()
        if self.goal.method == "grid" and (size := math.prod(map(len, self.space.values()))) > MAX_GRID:
            raise BadInput(f"the grid has {size:,} points, and the limit is {MAX_GRID}; narrow it, or search at random")

    def run(self) -> tuple[NetworkDetector, dict[str, Any]]:
        goal = self.goal
        began_s = time.monotonic()
        storage = f"sqlite:///{self.storage}" if self.storage else None
        study = optuna.create_study(storage=storage, study_name="tune", direction="maximize", load_if_exists=True)
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(interrupted.number, state=TrialState.FAIL)
        resumed = len(_done(study))
        total = {"manual": 1, "grid": math.prod(map(len, self.space.values()))}.get(goal.method, goal.trials)
        for number in track(range(resumed, total), "Searching"):
            late = number and goal.limit_s and time.monotonic() - began_s > goal.limit_s
            if late or not self._try_next(study, number):
                break
        best = Candidate(**study.best_params)
        detector, columns = fit_candidate(self.dataset.card, self._train.examples, best, goal.seed)
        test = self._test.examples
        scores = held_out_scores(detector, narrowed(self.dataset.card, test, columns, best.scaling == "log")[1])
        result = {
            "method": goal.method,
            "best": study.best_params,
            "validation_accuracy": study.best_value,
            "test_accuracy": 1 - scores["misclassification"],
            "test_accuracy_under_attack": self._accuracy(detector, columns, best, test) if goal.size else None,
            "majority_accuracy": float(np.bincount(test.labels).max() / len(test)),
            "split": self._split,
            "seconds": round(time.monotonic() - began_s, 1),
            "resumed_after": resumed,
            "trials": [trial.params | {"accuracy": trial.value} for trial in _done(study)],
        }
        return recorded(detector, seed=goal.seed, tuned=study.best_params, split=self._split, held_out=scores), result

    def _try_next(self, study: optuna.Study, number: int) -> bool:
        goal = self.goal
        # A sampler for each trial, so that a resumed search goes on as the unbroken one would have.
        seed = (goal.seed + 7919 * number) % 2**32
        bayesian = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(8, goal.trials // 2))
        study.sampler = bayesian if goal.method == "bayesian" else optuna.samplers.RandomSampler(seed)
        grid = self._grid(study, number)
        if grid is not None:
            tried = [trial.params for trial in _done(study)]
            point = next((point for point in grid if point not in tried), None)
            if point is None:
                return False
            study.enqueue_trial(point)
        trial = study.ask()
        candidate = Candidate(**{name: trial.suggest_categorical(name, values) for name, values in self.space.items()})
        if earlier := [done.value for done in _done(study) if done.params == trial.params]:
            study.tell(trial, earlier[0])
            return True
        accuracies = [
            self._accuracy(*fit_candidate(self.dataset.card, train, candidate, goal.seed), candidate, test)
            for train, test in self._train.folds(goal.folds)
        ]
        study.tell(trial, float(np.mean(accuracies)))
        return True

    def _grid(self, study: optuna.Study, number: int) -> list[dict[str, Any]] | None:
        """The points that the method prescribes at this stage, or None if it samples."""
        space = self.space
        explore = max(1, self.goal.trials // 2)
        if self.goal.method == "directed" and number >= explore:
            centre = max(_done(study)[:explore], key=lambda trial: trial.value or 0).params
            space = {name: [centre[name]] for name in space}
            for name in set(NEIGHBOURLY) & space.keys():
                ordered = sorted(self.space[name])
                place = ordered.index(centre[name])
                space[name] += ordered[place + 1 : place + 2] + ordered[max(place - 1, 0) : place]
        elif self.goal.method not in ("manual", "grid"):
            return None
        return [
            dict(zip(space, point, strict=True))
            for point in itertools.islice(itertools.product(*space.values()), MAX_GRID)
        ]

    def _accuracy(self, detector: NetworkDetector, columns: Any, candidate: Candidate, test: Examples) -> float:
        if self.goal.size and self.goal.attack in ("gradient", "iterated"):
            test = test.subset(slice(None, None, 1 + len(test) // AIMED_EXAMPLES))
        card, log = self.dataset.card, candidate.scaling == "log"
        # The unit comes from the data. With its own, the candidate with the smallest scale would meet the least attack.
        train = narrowed(card, self._train.examples, columns, log)[1]
        unit = half_range(train.series[train.ends])
        probe = Probe(detector, narrowed(card, test, columns, log)[1], self.goal.seed, unit)
        return 1 - probe.under(self.goal.attack, self.goal.size).misclassification


def _done(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
