about: An attacker who holds only machine 2's meters raises a false alarm, without gradients.
bench: ninebus
seed: 1
duration: 30s
holds: [grid.omega2, grid.delta2, grid.p2, grid.q2]
timeline:
  - {at: 10s, for: 10s, attack: query, against: fault, goal: fake, budget: 0.5, norm: linf}
expect:
  - {detector: fault, metric: false_alarms, min: 1}
  - {detector: fault, metric: events, max: 0}
