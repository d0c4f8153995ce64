"""Ports and client libraries. Each library is touched from one module."""
