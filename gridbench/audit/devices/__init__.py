"""The audit of a device under test, in real time."""
