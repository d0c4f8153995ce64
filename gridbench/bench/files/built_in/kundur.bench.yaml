# The emulated grid over Modbus, with no detector yet. `gridbench train --bench kundur` makes one.
sources:
  grid: {kind: modbus, emulate: {plant: kundur}}
