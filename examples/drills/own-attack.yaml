about: An attack of your own, from hum.py beside this file. The injector still enforces the budget.
bench: demo
seed: 1
duration: 30s
timeline:
  - {at: 2s, for: 6s, attack: "hum:Hum", target: campus.frequency, amplitude: 1, frequency_hz: 0.2, budget: 0.001}
expect:
  - {detector: campus-load, metric: sop, min: 0.99}
