about: An attack that waits for a fault to begin, and then hides it. Conditions are judged on the clean twin.
bench: ninebus
seed: 1
duration: 40s
timeline:
  - {at: 10s, for: 5s, event: corridor_fault, corridor: 3-1, repeat: 2, every: 15s}
  - {when: {event: corridor_fault}, for: 5s, repeat: 2, attack: iterated, against: fault, goal: hide, budget: 1}
expect:
  - {detector: fault, metric: missed_events, min: 2}
  - {detector: fault, metric: misclassification_clean, max: 0.01}
