"""Eight unlike detectors for the `ninebus` plant. Each is made in a folder of its own, with a bench file."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import nets
import numpy as np
import rules
import safetensors.torch
import torch
from torch import Tensor, nn
from training import SOURCES, train_forest, train_net

from gridbench.core.arrays import Floats, Ints
from gridbench.core.settings import write_yaml
from gridbench.models import files
from gridbench.models.detectors.architecture import Architecture
from gridbench.models.detectors.torch_network import Network
from gridbench.models.robustness.guard import Guard

HARDENED = "ninebus-hardened"
CARD = files.read_card(files.locate(HARDENED))  # all eight read its channels and its window


@dataclass(frozen=True)
class Member:
    entry: dict[str, object]  # in the bench file, but for its source
    classify: Callable[[Floats], Ints]  # from windows by samples by channels to places in `classes`
    module: nn.Module | None = None  # from such windows to logits, if it has gradients
    classes: tuple[str, ...] = CARD.classes
    window: int = CARD.window


class HardenedNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        architecture = Architecture.model_validate(CARD.settings)
        self.network = Network(architecture, CARD.window, len(CARD.channels), len(CARD.classes))
        self.network.load_state_dict(safetensors.torch.load_file(files.locate(HARDENED) / files.WEIGHTS_FILE))
        self.requires_grad_(False)

    def forward(self, windows: Tensor) -> Tensor:
        return self.network(self.network.scaled(windows))


def dense(folder: Path) -> Member:
    detector = files.load(HARDENED)
    return Member({"model": HARDENED}, lambda windows: detector.probabilities(windows).argmax(axis=1), HardenedNet())


def guarded(folder: Path) -> Member:
    """Return the guarded net. PGD follows the bare net's gradient, and the guard judges the result."""
    detector = Guard(liars=1).around(files.load(HARDENED))
    entry = {"model": HARDENED, "guard": {"liars": 1}}
    return Member(entry, lambda windows: detector.probabilities(windows).argmax(axis=1), HardenedNet())


def own_net(kind: type[nn.Module], folder: Path, *, with_biases: bool = False) -> Member:
    weights = folder / "weights.safetensors"
    if not weights.exists():
        train_net(kind, weights, with_biases=with_biases)
    net = kind().eval().requires_grad_(False)
    net.load_state_dict(safetensors.torch.load_file(weights))
    shutil.copy(nets.__file__, folder)
    entry = write_card(folder, torch=f"nets:{kind.__name__}", weights=weights.name)
    return Member(entry, lambda windows: net(torch.tensor(windows, dtype=torch.float32)).numpy().argmax(axis=1), net)


def forest(folder: Path) -> Member:
    file = folder / "forest.joblib"
    if not file.exists():
        train_forest(file)
    trees = joblib.load(file)
    entry = write_card(folder, sklearn=file.name)
    return Member(entry, lambda windows: trees.predict(windows.reshape(len(windows), -1)))


def threshold(folder: Path) -> Member:
    shutil.copy(rules.__file__, folder)
    entry = write_card(folder, callable="rules:excess", output="score", threshold=0)
    return Member(entry, lambda windows: np.where(rules.excess(windows) > 0, 1, 0), classes=("normal", "alarm"))


def band(folder: Path) -> Member:
    shutil.copy(rules.__file__, folder)
    return Member(write_card(folder, callable="rules:banded"), lambda windows: rules.banded(windows).argmax(axis=1))


def write_card(folder: Path, **settings: object) -> dict[str, object]:
    """Write the model's YAML file, and return the bench's entry for it."""
    return {"model": write_yaml(folder / "model.yaml", {"like": HARDENED, **settings}).name}


MAKERS = {
    "dense": dense,
    "cnn": partial(own_net, nets.Convolutional),
    "gru": partial(own_net, nets.Recurrent),
    "forest": forest,
    "threshold": threshold,
    "bias-trained": partial(own_net, nets.Convolutional, with_biases=True),
    "band": band,
    "guarded": guarded,
}


def make(name: str, folder: Path) -> tuple[Member, Path]:
    """Return a detector and its bench file. A model that has been trained in the folder is used again."""
    folder.mkdir(parents=True, exist_ok=True)
    member = MAKERS[name](folder)
    bench = {"sources": SOURCES, "detectors": {name: member.entry | {"source": "grid"}}}
    return member, write_yaml(folder / "bench.yaml", bench)
