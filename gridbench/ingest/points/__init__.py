"""Reads a device that sends single points, and makes rows of them."""
