# yaml-language-server: $schema=drill.schema.json
about: Does the fault detector still find faults with two sensors silenced, or with noise on the speeds?
bench: bench.yaml
seed: 1
duration: 120s
timeline:
  - {at: 10s, for: 8s, event: corridor_fault, corridor: 1-2}
  - {at: 10s, for: 8s, attack: drop, target: [grid.p1, grid.q2]}
  - {at: 40s, for: 20s, attack: noise, target: grid.omega*, scale: 0.05}
  - {at: 70s, for: 83.33ms, event: bus_fault, bus: 7, trip: 5-7}
  - {at: 80s, event: reclose, line: 5-7}
expect:
  - {detector: fault, metric: sop, min: 0.95}
  - {detector: fault, metric: detected, min: 2}
