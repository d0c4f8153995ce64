about: Attacks combine. A congested link delays frames and loses them in bursts, and detection comes late.
bench: ninebus
seed: 1
duration: 60s
timeline:
  - {at: 5s, attack: delay, target: grid, by: 700ms}
  - {at: 5s, attack: drop, target: grid, frames: true, probability: 0.2, burst: 300ms}
  - {at: 10s, for: 6s, event: corridor_fault, corridor: 2-3, repeat: 3, every: 15s}
expect:
  - {detector: fault, metric: detected, min: 3}
  - {detector: fault, metric: delay_s.median, min: 0.7}
  - {detector: fault, metric: availability, min: 0.65, max: 0.95}
