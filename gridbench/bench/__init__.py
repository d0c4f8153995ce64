"""Bench and drill files, the pipeline, and scoring."""
