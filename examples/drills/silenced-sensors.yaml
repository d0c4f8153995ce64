about: Losing two sensors misleads a net trained on clean data. One that is told what is missing holds.
bench: ninebus
seed: 1
duration: 40s
timeline:
  - {at: 5s, for: 30s, attack: drop, target: [grid.q1, grid.q2]}
  - {at: 15s, for: 10s, event: corridor_fault, corridor: 2-3}
expect:
  - {detector: plain, metric: sop, max: 0.6}
  - {detector: fault, metric: sop, min: 0.95}
