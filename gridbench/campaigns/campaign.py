"""A campaign file, its design, and its record. Each drill follows from the seed and the results before it."""

import itertools
import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.stats import qmc

from gridbench.bench.api import check_drill
from gridbench.bench.files.bench_file import short_name
from gridbench.bench.files.expectations import Measure
from gridbench.campaigns import surrogates
from gridbench.campaigns.inputs import CampaignBranch, Template
from gridbench.core.arrays import Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.core.records import JsonRecord
from gridbench.core.settings import Document, Seed, Settings
from gridbench.jobs.job import DIED, Job, Played, play
from gridbench.jobs.workers import Workers
from gridbench.store.fingerprints import fingerprint
from gridbench.store.folders import check_resumable

RESULTS = "drills.jsonl"
ADAPTIVE_BATCH, CANDIDATES = 8, 256


class CampaignSettings(Settings):
    about: str = ""
    """What the campaign asks."""
    drill: dict[str, Any]
    """A drill in which any value can be a distribution or a choice."""
    outcome: dict[str, Any]
    """An expectation, whose holding is the outcome; or without `min` and `max`, a metric whose value is."""
    runs: int = Field(100, ge=2, le=100_000)
    """How many drills are played."""
    design: Literal["lhs", "random", "adaptive"] = "lhs"
    """How inputs are drawn: by a Latin hypercube, at random, or half of them where the surrogate is least sure."""
    seed: Seed = 1
    """The seed of all that is random."""


class DesignPoint(NamedTuple):
    branch: int
    quantiles: Floats


class DrillResult(JsonRecord):
    """One line of the campaign's record."""

    number: int
    seed: int
    inputs: dict[str, Any]
    status: Literal["done", "crashed", "undefined"]
    value: int | float | None = None
    outcome: bool | int | float | None = None
    error: str | None = None


