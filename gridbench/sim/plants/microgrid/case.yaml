# A made-up campus on a 12.47 kV ring, which imports about 0.4 MW. Its constants are typical, and of no real site.
about: A microgrid with two batteries, solar and a diesel set
frequency_hz: 60
base_mva: 1
dynamics: diesel.dyr
buses: {1: 12.47, 2: 12.47, 3: 12.47, 4: 12.47, 5: 12.47, 6: 12.47, 7: 12.47, 8: 12.47}
main_grid: {bus: 1, short_circuit_mva: 50}
lines:
  - {from: 1, to: 2, x: 0.001}    # the breaker
  - {from: 2, to: 3, r: 0.002, x: 0.005}
  - {from: 3, to: 4, r: 0.003, x: 0.007}
  - {from: 4, to: 5, r: 0.002, x: 0.005}
  - {from: 5, to: 6, r: 0.003, x: 0.008}
  - {from: 6, to: 7, r: 0.002, x: 0.004}
  - {from: 7, to: 8, r: 0.002, x: 0.006}
  - {from: 8, to: 2, r: 0.002, x: 0.005}
loads_hold: power
loads:
  - {bus: 3, mw: 0.8, mvar: 0.2}
  - {bus: 5, mw: 0.6, mvar: 0.15}
  - {bus: 8, mw: 0.6, mvar: 0.15}
machines:
  - {bus: 4, mw: 0.5, mvar: 0.15, mva: 1}
inverters:
  - {bus: 2, kind: grid_forming, mw: 0.4, mvar: 0.2, mva: 1.2, droop: 0.03, filter_s: 0.05, reactance: 0.15}
  - {bus: 6, kind: grid_forming, mw: 0.2, mvar: 0.1, mva: 0.6, droop: 0.04, filter_s: 0.05, reactance: 0.15}
  - {bus: 7, kind: grid_following, mw: 0.5, mva: 0.6}
island: [2, 3, 4, 5, 6, 7, 8]
