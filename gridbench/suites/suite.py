"""A suite: several drills, each on one seed or on several, with one verdict."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import stdtrit  # the quantile of Student's t; scipy.stats takes half a second to load

from gridbench.bench.api import check_drill
from gridbench.bench.files.bench_file import find_file, short_name
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.core.records import JsonRecord
from gridbench.core.settings import Document
from gridbench.core.stopping import Stopped
from gridbench.jobs.job import DIED, Job, play
from gridbench.jobs.workers import Workers
from gridbench.scoring.summary import Scores, Summary
from gridbench.scoring.tallies import METRICS
from gridbench.store import layout
from gridbench.store.reader import is_run

FORMAT: Final = 1
MAX_RUNS = 10_000
NOT_PLAYED = "The suite was stopped before this drill was played to its end."
OF_A_DRILL = {"bench", "timeline", "expect", "phases", "duration"}
SHARES = ("sop", "misclassification", "availability", "normal_time", "caught", "certified", "proved", "suspect")


class Estimate(JsonRecord):
    """A figure over the seeds. Its interval holds the mean with 95% confidence, and needs two seeds."""

    mean: float | None
    low: float | None
    high: float | None
    values: list[float | None]


class ExpectationOverSeeds(Estimate):
    text: str
    held: int  # on how many seeds


class PlayedSeed(JsonRecord):
    seed: int
    run: str  # its folder, from the suite's
    passed: bool | None
    problems: list[str]


class DrillOverSeeds(JsonRecord):
    name: str
    file: str
    about: str
    passed: bool | None
    runs: list[PlayedSeed]
    expectations: list[ExpectationOverSeeds]
    detectors: dict[str, dict[str, Estimate]]  # by the metric's name
    detectors_of_attacks: list[str] = Field(default_factory=list)  # their leading figure is `caught`, not `sop`


class SuiteResult(JsonRecord):
    kind: Literal["suite"]
    format: Literal[1]
    passed: bool | None
    drills: list[DrillOverSeeds]


class _Drill(NamedTuple):
    name: str
    document: Document
    about: str
    seeds: range


def drill_files(given: Sequence[str]) -> list[Path]:
    """A folder stands for the drills in it and below it. Other YAML files, and stored runs, are passed over."""
    paths: list[Path] = []
    for name in given:
        if not Path(name).is_dir():
            paths.append(find_file(name, "drill"))
        elif is_run(Path(name)):
            paths.append(find_file(Path(name, layout.DRILL), "drill"))
        elif found := list(_drills_in(Path(name))):
            paths += found
        else:
            raise BadInput(f"{name}: there is no drill in this folder")
    return list({path.resolve(): path for path in paths}.values())


def _drills_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not is_run(path) and not path.is_symlink():
            yield from _drills_in(path)
        elif path.suffix.lower() in (".yaml", ".yml"):
            data = Document.read(path).data
            if isinstance(data, dict) and OF_A_DRILL & data.keys():
                yield path


class Suite:
    def __init__(
        self,
        paths: Sequence[Path],
        seed: int | None,
        seeds: int,
        detectors: Sequence[str],
        live: bool,
        guards: Sequence[str] = (),
    ) -> None:
        """Every drill is checked before any is played. Its seeds count up from `seed`, or from its own."""
        if len(paths) * seeds > MAX_RUNS:
            raise BadInput(f"that makes {len(paths) * seeds:,} runs, and the limit is {MAX_RUNS:,}")
        self._detectors, self._guards, self._live = tuple(detectors), tuple(guards), live
        self._drills = []
        for path, name in zip(track(paths, "Checking the drills"), _names(paths), strict=True):
            document = Document.read(path)
            settings = check_drill(document, live, detectors, guards)[1].settings
            first = settings.seed if seed is None else seed
            document.folder = document.folder.resolve()  # a worker may be in another
            self._drills.append(_Drill(name, document, settings.about, range(first, first + seeds)))

    def run(self, folder: Path, workers: Workers) -> tuple[SuiteResult, list[tuple[str, Summary | str]]]:
        """With each run's name, and its summary or why it has none."""
        jobs = {
            (drill.name, seed): Job(
                drill.document.with_value(("seed",), seed),
                keep=True,
                live=self._live,
                detectors=self._detectors,
                report=True,
                kept_in=folder.resolve() / _run_folder(drill.name, seed),
                guards=self._guards,
            )
            for drill in self._drills
            for seed in drill.seeds
        }
        if self._live:
            jobs = {key: job.in_this_process(folder / _run_folder(*key), workers.stopping) for key, job in jobs.items()}
        outcomes: dict[tuple[str, int], Summary | str] = dict.fromkeys(jobs, NOT_PLAYED)
        with suppress(Stopped):
            for (name, seed), played in track(workers.map(play, jobs), "Drills", len(jobs)):
                played = played or DIED
                played.unpack(folder / _run_folder(name, seed))
                outcomes[name, seed] = played.summary or played.error
        drills = [_over_seeds(one, [outcomes[one.name, seed] for seed in one.seeds]) for one in self._drills]
        result = SuiteResult(kind="suite", format=FORMAT, passed=_all_passed([d.passed for d in drills]), drills=drills)
        is_seeded = len(jobs) > len(drills)
        return result, [(f"{name}, seed {seed}" if is_seeded else name, outcomes[name, seed]) for name, seed in jobs]


