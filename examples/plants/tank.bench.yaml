plants:
  tank: {python: "tank:Tank"}
sources:
  plc: {kind: modbus, emulate: {plant: tank}}
