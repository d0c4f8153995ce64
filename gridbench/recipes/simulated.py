"""The built-in detectors of the 9-bus grid and of outlets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gridbench import __version__
from gridbench.core.arrays import Floats
from gridbench.core.labels import NORMAL
from gridbench.core.recording import Recording
from gridbench.core.streams import sensor_channels
from gridbench.models import files
from gridbench.models.card import Card
from gridbench.models.data.examples import held_out_scores
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.models.detectors.disturbance import DisturbanceSettings
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.training.nets import Choices, recorded, train_net
from gridbench.models.training.perturbations import (
    MILD,
    HardPairs,
    Perturbation,
    either,
    lost_frames,
    lost_sensors,
    noise,
)
from gridbench.recipes.coverage import with_loadings, with_range
from gridbench.sim.plants.grid.loadings import OVER_A_DAY
from gridbench.sim.plants.grid.runs import varied_points
from gridbench.sim.plants.ninebus.description import NINEBUS
from gridbench.sim.plants.ninebus.events import NETWORK_FAULT
from gridbench.sim.plants.ninebus.scenarios import loadings_of_a_day, ninebus_runs
from gridbench.sim.plants.outlet.description import OUTLET
from gridbench.sim.plants.outlet.dynamics import LOAD_CHANGE
from gridbench.sim.plants.outlet.scenarios import outlet_runs

RUN_S = 60
HELD_OUT_RUNS = 100
LOAD_CHANGE_UNIT_HZ = 0.01


@dataclass(frozen=True)
class Recipe:
    card: Card
    choices: Choices
    make_runs: Callable[[np.random.Generator, int, float], Recording]
    scaling: Callable[[Recording], tuple[Floats, Floats]]
    runs: int
    steps: int
    make_perturbations: Callable[[], Sequence[Perturbation]] = tuple
    reviews: int = 0

    def train(self, seed: int, effort: float = 1.0) -> NetworkDetector:
        rng = np.random.default_rng(seed)
        count = max(20, round(self.runs * effort))
        steps = max(20, round(self.steps * effort))
        runs = self.make_runs(rng, count, RUN_S)
        examples = of_simulated_runs(runs, self.card).examples
        scaling = self.scaling(runs)
        net = train_net(
            self.card if self.choices.relative else with_range(self.card, examples),
            examples,
            self.choices,
            seed,
            self.make_perturbations(),
            steps=steps,
            scaling=scaling,
            rng=rng,
            reviews=self.reviews,
        )
        held_out = of_simulated_runs(self.make_runs(rng, HELD_OUT_RUNS, RUN_S), self.card).examples
        return recorded(
            net,
            seed=seed,
            gridbench=__version__,
            data=f"{count} synthetic runs of {RUN_S} s",
            steps=steps,
            held_out_runs=held_out_scores(net, held_out),
        )


def _everyday_range(runs: Recording) -> tuple[Floats, Floats]:
    """The range up to each run's first network fault, whose swings would dwarf everything else."""
    calm = np.cumsum(runs.truth == NETWORK_FAULT, axis=1) == 0
    low, high = np.percentile(runs.values[calm], [0.5, 99.5], axis=0)
    return (low + high) / 2, (high - low) / 2


def _ninebus(
    name: str, about: str, limit: str, choices: Choices, loadings: Sequence[float], runs: int, steps: int
) -> Recipe:
    limits = ("Trained on the simulated `bench` profile only. It has never seen a real grid.", limit)
    card = Card(
        name=name,
        about=about,
        limits=limits,
        channels=NINEBUS.units,
        window=10,
        rate_hz=NINEBUS.rate_hz,
        classes=NINEBUS.labels,
    )
    return Recipe(
        with_loadings(card, loadings), choices, partial(ninebus_runs, varied=True), _everyday_range, runs, steps
    )


