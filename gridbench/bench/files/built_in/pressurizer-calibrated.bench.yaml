# The same, with its spray fitted to the threshold of McKenzie, Tarman and Lamb (2020).
sources:
  reactor: {kind: modbus, map: pressurizer, emulate: {plant: pressurizer, profile: calibrated}}
