"""For each failed expectation, the sample that broke it, or why there is none. docs/reports.md has the rules."""
