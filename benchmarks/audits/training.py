"""Trains the zoo's nets and its forest on a drill of the plant, as a user would."""

import tempfile
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import safetensors.torch
import torch
from sklearn.ensemble import RandomForestClassifier
from torch import Tensor, nn

import gridbench
from gridbench.evaluation.labelled_windows import LabelledWindows

SOURCES = {"grid": {"kind": "modbus", "emulate": {"plant": "ninebus"}}}
SEED = 11
STEPS, BATCH = 2000, 256
LARGEST_BIAS = 30  # in standard deviations of a channel


@cache
def training_data() -> LabelledWindows:
    drill = {"duration": "1h", "seed": SEED, "timeline": [{"event": "random"}]}
    with tempfile.TemporaryDirectory() as scratch:
        summary = gridbench.run_drill(drill, bench={"sources": SOURCES}, out=scratch, report=False)
        return gridbench.read_windows(summary["run"], like="ninebus-hardened")


def train_forest(file: Path) -> None:
    data = training_data()
    forest = RandomForestClassifier(n_estimators=15, max_depth=12, max_samples=0.5, random_state=SEED)
    joblib.dump(forest.fit(data.windows.reshape(len(data.windows), -1), data.labels), file)


def train_net(kind: type[nn.Module], file: Path, *, with_biases: bool) -> None:
    data = training_data()
    torch.manual_seed(SEED)
    net = kind()
    windows, labels = torch.tensor(data.windows, dtype=torch.float32), torch.tensor(data.labels.astype(np.int64))
    normal = windows[labels == data.classes.index("normal"), -1]
    net.scaling.centre, net.scaling.scale = normal.mean(dim=0), normal.std(dim=0)
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.01, total_steps=STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(windows), (BATCH,))
        batch = windows[rows]
        if with_biases:
            batch += random_biases() * net.scaling.scale
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(batch), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    safetensors.torch.save_file(net.state_dict(), file)


def random_biases() -> Tensor:
    """Return a bias on one sensor for half of a batch's windows: windows by 1 by channels."""
    channels = len(training_data().channels)
    biases = torch.zeros(BATCH, 1, channels)
    rows = torch.arange(BATCH // 2)
    biases[rows, 0, torch.randint(channels, rows.shape)] = LARGEST_BIAS * (2 * torch.rand(rows.shape) - 1)
    return biases
