"""The papers' experiments, built from the parts of the bench."""
