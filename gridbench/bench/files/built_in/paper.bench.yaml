# The plant and the 30-input net of Martinsen and others (2022).
sources:
  grid: {kind: modbus, map: ninebus, emulate: {plant: ninebus, profile: paper}}
detectors:
  fault: {model: paper-ffn, source: grid}
