"""The one path from samples to verdicts, under any clock."""
