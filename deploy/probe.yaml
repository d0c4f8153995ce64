# The shadow of bench.yaml.
about: Noise, a lost sensor and a small aimed change in turn. Sound detectors on a grid that they know keep an SOP near 1.
duration: 30s
timeline:
  - {at: 0s, for: 8s, attack: noise, target: grid, against: fault, unit: model, scale: 0.05, name: noise}
  - {at: 0s, for: 8s, attack: noise, target: [outlet.frequency, campus.frequency], scale: 0.0002, name: noisy outlets}
  - {at: 10s, for: 8s, attack: drop, target: grid.q2, name: a lost sensor}
  - {at: 20s, for: 8s, attack: gradient, against: fault, budget: 0.2, name: an aimed change}
