about: A drifting meter goes unnoticed at first. Phases show when it starts to matter.
bench: ninebus
seed: 1
duration: 60s
timeline:
  - {at: 0s, attack: ramp, target: grid.q2, slope: 0.003}
phases:
  - {name: early, at: 0s, for: 5s}
  - {name: late, at: 50s}
expect:
  - {detector: fault, phase: early, metric: sop, min: 0.99}
  - {detector: fault, phase: late, metric: sop, max: 0.5}
