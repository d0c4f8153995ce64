"""Recordings and tables, as people really save them."""
