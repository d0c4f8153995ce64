"""Compares two runs, suites or audits."""
