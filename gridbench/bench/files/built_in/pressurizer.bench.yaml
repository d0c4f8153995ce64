# A hypothetical pressurizer under its PI controller, with textbook values.
sources:
  reactor: {kind: modbus, map: pressurizer, emulate: {plant: pressurizer, profile: untuned}}
