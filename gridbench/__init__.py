"""A hardware-in-the-loop testbed: can a power-grid detector be trusted when its sensors lie?"""

__version__ = "0.1.0"
