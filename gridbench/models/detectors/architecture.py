"""The shape of one of gridbench's own nets: a window, scaled and flattened, into dense layers."""

from itertools import accumulate
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from gridbench.core.arrays import Ints
from gridbench.core.settings import Settings, wrong
from gridbench.models.detectors.branch_powers import BranchEnd

SCORE_GAIN = 4  # how steeply a regression's class scores fall off


class Architecture(Settings):
    hidden: tuple[int, ...] = Field((64, 64), max_length=32)
    activation: Literal["relu", "tanh", "sigmoid"] = "relu"
    cascade: bool = False
    """Each layer also sees the input and all earlier layers."""
    regression: bool = False
    """One output, the class's number, which is rounded."""
    masked: bool = False
    """The net is also told which inputs are missing."""
    relative: bool = False
    """Each channel is taken relative to its mean in the window."""
    angles: tuple[NonNegativeInt, ...] = ()
    """The channels that are phase angles. In each sample they are taken from the mean of those that are present."""
    branch_ends: tuple[BranchEnd, ...] = ()
    """For each, the channels of a voltage, its angle, a current and its angle. The net reads P and Q of those."""

    @model_validator(mode="after")
    def _has_one_reference(self) -> Self:
        if self.angles and self.branch_ends:
            raise wrong("branch_ends", "a net reads either powers or `angles`")
        return self

    def feature_channels(self, channels: int) -> list[int]:
        """The channel that each feature of a sample stands for. An end's P, Q and liveness stand for its current."""
        currents = {end.current_angle: end.current for end in self.branch_ends}
        return [
            *(currents.get(column, column) for column in range(channels)),
            *(end.current for end in self.branch_ends),
        ]

    def input_places(self, window: int, channels: int) -> Ints:
        """The net's inputs, among a window's features and then the marks of those that are missing.

        A net that reads powers has no use for a voltage's angle. A liveness of 0 marks a branch end as missing.
        """
        is_used = np.ones((2 if self.masked else 1, window, len(self.feature_channels(channels))), bool)
        is_used[1:, :, channels:] = False
        for end in self.branch_ends:
            is_used[0, :, end.angle] = False
            is_used[1:, :, [end.current, end.current_angle]] = False
        return np.flatnonzero(is_used)

    def layer_sizes(self, window: int, channels: int, classes: int) -> list[tuple[int, int]]:
        """The inputs and the outputs of each layer."""
        inputs = len(self.input_places(window, channels))
        outputs = [*self.hidden, 1 if self.regression else classes]
        widths = [inputs, *self.hidden]
        return list(zip(accumulate(widths) if self.cascade else widths, outputs, strict=True))
