"""A campaign file, its design, and its record. Each drill follows from the seed and the results before it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.stats import qmc

from gridbench.bench.api import check_drill
from gridbench.bench.files.bench_file import short_name
from gridbench.bench.files.expectations import Measure
from gridbench.campaigns import surrogates
from gridbench.campaigns.inputs import Branch, Template
from gridbench.campaigns.workers import Job, Workers, unpack
from gridbench.errors import BadInput
from gridbench.progress import track
from gridbench.settings import Document, Seed, Settings
from gridbench.store.layout import resumed_folder
from gridbench.streams import Floats

RESULTS = "drills.jsonl"
ADAPTIVE_BATCH, CANDIDATES = 8, 256


class CampaignSettings(Settings):
    about: str = ""
    drill: dict[str, Any]
    """A drill in which any value can be a distribution or a choice."""
    outcome: dict[str, Any]
    """An expectation, whose holding is the outcome; or without `min` and `max`, a metric whose value is."""
    runs: int = Field(100, ge=2, le=100_000)
    design: Literal["lhs", "random", "adaptive"] = "lhs"
    seed: Seed = 1


class Point(NamedTuple):
    branch: int
    quantiles: Floats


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
        self._measures = [self._check(branch, end) for branch in self.branches for end in (0.001, 0.999)]
        if len({measure.is_limited for measure in self._measures}) > 1:
            raise document.error(("outcome",), "needs `min` or `max` in every branch, or in none")
        self.is_binary = self._measures[0].is_limited
        self.outcome = " or ".join(dict.fromkeys(m.describe() for m in self._measures))
        self.points: list[Point] = []
        self.results: dict[int, dict[str, Any]] = {}

    def _check(self, branch: Branch, quantile: float) -> Measure:
        """Both ends of every input, so that a mistake is refused before anything starts."""
        filled = self._template.fill(branch, [quantile] * len(branch.inputs))
        drill, outcome = (self._document.part(key, filled[key]) for key in ("drill", "outcome"))
        bench, phases = check_drill(drill, self._live)
        measure = outcome.parse(Measure)
        with outcome.blame():
            measure.check(bench.stage, phases)
        return measure

    def run(self, folder: Path, workers: Workers, keep: bool = True) -> None:
        """Plays whatever the folder's record lacks."""
        settings = self.settings
        rng = np.random.default_rng(self.settings.seed)
        resumed_folder(folder, settings.model_dump(mode="json", exclude={"about"}) | {"live": self._live})
        self._read_results(folder / RESULTS)
        adaptive = settings.design == "adaptive"
        self.points = self._design(max(settings.runs // 2, 2 * len(self.branches)) if adaptive else settings.runs, rng)
        self._play(folder, workers, keep)
        for start in track(range(len(self.points), settings.runs, ADAPTIVE_BATCH), "Adaptive drills"):
            self.points += self._least_sure(min(ADAPTIVE_BATCH, settings.runs - start), rng)
            self._play(folder, workers, keep)

    def data(self, branch: int) -> tuple[Floats, Floats]:
        """The numeric inputs, as quantiles, and the outcomes of the branch's drills that have one."""
        inputs = list(self.branches[branch].inputs)
        numeric = self.branches[branch].numeric
        numbers = [
            n
            for n, point in enumerate(self.points)
            if point.branch == branch and self.results[n]["outcome"] is not None
        ]
        quantiles = np.array([self.points[n].quantiles for n in numbers]).reshape(len(numbers), len(inputs))
        return quantiles[:, [inputs.index(name) for name in numeric]], np.array(
            [self.results[n]["outcome"] for n in numbers], float
        )

    def _design(self, runs: int, rng: np.random.Generator) -> list[Point]:
        weights = np.array([branch.weight for branch in self.branches])
        if self.settings.design == "random":
            return [
                Point(b, rng.random(len(self.branches[b].inputs)))
                for b in rng.choice(len(weights), runs, p=weights).tolist()
            ]
        counts = np.full(len(weights), 2)
        for _ in range(runs - counts.sum()):  # in proportion to the weights
            counts[len(counts) - 1 - (weights * runs - counts)[::-1].round(9).argmax()] += 1
        cubes = (
            qmc.LatinHypercube(len(branch.inputs), seed=rng).random(n)
            for branch, n in zip(self.branches, counts, strict=True)
        )
        return [Point(branch, row) for branch, cube in enumerate(cubes) for row in cube]

    def _least_sure(self, count: int, rng: np.random.Generator) -> list[Point]:
        candidates = list[Point]()
        doubts = list[float]()
        for index, branch in enumerate(self.branches):
            cube = rng.random((CANDIDATES, len(branch.inputs)))
            surrogate = surrogates.fit(*self.data(index), self.is_binary, rng, surrogates.ROUGH)
            draws = surrogate.draws(cube[:, [list(branch.inputs).index(name) for name in branch.numeric]])
            # A chance is in doubt where the draws disagree on the likelier outcome.
            doubt = (draws > 0.5).std(axis=0) * draws.std(axis=0) if self.is_binary else draws.std(axis=0)
            candidates += [Point(index, row) for row in cube]
            doubts += (branch.weight * np.nan_to_num(doubt, nan=1)).tolist()
        # At random, mostly among the least sure, or a whole batch would land on one spot.
        chances = (np.array(doubts) / (max(doubts) or 1)) ** 4 + 1e-12
        return [candidates[i] for i in rng.choice(len(candidates), count, replace=False, p=chances / chances.sum())]

    def _play(self, folder: Path, workers: Workers, keep: bool) -> None:
        jobs = {n: self._job(n, keep) for n in range(len(self.points)) if n not in self.results}
        with (folder / RESULTS).open("a", encoding="utf-8") as record:
            for played in track(workers.play(list(jobs.values())), "Drills", len(jobs)):
                point = self.points[played.number]
                measure = Measure.model_validate(jobs[played.number].outcome)
                branch = self.branches[point.branch]
                known = played.error is None and played.value is not None
                unpack(played, folder / "runs" / f"{played.number:05d}")
                self.results[played.number] = result = {
                    "number": played.number,
                    "seed": jobs[played.number].drill.data["seed"],
                    "inputs": branch.labels | branch.values(point.quantiles),
                    "status": "done" if known else "crashed" if played.error else "undefined",
                    "value": played.value if known else None,
                    "outcome": None if not known else measure.holds(played.value) if self.is_binary else played.value,
                    "error": played.error,
                }
                record.write(json.dumps(result) + "\n")
                record.flush()

    def _job(self, number: int, keep: bool) -> Job:
        point = self.points[number]
        filled = self._template.fill(self.branches[point.branch], point.quantiles)
        seed = int(np.random.default_rng([self.settings.seed, number]).integers(2**31))
        return Job(
            number, self._document.part("drill", filled["drill"] | {"seed": seed}), filled["outcome"], keep, self._live
        )

    def _read_results(self, path: Path) -> None:
        lines: Sequence[bytes] = []
        with suppress(FileNotFoundError), path.open("r+b") as file:
            whole = file.read().rpartition(b"\n")[0]  # a kill may have torn the last line
            file.truncate(len(whole) + bool(whole))
            lines = whole.splitlines()
        for number, line in enumerate(lines, start=1):
            try:
                self.results[json.loads(line)["number"]] = json.loads(line)
            except (ValueError, KeyError, TypeError):
                raise BadInput(f"{path}, line {number}: damaged; remove the line to play that drill again") from None
