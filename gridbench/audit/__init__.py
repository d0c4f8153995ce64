"""The audit: a search for the smallest attack that breaks each detector, confirmed by drills."""
