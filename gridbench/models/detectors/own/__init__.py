"""Detectors of the user's own, each described by a small YAML file."""
