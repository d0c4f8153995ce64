"""Links. Each holds all of one protocol: its settings, its source, its emulator, its checks and its proxy."""
