"""Codecs. They do no I/O, so they can be tested at every split point."""
