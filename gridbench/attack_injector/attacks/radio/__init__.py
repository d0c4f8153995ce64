"""Telemetry over a jammed wireless link."""
