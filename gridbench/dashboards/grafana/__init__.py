"""Grafana dashboards and alert rules, built from code."""
