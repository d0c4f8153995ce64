"""The names and the settings of the detectors that are made from a case."""

from pydantic import Field

from gridbench.core.settings import Settings

ESTIMATOR, RESIDUAL = CASE_MODELS = "estimator", "estimator-residual"


class Tolerances(Settings):
    """The standard deviations that the estimator allows for, besides the sensors' noise."""

    lines: float = Field(0.02, ge=0.001, le=0.5)
    """Of each branch's data, as a share."""
    instruments: float = Field(0.002, ge=0.0005, le=0.1)
    """Of each instrument's ratio, and of its angle in rad."""
