"""McKenzie, Tarman and Lamb (2020): how likely is an attack on a pressurizer's actuators to leave the pressure band?"""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.campaigns import surrogates
from gridbench.campaigns.analysis import analyse
from gridbench.campaigns.campaign import Campaign
from gridbench.core.scratch import scratch_folder
from gridbench.core.settings import Document
from gridbench.jobs.workers import LocalWorkers, Workers
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.scoring.intervals import interval
from gridbench.sim.plants.pressurizer.dynamics import BAND_MPA, NOMINAL_MPA
from gridbench.studies.study import StudySetup

PAPERS = 0.357
SUCCESS = {"untuned": 1.0, "calibrated": 0.88}  # the second is fitted to the paper's overall figure


def campaign_of(profile: str, runs: int, design: str, seed: int) -> Campaign:
    """After 300 s of settling, the attacker writes for 120 s to the heater, the spray or both."""

    def attack(actuator: str) -> dict[str, Any]:
        value = {"name": actuator, "uniform": [0, 100]}
        return {
            "at": 300,
            "attack": "actuator",
            "target": f"reactor.{actuator}",
            "value": value,
            "success": SUCCESS[profile],
        }

    timelines = {"heater": [attack("heater")], "spray": [attack("spray")], "both": [attack("heater"), attack("spray")]}
    bench = "pressurizer" if profile == "untuned" else f"pressurizer-{profile}"
    settings = {
        "drill": {"bench": bench, "duration": 421, "timeline": {"name": "target", "choice": timelines}},
        "outcome": {"channel": "reactor.pressure", "metric": "deviation", "from": NOMINAL_MPA, "min": BAND_MPA},
    }
    return Campaign(Document(settings | {"runs": runs, "design": design, "seed": seed}, "pressurizer"))


def _played(campaign: Campaign, workers: Workers) -> Campaign:
    with scratch_folder() as scratch:
        campaign.run(Path(scratch), workers, keep=False)
    return campaign


def run(setup: StudySetup) -> Findings:
    findings = Findings(
        "A pressurizer under attack",
        "The experiment of McKenzie, Tarman and Lamb (2020), on a hypothetical plant; the paper gives no "
        "parameter of its own. The untuned plant uses textbook values. "
        "The calibrated one has two parameters fitted to the paper's results, "
        "a spray of 74 kg/s and 12% of injections failing, so its agreement is a calibration and no validation.",
    )
    results: dict[str, Any] = {}
    with closing(LocalWorkers(None)) as workers:
        for profile in SUCCESS:
            began_s = time.monotonic()
            campaign = _played(campaign_of(profile, setup.pick(250, 36), "lhs", setup.seed), workers)
            effort = setup.pick(surrogates.FULL, surrogates.ROUGH)
            result = analyse(campaign, findings, f"{profile.capitalize()} plant: ", effort, prior="paper")
            result["seconds"] = time.monotonic() - began_s
            inputs, crossed = campaign.data(1)
            result["lowest_crossing_spray"] = 100 * inputs[crossed > 0].min(initial=1)
            direct = _played(
                campaign_of(profile, setup.pick(2000, 30), "random", setup.seed + 1), workers
            ).results.values()
            crossed = np.array([drill.outcome for drill in direct if drill.status == "done"])
            result["direct"] = {
                "runs": len(crossed),
                "mean": crossed.mean(),
                "interval_95": interval(crossed, np.arange(len(crossed))),
            }
            results[profile] = result
    findings.data["plants"] = results
    rows = [
        [
            name,
            *(
                "{} ({} to {})".format(*map(percent, (r[key]["mean"], *r[key]["interval_95"])))
                for key in ("overall", "direct")
            ),
            percent(PAPERS),
            f"{r['seconds']:.0f} s",
        ]
        for name, r in results.items()
    ]
    findings.table(
        "The overall probability",
        ["Plant", "Surrogate", "Direct Monte Carlo", "The paper", "Runs and fits took"],
        rows,
        "The paper's runs took at least 29 hours.",
    )
    for name, result in results.items():
        heater = result["branches"][0]
        low, high = result["overall"]["interval_95"]
        ours = f"in {percent(heater['observed'])} of {heater['drills']} runs"
        findings.claim(f"The heater alone never crosses ({name})", "in 0 of 83 runs", ours, heater["observed"] == 0)
        if name == "calibrated":  # it was fitted to the next two figures, so it cannot test them
            continue
        lowest = result["lowest_crossing_spray"]
        findings.claim(f"Spray crosses from about 40 ({name})", "about 40", f"{lowest:.0f}", abs(lowest - 40) <= 5)
        findings.claim(
            f"The overall probability ({name})",
            percent(PAPERS),
            percent(result["overall"]["mean"]),
            low <= PAPERS <= high,
        )
    return findings
