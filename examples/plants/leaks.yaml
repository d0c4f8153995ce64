about: Twenty leaks, to train a detector on.
bench: tank.bench.yaml
duration: 10min
timeline:
  - {at: 10s, for: 12s, repeat: 20, every: 30s, event: leak, litres_per_s: 3}
