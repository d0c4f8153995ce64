"""Which meters the 9-bus detectors can least afford to lose."""

import itertools

import numpy as np

from gridbench.core.progress import track
from gridbench.models import files
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.models.robustness.certificates import Certifier
from gridbench.recipes.built_in import CARDS
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs
from gridbench.studies.study import StudySetup

UNSEEN = 0x1055


def add_live_bench(findings: Findings, setup: StudySetup) -> None:
    rng = np.random.default_rng([setup.seed, UNSEEN])
    examples = of_simulated_runs(ninebus_runs(rng, setup.pick(100, 10), 60), CARDS["ninebus-plain"]).examples
    examples = examples.subset(rng.choice(len(examples), setup.pick(5000, 200), replace=False))
    windows = examples.windows()
    labels = examples.labels
    results = {}
    for name in track(("ninebus-hardened", "ninebus-plain"), "Lost meters"):
        detector = files.load(name)
        certifier = Certifier(detector)
        channels = list(detector.card.channels)
        verdicts = detector.probabilities(windows).argmax(1)
        by_loss = {}
        for lost in itertools.combinations_with_replacement(range(len(channels)), 2):
            without = np.where(np.isin(np.arange(len(channels)), lost), np.nan, windows)
            by_loss[" and ".join(dict.fromkeys(channels[column] for column in lost))] = np.mean(
                detector.predictions(without) != labels
            )
        certified = {most: certifier.against_losses(windows, verdicts, most) for most in (1, 2)}
        results[name] = {
            "clean": np.mean(verdicts != labels),
            "worst": {most: np.mean(~held | (verdicts != labels)) for most, held in certified.items()},
            "certified": {most: held.mean() for most, held in certified.items()},
            "lost": by_loss,
        }
    findings.data["live"] = results
    rows = [[name, *map(percent, (r["clean"], *r["worst"].values(), r["certified"][2]))] for name, r in results.items()]
    note = f"On {len(labels):,} windows of unseen synthetic runs. For each window, the worst sensors and the "
    note += f"worst onset of each loss. Always normal is {percent(np.mean(labels != 0))} wrong."
    findings.table(
        "The live detectors",
        ["Detector", "Wrong, clean", "Worst one lost", "Worst two lost", "Certified for two"],
        rows,
        note,
    )
    lost = results["ninebus-hardened"]["lost"]
    rows = [
        [first, *(percent(lost.get(first if first == second else f"{first} and {second}")) for second in channels)]
        for first in channels
    ]
    findings.table("ninebus-hardened with each meter, and each of the 55 pairs, lost", ["Wrong", *channels], rows)
