"""Readings in: from serial ports, sockets, brokers and files."""
