"""The measures and the report of the `evaluate` command."""
