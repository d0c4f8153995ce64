"""The 39-bus New England system."""
