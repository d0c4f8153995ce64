sources:
  grid:
    kind: modbus
    emulate: {plant: ninebus}
  outlet:
    kind: fdr
    emulate: {}
detectors:
  fault:
    model: ninebus-hardened
    source: grid
    certify: {losses: 1}
actions:
- {name: shed, alarm: fault, held: 0.2, event: load_step, source: grid, bus: 5, size: -0.1}