def _names(paths: Sequence[Path]) -> list[str]:
    """Their short names. Where those are alike, with their folders and then with numbers."""
    short = [short_name(Document({}, path.name)) for path in paths]
    names = [
        f"{path.resolve().parent.name}/{name}" if short.count(name) > 1 else name
        for path, name in zip(paths, short, strict=True)
    ]
    return [f"{name}-{names[: at + 1].count(name)}" if names.count(name) > 1 else name for at, name in enumerate(names)]


def _run_folder(name: str, seed: int) -> str:
    return f"runs/{name}/{seed}"


def _all_passed(verdicts: Sequence[bool | None]) -> bool | None:
    if False in verdicts:
        return False
    return None if None in verdicts else True


def _over_seeds(drill: _Drill, outcomes: Sequence[Summary | str]) -> DrillOverSeeds:
    runs = [
        PlayedSeed(
            seed=seed,
            run=_run_folder(drill.name, seed),
            passed=isinstance(one, Summary) and one.passed,
            problems=[found.text for found in one.findings("problem")] if isinstance(one, Summary) else [one],
        )
        for seed, one in zip(drill.seeds, outcomes, strict=True)
    ]
    summaries = [one for one in outcomes if isinstance(one, Summary)]
    expectations = []
    for results in zip(*(summary.expectations for summary in summaries), strict=True):
        figure = estimate([result.value for result in results], results[0].metric)
        held = sum(result.passed for result in results)
        expectations.append(ExpectationOverSeeds(**dict(figure), text=results[0].text, held=held))
    names = summaries[0].detectors if summaries else ()
    return DrillOverSeeds(
        name=drill.name,
        file=str(drill.document.folder / Path(drill.document.name).name),
        about=drill.about,
        passed=_all_passed([run.passed for run in runs]),
        runs=runs,
        expectations=expectations,
        detectors={name: _estimates([summary.detectors[name] for summary in summaries]) for name in names},
        detectors_of_attacks=[name for name in names if summaries[0].detectors[name].detects == "attacks"],
    )


def _estimates(scores: Sequence[Scores]) -> dict[str, Estimate]:
    return {metric: estimate([one.metric(metric) for one in scores], metric) for metric in METRICS}


def is_share(metric: str) -> bool:
    return metric.startswith(SHARES)


def estimate(values: Sequence[float | None], metric: str) -> Estimate:
    """By Student's t, over the seeds on which the figure is known."""
    known = np.array([value for value in values if value is not None], float)
    if len(known) < 2:
        return Estimate(mean=known[0].item() if len(known) else None, low=None, high=None, values=list(values))
    mean = float(known.mean())
    half = float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / math.sqrt(len(known)))
    low = max(mean - half, 0.0) if metric in METRICS else mean - half
    high = min(mean + half, 1.0) if is_share(metric) else mean + half
    return Estimate(mean=mean, low=low, high=high, values=list(values))
