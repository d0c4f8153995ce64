"""The equations of a grid in time."""
