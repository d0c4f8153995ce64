"""Plants, and the emulated devices that put them on a real wire."""
