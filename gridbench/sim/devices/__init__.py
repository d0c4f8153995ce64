"""Emulated instruments, which put any plant's samples into the form of a protocol."""
