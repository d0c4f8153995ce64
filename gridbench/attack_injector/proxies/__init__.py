"""Proxies, which pass the attacked twin on to other consumers."""