def _hardened(recipe: Recipe) -> Recipe:
    """Harden a recipe against noise, lost sensors and a day's loadings.

    The plain net's normalised unit stays, so that an attack of one size is the same for both.
    """

    def scaling(_runs: Recording) -> tuple[Floats, Floats]:
        weights = files.load("ninebus-plain").weights()
        return weights["centre"], weights["scale"]

    def perturbations() -> list[Perturbation]:
        return [
            noise(0.08, share=0.3),
            either(lost_sensors([0.25, 0.2, 0.42, 0.1, 0.03]), HardPairs(sensor_channels(recipe.card.channels), MILD)),
            lost_frames(0.3, share=0.1),
        ]

    def make_runs(rng: np.random.Generator, count: int, duration_s: float) -> Recording:
        points = varied_points(loadings_of_a_day(), 1.0, rng, count)
        return ninebus_runs(rng, count, duration_s, varied=True, scattered=True, points=points)

    return replace(recipe, make_runs=make_runs, scaling=scaling, make_perturbations=perturbations, reviews=3)


NETS = (
    _ninebus(
        "ninebus-plain",
        "Finds corridor and network faults on the 9-bus grid. Trained on clean data.",
        "It takes a missing input as the middle of that input's range, and is easily misled by one.",
        Choices(hidden=(64, 64)),
        loadings=[1.0],
        runs=2000,
        steps=20_000,
    ),
    _hardened(
        _ninebus(
            "ninebus-hardened",
            "Finds corridor and network faults on the 9-bus grid. Trained over a day's loadings with noise and lost "
            "sensors, and told which inputs are missing, so it can be guarded.",
            "It was not trained against false readings. Without a guard, one lying sensor beats it.",
            Choices(hidden=(128, 128, 64), masked=True, optimizer="shampoo"),
            loadings=OVER_A_DAY,
            runs=4000,
            steps=45_000,
        )
    ),
    Recipe(
        Card(
            name="load-change",
            about="Says whether a load was switched at an FDR's outlet in the last second, from frequency alone.",
            limits=(
                "No real load switching was available: it was trained and tested on synthetic switchings only.",
                "It takes one-sample spikes of 9 mHz or more as switchings, and those up to 6 mHz as glitches. "
                "The 6 mHz is the largest step in the real recordings on which its false alarms are counted.",
            ),
            channels={"frequency": "Hz"},
            window=20,
            rate_hz=OUTLET.rate_hz,
            classes=(NORMAL, LOAD_CHANGE),
        ),
        Choices(hidden=(96, 48), masked=True, relative=True),
        outlet_runs,
        lambda _: (np.array([60.0]), np.array([LOAD_CHANGE_UNIT_HZ])),
        4000,
        25_000,
        lambda: [lost_frames(0.15, share=0.15)],
    ),
)
DISTURBANCE = Card(
    name="disturbance",
    kind="disturbance",
    about="Finds grid-wide frequency events. It learns its grid's ambient as it runs, and with several sensors it "
    "alarms only on what most of them see.",
    limits=(
        "It takes all the streams of a source to be on one grid.",
        "It gives no verdict until it has heard 12 s, or eight samples of a slow stream.",
        "Its settings were chosen on the same public recordings on which its results are reported.",
    ),
    channels={"frequency": "Hz"},
    window=1,
    rate_hz=1 / 60,
    any_rate=True,
    classes=(NORMAL, "disturbance"),
    truth={LOAD_CHANGE: NORMAL},
    settings=DisturbanceSettings().model_dump(),
)


def monitor_nets(seed: int, effort: float) -> list[NetworkDetector]:
    """The two shipped 9-bus nets, and a small smooth one of the monitor's own."""
    shipped = [files.load(name) for name in ("ninebus-plain", "ninebus-hardened")]
    smooth = replace(NETS[0], choices=Choices(hidden=(32, 32), activation="tanh"))
    return [net for net in (*shipped, smooth.train(seed + 1, 0.3 * effort)) if isinstance(net, NetworkDetector)]
