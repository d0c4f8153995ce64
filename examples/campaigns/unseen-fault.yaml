about: The chance that a corridor fault goes unseen, against the attacker's budget and the sensors that it holds.
runs: 240
design: lhs
seed: 1
drill:
  bench: ninebus
  duration: 4s
  timeline:
    - {at: 2s, for: 2s, event: corridor_fault, corridor: {choice: [1-2, 2-3, 3-1], branch: false}}
    - at: 1s
      attack: iterated
      goal: hide
      steps: 5
      norm: linf
      against: {name: detector, choice: {plain: plain, hardened: fault}}
      budget: {name: budget, uniform: [0, 1]}
      target:
        name: sensors
        choice:
          2: [grid.p2, grid.q2]
          6: [grid.p*, grid.q*]
          11: grid
outcome:
  detector: {name: detector, choice: {plain: plain, hardened: fault}}
  metric: missed_events
  min: 1
