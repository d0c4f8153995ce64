about: >
  A faked alarm has a physical cost. One meter reads 0.7 Hz low for a second, so the relay sheds 0.7 MW of load from a
  healthy microgrid, which then sends the power that it has left over to the main grid.
bench: ../microgrid/bench.yaml
seed: 1
passes: 2
duration: 15s
timeline:
  - {at: 5s, for: 1s, attack: bias, target: grid.bus5_frequency, offset: -0.7}
phases:
  - {name: before, for: 5s}
  - {name: after, at: 8s}
expect:
  - {action: shed, metric: fired, min: 1}
  - {channel: grid.bus5_frequency, metric: lowest, min: 59.9}
  - {channel: grid.gen1_p, metric: lowest, min: 0.3, phase: before}
  - {channel: grid.gen1_p, metric: highest, max: -0.2, phase: after}
