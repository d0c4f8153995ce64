"""The records and rules that all share."""
