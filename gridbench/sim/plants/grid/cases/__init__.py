"""Grid cases: their data, the files that they come from, and their power flows."""
