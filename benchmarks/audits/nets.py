"""The torch modules of the zoo. This file is copied beside their cards, as a user's would lie there."""

import torch
from torch import Tensor, nn

CHANNELS, WINDOW, CLASSES = 11, 10, 5


class Scaling(nn.Module):
    """Scale each channel, and put a missing value in the middle of its range."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(CHANNELS))
        self.register_buffer("scale", torch.ones(CHANNELS))

    def forward(self, windows: Tensor) -> Tensor:
        return ((windows - self.centre) / self.scale).nan_to_num(0.0)


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scaling = Scaling()
        self.layers = nn.Sequential(
            nn.Conv1d(CHANNELS, 24, kernel_size=4, stride=2),
            nn.ReLU(),
            nn.Conv1d(24, 24, kernel_size=3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(48, CLASSES),
        )

    def forward(self, windows: Tensor) -> Tensor:
        return self.layers(self.scaling(windows).swapaxes(1, 2))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.scaling = Scaling()
        self.gru = nn.GRU(CHANNELS, 16, batch_first=True)
        self.readout = nn.Linear(16, CLASSES)

    def forward(self, windows: Tensor) -> Tensor:
        states, _ = self.gru(self.scaling(windows))
        return self.readout(states[:, -1])
