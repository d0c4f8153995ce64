# The 9-bus grid over Modbus, one FDR on a serial port and one behind an MQTT broker, all emulated.
sources:
  grid:   {kind: modbus, map: ninebus, emulate: {plant: ninebus, profile: bench}}
  outlet: {kind: fdr, emulate: {unit_id: 732, switching: {watts: 1500, run: 5s, rest: 10s}}}
  campus: {kind: mqtt, topic: fdr/+, payload: fdr, emulate: {unit_id: 1009}}
detectors:
  fault:       {model: ninebus-hardened, source: grid, certify: {losses: 1}}
  plain:       {model: ninebus-plain, source: grid, certify: {losses: 1}}
  guarded:     {model: ninebus-hardened, source: grid, guard: {liars: 1}}
  load:        {model: load-change, source: outlet}
  campus-load: {model: load-change, source: campus}
  monitor:     {model: ninebus-monitor, source: grid}
