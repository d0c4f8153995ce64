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
