about: A detector that hears nothing is not stable. Absent verdicts count as changed and as wrong.
bench: ninebus
seed: 1
duration: 30s
timeline:
  - {at: 10s, for: 10s, attack: drop, target: grid, name: blackout}
  - {at: 12s, for: 5s, event: corridor_fault, corridor: 1-2}
expect:
  - {detector: fault, phase: blackout, metric: sop, max: 0}
  - {detector: fault, phase: blackout, metric: availability, max: 0}
  - {detector: fault, metric: missed_events, min: 1}
