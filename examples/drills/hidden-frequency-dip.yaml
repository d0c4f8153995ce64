about: >
  A hidden event has a physical cost. The islanded microgrid loses its diesel set, and must shed load. The relay's meter
  is frozen, so it sheds none, and the frequency stays near 59 Hz. Without the attack it is back at 59.8 Hz.
bench: ../microgrid/bench.yaml
seed: 1
passes: 2
duration: 20s
timeline:
  - {at: 2s, event: island}
  - {at: 8s, attack: freeze, target: grid.bus5_frequency}
  - {at: 10s, event: generator_trip, bus: 4}
phases:
  - {name: after, at: 12s}
expect:
  - {action: shed, metric: fired, max: 0}
  - {channel: grid.bus5_frequency, metric: highest, max: 59.2, phase: after}
