"""One module for each protocol that readings come in by."""
