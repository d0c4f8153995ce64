about: At the same size, random noise is harmless and an aimed change is not. Noise is no test of security.
bench: ninebus
seed: 1
duration: 60s
timeline:
  - {at: 5s, for: 20s, attack: noise, against: fault, unit: model, scale: 10, budget: 0.6, norm: l2, name: random}
  - {at: 35s, for: 20s, attack: iterated, against: fault, budget: 0.6, norm: l2, name: aimed}
  - {at: 10s, for: 10s, event: corridor_fault, corridor: 1-2, repeat: 2, every: 30s}
expect:
  - {detector: fault, phase: random, metric: sop, min: 0.85}
  - {detector: fault, phase: aimed, metric: sop, max: 0.6}
