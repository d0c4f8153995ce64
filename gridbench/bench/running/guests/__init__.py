"""What is played on a live bench that has no drill of its own: its shadow, and the drills that visit it."""
