about: The islanded microgrid loses its diesel set, and the relay must trip.
bench: bench.yaml
duration: 6s
timeline:
  - {at: 1s, event: island}
  - {at: 3s, event: generator_trip, bus: 4}
expect:
  - {detector: relay, metric: missed_events, max: 0}
  - {detector: relay, metric: false_alarms, max: 0}
  - {action: shed, metric: fired, min: 1}
