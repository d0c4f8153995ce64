about: An attacker who may silence any two sensors picks the pair that best hides each fault.
bench: ninebus
seed: 1
duration: 65s
timeline:
  - {at: 5s, for: 10s, event: corridor_fault, corridor: 1-2}
  - {at: 25s, for: 10s, event: corridor_fault, corridor: 2-3}
  - {at: 45s, for: 10s, event: corridor_fault, corridor: 3-1}
  - {when: {event: corridor_fault}, for: 10s, repeat: 3, attack: silence, against: fault, budget: 2}
expect:
  - {detector: fault, metric: sop, min: 0.88}
  - {detector: fault, metric: detected, min: 3}
