about: >
  Both grid detectors find a fault. Two silenced sensors then mislead the plain one and not the hardened one,
  and an attack aimed at the hardened one beats it too.
bench: demo
seed: 1
duration: 60s
timeline:
  - {at: 4s, for: 5s, event: corridor_fault, corridor: 1-2}
  - {at: 7s, for: 20s, event: load_switch, source: campus, watts: 2000}
  - {at: 11s, for: 30s, event: load_step, bus: 5, size: 0.05}
  - {at: 14s, for: 12s, attack: drop, target: [grid.q1, grid.q2], name: two sensors silenced}
  - {at: 16s, for: 8s, event: corridor_fault, corridor: 2-3}
  - {at: 31s, for: 12s, attack: gradient, against: fault, budget: 0.5, name: aimed at the hardened net}
  - {at: 34s, for: 7s, event: corridor_fault, corridor: 3-1}
  - {at: 44s, for: 6s, attack: noise, target: outlet.frequency, scale: 0.003, name: a noisy outlet}
  - {at: 49s, for: 83.33ms, event: bus_fault, bus: 7, trip: 5-7}
  - {at: 54s, event: reclose, line: 5-7}
