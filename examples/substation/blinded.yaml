about: The same loss. The frequency on the wire is true, but it is marked as invalid, so the relay will not use it.
bench: bench.yaml
duration: 6s
timeline:
  - {at: 1s, event: island}
  - {at: 2.5s, attack: quality, mark: invalid, target: rtu.bus5_frequency}
  - {at: 3s, event: generator_trip, bus: 4}
expect:
  - {detector: relay, metric: missed_events, max: 0}
  - {detector: relay, metric: false_alarms, max: 0}
