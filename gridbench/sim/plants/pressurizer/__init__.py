"""A pressurizer under its controller."""
