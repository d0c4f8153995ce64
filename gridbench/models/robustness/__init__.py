"""Searches for what misleads a detector, and proofs that nothing does."""
