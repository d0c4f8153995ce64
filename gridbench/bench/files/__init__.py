"""Bench files and drill files."""
