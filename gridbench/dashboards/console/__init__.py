"""The built-in console of a live run."""
