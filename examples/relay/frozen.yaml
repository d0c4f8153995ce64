about: The same loss, but the relay's meter is frozen.
bench: bench.yaml
duration: 6s
timeline:
  - {at: 1s, event: island}
  - {at: 2.5s, attack: freeze, target: grid.bus5_frequency}
  - {at: 3s, event: generator_trip, bus: 4}
expect:
  - {detector: relay, metric: missed_events, max: 0}
  - {detector: relay, metric: false_alarms, max: 0}
