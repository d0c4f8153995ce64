"""From verdicts to scores, and the summary of a run."""
