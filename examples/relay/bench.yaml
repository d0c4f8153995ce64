# The built-in microgrid, with an under-frequency relay that is a program of its own.
sources:
  grid: {kind: modbus, emulate: {plant: microgrid}, proxy: "tcp://127.0.0.1:1502"}
detectors:
  relay:
    source: grid
    external: {command: load_step}
    launch: [python3, relay.py, modbus, 1502]
    should_alarm: {channel: grid.bus5_frequency, below: 59.5, for: 0.2s, within: 1s}
