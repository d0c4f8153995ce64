"""Detectors of false-data injection on the 14-bus grid, after Hamedani, Zhou, Bai and Liu (2019)."""
