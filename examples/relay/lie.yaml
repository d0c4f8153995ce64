about: The microgrid is healthy, but the relay's meter reads 1 Hz low for a second.
bench: bench.yaml
duration: 5s
timeline:
  - {at: 2s, for: 1s, attack: bias, target: grid.bus5_frequency, offset: -1}
expect:
  - {detector: relay, metric: false_alarms, max: 0}
