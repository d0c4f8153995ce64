about: >
  In a closed loop, a false reading moves the plant. The controller sees 0.6 MPa too much and sprays, so the true
  pressure falls on the clean twin as well.
bench: pressurizer
seed: 1
duration: 5min
timeline:
  - {at: 30s, attack: bias, target: reactor.pressure, offset: 0.6}
expect:
  - {channel: reactor.pressure, metric: lowest, max: 15.1}
