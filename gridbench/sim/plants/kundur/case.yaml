# The two-area system of Kundur, Power System Stability and Control (1994), example 12.6, with the book's bus numbers.
about: Kundur's two-area grid
frequency_hz: 60
base_mva: 100
dynamics: machines.dyr
buses: {1: 20, 2: 20, 3: 20, 4: 20, 5: 230, 6: 230, 7: 230, 8: 230, 9: 230, 10: 230, 11: 230}
lines:
  # Each transformer has 0.15 pu on 900 MVA.
  - {from: 1, to: 5, x: 0.016667}
  - {from: 2, to: 6, x: 0.016667}
  - {from: 3, to: 11, x: 0.016667}
  - {from: 4, to: 10, x: 0.016667}
  # Each kilometre of line has r = 0.0001, x = 0.001 and b = 0.00175 pu.
  - {from: 5, to: 6, r: 0.0025, x: 0.025, b: 0.04375}
  - {from: 6, to: 7, r: 0.001, x: 0.01, b: 0.0175}
  - {from: 7, to: 8, r: 0.011, x: 0.11, b: 0.1925}
  - {from: 7, to: 8, r: 0.011, x: 0.11, b: 0.1925}
  - {from: 8, to: 9, r: 0.011, x: 0.11, b: 0.1925}
  - {from: 8, to: 9, r: 0.011, x: 0.11, b: 0.1925}
  - {from: 9, to: 10, r: 0.001, x: 0.01, b: 0.0175}
  - {from: 10, to: 11, r: 0.0025, x: 0.025, b: 0.04375}
loads:
  - {bus: 7, mw: 967, mvar: 100}
  - {bus: 9, mw: 1767, mvar: 100}
shunts:
  - {bus: 7, mvar: 200}
  - {bus: 9, mvar: 350}
machines:
  - {bus: 1, mw: 700, voltage: 1.03, mva: 900}
  - {bus: 2, mw: 700, voltage: 1.01, mva: 900}
  - {bus: 3, slack: true, voltage: 1.03, mva: 900}
  - {bus: 4, mw: 700, voltage: 1.01, mva: 900}
island: [1, 2, 5, 6, 7]
