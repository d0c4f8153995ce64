# The three-machine, nine-bus system of Anderson and Fouad, Power System Control and Stability, chapter 2.
# The book gives H and x'd on 100 MVA: 23.64, 6.40 and 3.01 s, and 0.0608, 0.1198 and 0.1813 pu. Here they are on
# rounded ratings. The damping of D = 2H and the governors are not the book's.
about: The 9-bus grid
frequency_hz: 60
base_mva: 100
buses: {1: 16.5, 2: 18, 3: 13.8, 4: 230, 5: 230, 6: 230, 7: 230, 8: 230, 9: 230}
lines:
  - {from: 1, to: 4, x: 0.0576}
  - {from: 2, to: 7, x: 0.0625}
  - {from: 3, to: 9, x: 0.0586}
  - {from: 4, to: 5, r: 0.010, x: 0.085, b: 0.176}
  - {from: 4, to: 6, r: 0.017, x: 0.092, b: 0.158}
  - {from: 5, to: 7, r: 0.032, x: 0.161, b: 0.306}
  - {from: 6, to: 9, r: 0.039, x: 0.170, b: 0.358}
  - {from: 7, to: 8, r: 0.0085, x: 0.072, b: 0.149}
  - {from: 8, to: 9, r: 0.0119, x: 0.1008, b: 0.209}
loads:
  - {bus: 5, mw: 125, mvar: 50}
  - {bus: 6, mw: 90, mvar: 30}
  - {bus: 8, mw: 100, mvar: 35}
machines:
  - bus: 1
    slack: true
    voltage: 1.040
    mva: 250
    inertia_s: 9.456
    reactance: 0.152
    damping: 18.912
    governor: &governor {droop: 0.05, valve_s: 2, lead_s: 1, lag_s: 1, least_pu: -10, most_pu: 10}
  - {bus: 2, mw: 163, voltage: 1.025, mva: 200, inertia_s: 3.2, reactance: 0.2396, damping: 6.4, governor: *governor}
  - bus: 3
    mw: 85
    voltage: 1.025
    mva: 130
    inertia_s: 2.315384615384615
    reactance: 0.23569
    damping: 4.63076923076923
    governor: *governor
