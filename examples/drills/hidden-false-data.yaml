about: >
  False data that fits the grid's model leaves the residual test blind, and perfectly stable. The innovation test
  catches it. For a detector of attacks, a changed verdict is the right one.
bench: ieee14
seed: 1
duration: 12s
holds: [grid.inj6, grid.inj9, "grid.inj1?", "grid.flow*-1?"]
timeline:
  - {at: 5s, for: 5s, attack: hidden, target: grid, size: 0.1, name: hidden}
expect:
  - {detector: residual, phase: hidden, metric: sop, min: 1}
  - {detector: residual, phase: hidden, metric: misclassification, min: 0.9}
  - {detector: fdi, phase: hidden, metric: misclassification, max: 0.1}
  - {detector: fdi, metric: misclassification_clean, max: 0.05}
