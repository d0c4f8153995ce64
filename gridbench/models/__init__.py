"""Detectors: their networks, files and training."""
