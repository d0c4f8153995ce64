"""Linear state estimation on a grid's phasors: detectors that are made from the case alone."""
