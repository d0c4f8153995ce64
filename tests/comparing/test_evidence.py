from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import GRID

import gridbench
from gridbench.comparing import runs
from gridbench.comparing.changes import Change, judged
from gridbench.comparing.evidence import Means, Proportions, Rates, Sampling
from gridbench.comparing.report import compared

LEVEL = 0.0125
QUIET, WILD = np.array([0.0, 0.0009, 0.0]), np.array([0.004, 0.055, 0.013])  # 0.03% and 2.4%


@pytest.mark.parametrize("is_paired", [False, True])
def test_the_seeds_that_are_asked_for_are_the_fewest_with_which_a_t_test_has_its_power(is_paired):
    rng = np.random.default_rng(0)

    def power(seeds):
        def like(sample):
            return rng.normal(sample.mean(), sample.std(ddof=1), (20_000, seeds))

        if is_paired:
            return np.mean(stats.ttest_1samp(like(WILD - QUIET), 0, axis=1, alternative="greater").pvalue < LEVEL)
        test = stats.ttest_ind(like(WILD), like(QUIET), axis=1, equal_var=False, alternative="greater")
        return np.mean(test.pvalue < LEVEL)

    needed = Sampling(Means(QUIET, WILD, is_paired, 0.01), (3, 3)).needed(LEVEL)
    assert power(needed - 1) < 0.805
    assert power(needed) > 0.795


def test_a_longer_drill_steadies_each_of_its_stretches():
    rng = np.random.default_rng(1)
    before, after = rng.normal(0.1, 0.05, 20), rng.normal(0.12, 0.08, 20)
    times = Sampling(Means(before, after, False, 0.01, are_stretches=True), None).needed(LEVEL)
    longer = (rng.normal(one.mean(), one.std(ddof=1), (4000, 20, times)).mean(axis=2) for one in (before, after))
    assert 0.78 < np.mean(stats.ttest_ind(*longer, axis=1, equal_var=False).pvalue / 2 < LEVEL) < 0.9


@pytest.mark.parametrize("counts", [((3, 3), (1, 3)), ((15, 15), (13, 15)), ((40, 60), (30, 60))])
def test_the_seeds_that_are_asked_for_give_fishers_test_its_power(counts):
    rng, seeds = np.random.default_rng(2), Sampling(Proportions(*counts), (3, 3)).needed(LEVEL)
    total = counts[0][1] * seeds // 3
    drawn = np.transpose([rng.binomial(total, count / among, 600) for count, among in counts])
    chances = [stats.fisher_exact([hits, total - hits], "greater").pvalue for hits in drawn]
    assert 0.75 < np.mean(np.array(chances) < LEVEL) < (0.97 if counts[0][0] == counts[0][1] else 0.9)


@pytest.mark.parametrize("counts", [(0, 2), (10, 14)])
def test_the_drill_that_is_asked_for_gives_the_test_of_rates_its_power(counts):
    times = Sampling(Rates((counts[0], 600), (counts[1], 600)), None).needed(LEVEL)
    before, after = np.random.default_rng(3).poisson(np.multiply(counts, times), (5000, 2)).T
    assert (
        0.75 < np.mean(stats.binom.cdf(before, before + after, 0.5) < LEVEL) < (0.9 if counts[0] else 0.97)
    )  # it errs high near 0


@pytest.mark.parametrize(
    ("observations", "verdict"),
    [
        (Means(QUIET, WILD, True, 0.01), "too little evidence"),
        (Means(QUIET, QUIET + np.array([0.003, 0.005, 0.008]), True, 0.01), "within chance"),
        (Means(QUIET[:1], WILD[:1], False, 0.01), "too little evidence"),
        (Proportions((15, 15), (14, 15)), "too little evidence"),
        (Proportions((1999, 2000), (1997, 2000)), "within chance"),
        (Rates((0, 600), (2, 600)), "too little evidence"),
        (Rates((500, 600), (1020, 1200)), "within chance"),
    ],
)
def test_a_change_is_within_chance_only_if_it_is_known_to_be_small(observations, verdict):
    change = Change("net", "figure", "a", "b", True, 0.2, evidence=Sampling(observations, (3, 3)))
    assert judged([change])[0].verdict == verdict


def test_a_change_below_a_calibrated_limit_is_within_chance():
    changes = [Change("net", "figure", "a", "b", True, chance) for chance in (1.0, 0.3)]
    assert [one.verdict for one in judged(changes)] == ["within chance", "too little evidence"]


def test_three_seeds_that_cannot_tell_two_models_apart_say_how_many_would():
    bench = {"sources": {"grid": GRID}, "detectors": {"fault": {"model": "ninebus-hardened", "source": "grid"}}}
    timeline = [{"event": "random"}, {"attack": "drop", "target": "grid.q1", "probability": 0.1, "burst": 2}]
    drill = {"bench": bench, "duration": 30, "timeline": timeline}
    before, after = (
        [Path(gridbench.run_drill(drill, seed=seed, detectors=[model], report=False)["run"]) for seed in range(3)]
        for model in ("ninebus-hardened", "ninebus-plain")
    )
    changes = judged(list(runs.changes("", *(list(map(runs.ComparedRun, some)) for some in (before, after)))))
    wrong = next(one for one in changes if one.figure == "wrong verdicts")
    assert wrong.verdict == "too little evidence"
    assert wrong.seeds_needed > 3

    findings = compared(before[0], after[0])
    assert findings.passed
    assert findings.data["too_little_evidence"]
    Path("out").mkdir()
    findings.write(Path("out"))
    assert ">Passed<" not in Path("out/report.html").read_text()
    sentences = dict(findings.headlines)["The verdict"]
    assert sentences[0].startswith("There is too little evidence")
    assert sentences[1].endswith("times as long a drill.")
