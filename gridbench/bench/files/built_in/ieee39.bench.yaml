# The emulated grid over Modbus, with no detector yet. `gridbench train --bench ieee39` makes one.
sources:
  grid: {kind: modbus, emulate: {plant: ieee39}}
