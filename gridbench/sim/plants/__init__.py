"""Simulated plants. Each describes itself, in a folder of its own."""
