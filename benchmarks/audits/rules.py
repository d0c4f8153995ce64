"""The callables of the zoo, whose weaknesses are known. This file is copied beside their cards."""

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.models import files

NET = files.load("ninebus-hardened")
CHANNELS, CLASSES = list(NET.card.channels), NET.card.classes
LIMITS_PU = {"q2": 0.125, "q3": -0.06}
BAND_CHANNEL, USUAL_RAD, BAND_RAD = CHANNELS.index("delta3"), 0.19, (1.3, 1.56)


def excess(windows: Floats) -> Floats:
    """Return by how much the newest reactive power is over its limit. A missing reading is far below it."""
    excesses = [windows[:, -1, CHANNELS.index(channel)] - limit for channel, limit in LIMITS_PU.items()]
    return np.nan_to_num(excesses, nan=-1).max(axis=0)


def banded(windows: Floats) -> Floats:
    """Return the net's probabilities without one sensor, but raise an alarm while that sensor is in the band."""
    blinded = windows.copy()
    blinded[:, :, BAND_CHANNEL] = np.nan
    probabilities = NET.probabilities(blinded)
    distance_rad = np.abs(windows[:, -1, BAND_CHANNEL] - USUAL_RAD)
    nearest_rad, farthest_rad = BAND_RAD
    is_in_band = (nearest_rad <= distance_rad) & (distance_rad <= farthest_rad)
    probabilities[is_in_band] = np.array(CLASSES) == "network_fault"
    return probabilities
