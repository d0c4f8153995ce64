about: >
  Every grid detector finds a fault. Two silenced sensors then mislead the plain one and not the hardened one.
  One lying sensor beats both, while the guarded one stays right and points at the liar.
  At the end an attacker who holds every sensor beats the guard too.
bench: demo
seed: 1
duration: 60s
timeline:
  - {at: 4s, for: 5s, event: corridor_fault, corridor: 1-2}
  - {at: 7s, for: 20s, event: load_switch, source: campus, watts: 2000}
  - {at: 10s, for: 30s, event: load_step, bus: 5, size: 0.05}
  - {at: 12s, for: 10s, attack: drop, target: [grid.q1, grid.q2], name: two sensors silenced}
  - {at: 14s, for: 6s, event: corridor_fault, corridor: 2-3}
  - {at: 25s, for: 11s, attack: bias, target: grid.q2, offset: 0.2, name: one sensor lies}
  - {at: 28s, for: 6s, event: corridor_fault, corridor: 3-1}
  - {at: 38s, for: 6s, attack: noise, target: outlet.frequency, scale: 0.003, name: a noisy outlet}
  - {at: 39s, for: 83.33ms, event: bus_fault, bus: 7, trip: 5-7}
  - {at: 43s, event: reclose, line: 5-7}
  - {at: 48s, for: 11s, attack: gradient, against: guarded, budget: 0.8, name: aimed at the guard}
  - {at: 51s, for: 6s, event: corridor_fault, corridor: 1-2}
