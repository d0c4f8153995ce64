"""Kundur's two-area system."""
