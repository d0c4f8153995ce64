# The emulated grid over Modbus, with no detector yet. `gridbench train --bench microgrid` makes one.
sources:
  grid: {kind: modbus, emulate: {plant: microgrid}}
