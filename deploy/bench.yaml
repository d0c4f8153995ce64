# The demo bench, with the broker and the database of docker-compose.yml.
sources:
  grid:   {kind: modbus, map: ninebus, emulate: {plant: ninebus, profile: bench}}
  outlet: {kind: fdr, emulate: {unit_id: 732, switching: {watts: 1500, run: 5s, rest: 10s}}}
  campus: {kind: mqtt, url: "mqtt://mosquitto:1883", topic: fdr/+, payload: fdr, emulate: {unit_id: 1009}}
detectors:
  fault:       {model: ninebus-hardened, source: grid, certify: {losses: 1}}
  plain:       {model: ninebus-plain, source: grid, certify: {losses: 1}}
  guarded:     {model: ninebus-hardened, source: grid, guard: {liars: 1}}
  load:        {model: load-change, source: outlet}
  campus-load: {model: load-change, source: campus}
  monitor:     {model: ninebus-monitor, source: grid}
shadow: probe.yaml
influxdb: {url: "http://influxdb:8086", database: gridbench}
retention: {quota: 20GB}
