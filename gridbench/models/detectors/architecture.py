"""The shape of one of gridbench's own nets: a window, scaled and flattened, into dense layers."""

from itertools import accumulate
from typing import Literal

from pydantic import Field, NonNegativeInt

from gridbench.core.settings import Settings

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

    def layer_sizes(self, window: int, channels: int, classes: int) -> list[tuple[int, int]]:
        """The inputs and the outputs of each layer."""
        inputs = window * channels * (2 if self.masked else 1)
        outputs = [*self.hidden, 1 if self.regression else classes]
        widths = [inputs, *self.hidden]
        return list(zip(accumulate(widths) if self.cascade else widths, outputs, strict=True))
