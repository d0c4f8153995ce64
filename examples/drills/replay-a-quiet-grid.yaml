about: Replaying true data beats any detector that only judges the data. Every frame is valid, and the fault is unseen.
bench: ninebus
seed: 1
duration: 40s
timeline:
  - {at: 15s, for: 20s, attack: replay, target: grid, back: 10s}
  - {at: 20s, for: 10s, event: corridor_fault, corridor: 1-2}
expect:
  - {detector: fault, metric: detected, max: 0}
  - {detector: fault, metric: availability, min: 1}
