# yaml-language-server: $schema=bench.schema.json
# To read hardware, replace a source's `emulate` by a `url`. `gridbench doctor bench.yaml` checks the links.
sources:
  grid: {kind: modbus, map: ninebus, emulate: {plant: ninebus, profile: bench}}   # url: tcp://HOST:502
  outlet: {kind: fdr, emulate: {switching: {watts: 1500}}}                        # url: /dev/ttyUSB0
detectors:
  fault: {model: ninebus-hardened, source: grid}
  load: {model: load-change, source: outlet}
shadow: probe.yaml   # loops while the bench monitors, so that there is always an SOP; it sets off no action
# influxdb: {url: "http://127.0.0.1:8086", database: gridbench}
