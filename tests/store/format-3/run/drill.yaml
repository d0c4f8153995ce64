bench: bench.yaml
seed: 1
duration: 3.0
timeline:
- {at: 1.5, for: 1.0, event: corridor_fault, source: grid, corridor: 1-2}
- at: 1.0
  for: 0.5
  attack: bias
  target: [outlet.frequency]
  offset: 0.25
- at: 2.0
  for: 0.5
  attack: drop
  target: [grid.q2]
expect:
- {detector: fault, metric: detected, min: 1.0}