class Campaign:
    def __init__(self, document: Document, live: bool = False) -> None:
        self.name = short_name(document)
        self.settings = document.parse(CampaignSettings)
        self._document = document
        self._live = live
        self._template = Template(document, ("drill", "outcome"))
        self.branches = self._template.branches
        if self.settings.runs < 2 * len(self.branches):
            raise document.error(
                ("runs",), f"{len(self.branches)} branches need at least {2 * len(self.branches)} runs"
            )
        self._depends_on: dict[str, set[str]] = {"bench": set(), "model": set(), "attack": set()}
        self._measures = [self._check(branch, end) for branch in self.branches for end in (0.001, 0.999)]
        if len({measure.is_limited for measure in self._measures}) > 1:
            raise document.error(("outcome",), "needs `min` or `max` in every branch, or in none")
        self.is_binary = self._measures[0].is_limited
        self.outcome = self._outcome_in_words()
        self.points: list[DesignPoint] = []
        self.results: dict[int, DrillResult] = {}

    def _outcome_in_words(self) -> str:
        """What is uncertain in it is said to be so, and not given as values that it might take."""
        if self._template.in_words(("outcome",)):
            return "; ".join(dict.fromkeys(measure.describe() for measure in self._measures)) + ", by branch"
        uncertain = [key for key in self.settings.outcome if self._template.in_words(("outcome", key))]
        return self._measures[0].describe({key: f"each drill's own {key}" for key in uncertain})

    def _check(self, branch: CampaignBranch, quantile: float) -> Measure:
        """Both ends of every input, so that a mistake is refused before anything starts."""
        filled = self._template.fill(branch, [quantile] * len(branch.inputs))
        drill, outcome = (self._document.part(key, filled[key]) for key in ("drill", "outcome"))
        bench, script = check_drill(drill, self._live)
        self._depends_on["bench"].add(fingerprint(bench.written() | {"influxdb": None, "retention": None}))
        self._depends_on["model"] |= {one.detector.sha256 for one in bench.equipment.detectors.values()}
        self._depends_on["attack"] |= {fingerprint(step.written().get("attack")) for step in script.steps}
        self._depends_on["attack"] |= {own.sha256 for own in bench.equipment.own_attacks.values()}
        measure = outcome.parse(Measure)
        with outcome.blame():
            measure.check(bench.equipment, script.names)
        return measure

    def run(self, folder: Path, workers: Workers, keep: bool = True) -> None:
        """Plays whatever the folder's record lacks."""
        settings = self.settings
        rng = np.random.default_rng(self.settings.seed)
        depends_on = {name: sorted(digests) for name, digests in self._depends_on.items()}
        check_resumable(folder, settings.model_dump(mode="json", exclude={"about"}) | {"live": self._live} | depends_on)
        self._read_results(folder / RESULTS)
        adaptive = settings.design == "adaptive"
        self.points = self._design(max(settings.runs // 2, 2 * len(self.branches)) if adaptive else settings.runs, rng)
        self._play(folder, workers, keep)
        for start in track(range(len(self.points), settings.runs, ADAPTIVE_BATCH), "Adaptive drills"):
            self.points += self._least_sure(min(ADAPTIVE_BATCH, settings.runs - start), rng)
            self._play(folder, workers, keep)

    def data(self, branch: int) -> tuple[Floats, Floats]:
        """The numeric inputs, as quantiles, and the outcomes of the branch's drills that have one."""
        played = [
            (point.quantiles, self.results[number].outcome)
            for number, point in enumerate(self.points)
            if point.branch == branch and self.results[number].outcome is not None
        ]
        shape = len(played), len(self.branches[branch].inputs)
        quantiles = np.array([quantiles for quantiles, _ in played]).reshape(shape)
        outcomes = np.array([outcome for _, outcome in played], float)
        return quantiles[:, self.branches[branch].numeric_columns], outcomes

    def _design(self, runs: int, rng: np.random.Generator) -> list[DesignPoint]:
        weights = np.array([branch.weight for branch in self.branches])
        if self.settings.design == "random":
            drawn = rng.choice(len(weights), runs, p=weights).tolist()
            return [DesignPoint(index, rng.random(len(self.branches[index].inputs))) for index in drawn]
        points = []
        for index, count in enumerate(_shared_out(runs, weights)):
            cube = qmc.LatinHypercube(len(self.branches[index].inputs), seed=rng).random(count)
            points += [DesignPoint(index, row) for row in cube]
        return points

    def _least_sure(self, count: int, rng: np.random.Generator) -> list[DesignPoint]:
        candidates: list[DesignPoint] = []
        doubts: list[float] = []
        for index, branch in enumerate(self.branches):
            cube = rng.random((CANDIDATES, len(branch.inputs)))
            surrogate = surrogates.fit(*self.data(index), self.is_binary, rng, surrogates.ROUGH)
            draws = surrogate.draws(cube[:, branch.numeric_columns])
            doubt = draws.std(axis=0)
            if self.is_binary:  # a chance is in doubt where the draws disagree on the likelier outcome
                doubt *= (draws > 0.5).std(axis=0)
            candidates += [DesignPoint(index, row) for row in cube]
            doubts += (branch.weight * np.nan_to_num(doubt, nan=1)).tolist()
        # At random, mostly among the least sure, or a whole batch would land on one spot.
        chances = (np.array(doubts) / (max(doubts) or 1)) ** 4 + 1e-12
        chosen = rng.choice(len(candidates), count, replace=False, p=chances / chances.sum())
        return [candidates[index] for index in chosen]

    def _play(self, folder: Path, workers: Workers, keep: bool) -> None:
        jobs = {number: self._job(number, keep) for number in range(len(self.points)) if number not in self.results}
        if self._live and keep:
            jobs = {n: job.in_this_process(_run_folder(folder, n), workers.stopping) for n, job in jobs.items()}
        for number in jobs:
            _set_aside(_run_folder(folder, number))
        with (folder / RESULTS).open("a", encoding="utf-8") as record:
            for number, played in track(workers.map(play, jobs), "Drills", len(jobs)):
                played = played or DIED
                if played.summary and played.summary.interrupted:  # it is played again when the campaign resumes
                    continue
                played.unpack(_run_folder(folder, number))
                result = self.results[number] = self._result(number, jobs[number], played)
                record.write(json.dumps(result.model_dump()) + "\n")
                record.flush()

    def _job(self, number: int, keep: bool) -> Job:
        point = self.points[number]
        filled = self._template.fill(self.branches[point.branch], point.quantiles)
        seed = int(np.random.default_rng([self.settings.seed, number]).integers(2**31))
        drill = self._document.part("drill", filled["drill"] | {"seed": seed})
        return Job(drill, keep, self._live, filled["outcome"])

    def _result(self, number: int, job: Job, played: Played) -> DrillResult:
        point = self.points[number]
        branch = self.branches[point.branch]
        inputs = branch.labels | branch.values(point.quantiles)
        result = DrillResult(number=number, seed=job.drill.data["seed"], inputs=inputs, status="done")
        if played.summary is None:
            result.status, result.error = "crashed", played.error
            return result
        measure = Measure.model_validate(job.outcome)
        value = measure.value_in(played.summary)
        if problems := played.summary.findings("problem"):
            result.status, result.error = "crashed", " ".join(problem.text for problem in problems)
        elif value is None:
            result.status = "undefined"
        else:
            result.value = value
            result.outcome = measure.holds(value) if self.is_binary else value
        return result

    def _read_results(self, path: Path) -> None:
        if not path.exists():
            return
        with path.open("r+b") as file:
            data = file.read()
            whole_bytes = data.rfind(b"\n") + 1  # a kill may have torn the last line
            file.truncate(whole_bytes)
        for number, line in enumerate(data[:whole_bytes].splitlines(), start=1):
            try:
                result = DrillResult.model_validate_json(line)
            except ValueError:
                raise BadInput(f"{path}, line {number}: damaged; remove the line to play that drill again") from None
            self.results[result.number] = result


def _run_folder(folder: Path, number: int) -> Path:
    return folder / "runs" / f"{number:05d}"


def _set_aside(run: Path) -> None:
    """Keep what was recorded of a drill that was cut short, out of the way of its next try."""
    if run.exists():
        names = (run.with_name(f"{run.name}-stopped-{number}") for number in itertools.count(1))
        run.rename(next(name for name in names if not name.exists()))


def _shared_out(runs: int, weights: Floats) -> Ints:
    """Two runs for each branch, and the rest in proportion to the weights. A tie goes to the later branch."""
    counts = np.full(len(weights), 2)
    for _ in range(runs - counts.sum()):
        shortfall = (weights * runs - counts).round(9)
        counts[np.flatnonzero(shortfall == shortfall.max())[-1]] += 1
    return counts
