"""How each built-in detector is made from a seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from gridbench import __version__
from gridbench.models import files
from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.disturbance import DisturbanceDetector, DisturbanceSettings
from gridbench.models.detectors.network import Architecture, Network, NetworkDetector
from gridbench.models.training import descent as training
from gridbench.models.training.descent import Examples, Perturbation
from gridbench.models.training.nets import recorded, train_net
from gridbench.recipes import paper
from gridbench.recipes.ieee14 import SCORERS, remake
from gridbench.sim.plants.ninebus.scenarios import RATE_HZ, Runs, ninebus_runs, outlet_runs
from gridbench.sim.plants.outlet.dynamics import LOAD_CHANGE
from gridbench.streams import NORMAL, Floats
from gridbench.wire.maps import NINEBUS_CLASSES, NINEBUS_UNITS

RUN_S = 60
HELD_OUT_RUNS = 100
LOAD_CHANGE_UNIT_HZ = 0.01


@dataclass(frozen=True)
class Recipe:
    card: Card
    architecture: Architecture
    make_runs: Callable[[np.random.Generator, int, float], Runs]
    scaling: Callable[[Runs], tuple[Floats, Floats]]
    runs: int
    steps: int
    perturbations: Sequence[Perturbation] = ()

    def train(self, seed: int, effort: float = 1.0) -> Detector:
        rng = np.random.default_rng(seed)
        card = self.card
        torch.manual_seed(seed)
        count = max(20, round(self.runs * effort))
        steps = max(20, round(self.steps * effort))
        runs = self.make_runs(rng, count, RUN_S)
        network = Network(self.architecture, card.window, len(card.channels), len(card.classes))
        network.centre[:], network.scale[:] = map(torch.from_numpy, self.scaling(runs))
        examples = Examples.from_runs(runs, card.window)
        training.fit(network, examples, steps=steps, rng=rng, perturbations=self.perturbations)
        held_out = Examples.from_runs(self.make_runs(rng, HELD_OUT_RUNS, RUN_S), card.window)
        record = {
            "seed": seed,
            "gridbench": __version__,
            "data": f"{count} synthetic runs of {RUN_S} s",
            "steps": steps,
            "held_out_runs": training.held_out_scores(training.finished(network, card), held_out),
        }
        return training.finished(network, card.model_copy(update={"training": record}))


def _everyday_range(runs: Runs) -> tuple[Floats, Floats]:
    """The range up to each run's first network fault, whose swings would dwarf everything else."""
    calm = np.cumsum(runs.labels == NINEBUS_CLASSES.index("network_fault"), axis=1) == 0
    low, high = np.percentile(runs.values[calm], [0.5, 99.5], axis=0)
    return (low + high) / 2, (high - low) / 2


def _ninebus(
    name: str, about: str, limit: str, architecture: Architecture, steps: int, *perturbations: Perturbation
) -> Recipe:
    limits = ("Trained on the simulated `bench` profile only. It has never seen a real grid.", limit)
    card = Card(
        name=name,
        about=about,
        limits=limits,
        channels=NINEBUS_UNITS,
        window=10,
        rate_hz=RATE_HZ,
        classes=NINEBUS_CLASSES,
    )
    return Recipe(card, architecture, partial(ninebus_runs, varied=True), _everyday_range, 2000, steps, perturbations)


_RECIPES = (
    _ninebus(
        "ninebus-plain",
        "Finds corridor and network faults on the 9-bus grid. Trained on clean data.",
        "It takes a missing input as the middle of that input's range, and is easily misled by one.",
        Architecture(hidden=(64, 64)),
        20_000,
    ),
    _ninebus(
        "ninebus-hardened",
        "Finds corridor and network faults on the 9-bus grid. Trained with noise and lost sensors, "
        "and told which inputs are missing.",
        "It was not trained against gradient attacks, and they beat it.",
        Architecture(hidden=(128, 128, 64), masked=True),
        24_000,
        training.noise(0.08, share=0.5),
        training.lost_sensors([0.25, 0.2, 0.42, 0.1, 0.03]),
        training.lost_frames(0.3, share=0.1),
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
            rate_hz=RATE_HZ,
            classes=(NORMAL, LOAD_CHANGE),
        ),
        Architecture(hidden=(96, 48), masked=True, relative=True),
        outlet_runs,
        lambda _: (np.array([60.0]), np.array([LOAD_CHANGE_UNIT_HZ])),
        4000,
        25_000,
        [training.lost_frames(0.15, share=0.15)],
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
    smooth = replace(_RECIPES[0], architecture=Architecture(hidden=(32, 32), activation="tanh"))
    return [net for net in (*shipped, smooth.train(seed + 1, 0.3 * effort)) if isinstance(net, NetworkDetector)]


def _paper_ffn(seed: int, effort: float) -> Detector:
    rng = np.random.default_rng(seed)
    train, test = (paper.paper_data(rng, max(300, round(paper.EXAMPLES * effort))).examples for _ in range(2))
    net = train_net(paper.CARD, train, paper.FFN, seed)
    return recorded(
        net, seed=seed, data=f"{len(train)} synthetic windows", held_out=training.held_out_scores(net, test)
    )


# For each built-in detector, what makes it from a seed and a share of the full effort.
RECIPES: dict[str, Callable[[int, float], Detector]] = {
    **{recipe.card.name: recipe.train for recipe in _RECIPES},
    DISTURBANCE.name: lambda _seed, _effort: DisturbanceDetector(DISTURBANCE, {}),
    paper.CARD.name: _paper_ffn,
    **{scorer.blank_card().name: partial(remake, scorer) for scorer in SCORERS},
}
CARDS = {card.name: card for card in (*(recipe.card for recipe in _RECIPES), DISTURBANCE, paper.CARD)}
CARDS |= {scorer.blank_card().name: scorer.blank_card() for scorer in SCORERS}
