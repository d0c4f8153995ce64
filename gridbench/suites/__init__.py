"""Suites: several drills, perhaps on several seeds, with one verdict and one report."""
