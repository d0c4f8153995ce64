"""The ports, servers and brokers through which emulated devices are reached."""
