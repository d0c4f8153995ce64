# The 14-bus grid, watched by the default detector of false data and by the state estimator's own test.
sources:
  grid: {kind: modbus, map: ieee14, emulate: {plant: ieee14}}
detectors:
  fdi:      {model: ieee14-innovation, source: grid}
  residual: {model: ieee14-residual, source: grid}
