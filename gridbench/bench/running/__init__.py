"""A run, and the three clocks that can drive it."""
