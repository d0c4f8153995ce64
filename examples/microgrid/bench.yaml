# The built-in microgrid, with a relay that sheds its largest load when the frequency falls below 59.5 Hz.
sources:
  grid: {kind: modbus, emulate: {plant: microgrid}}
detectors:
  relay: {model: relay.yaml, source: grid, should_alarm: {channel: grid.bus5_frequency, below: 59.5}}
actions:
  - {name: shed, alarm: relay, held: 0.1s, event: load_step, bus: 3, size: -0.9}
