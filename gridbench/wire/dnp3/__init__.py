"""DNP3 (IEEE 1815) over TCP: analog and binary inputs, their events, and commands."""
