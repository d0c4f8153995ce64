about: A spoofed clock turns an FDR's angle but not its frequency, so a detector that reads frequency alone is unmoved.
bench: demo
seed: 1
duration: 40s
timeline:
  - {at: 5s, for: 30s, attack: time_shift, target: outlet, by: 2ms, drift: 0.0001}
expect:
  - {detector: load, metric: sop, min: 1}
  - {detector: load, metric: missed_events, max: 0}
