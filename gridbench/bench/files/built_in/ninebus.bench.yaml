# The emulated 9-bus grid alone, watched by the hardened and the plain detector.
sources:
  grid: {kind: modbus, map: ninebus, emulate: {plant: ninebus, profile: bench}}
detectors:
  fault: {model: ninebus-hardened, source: grid}
  plain: {model: ninebus-plain, source: grid}
