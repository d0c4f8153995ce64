# The built-in microgrid, with an under-frequency relay that reads DNP3 and trips by GOOSE.
sources:
  rtu: {kind: dnp3, emulate: {plant: microgrid}, map: rtu-map.yaml, writable: true, proxy: "tcp://127.0.0.1:20001"}
  ied: {kind: goose, url: "listen+udp://127.0.0.1:6186", map: ied-map.yaml}
detectors:
  relay:
    source: rtu
    external: {point: ied.trip}
    launch: [python3, relay.py, 20001, 6186]
    should_alarm: {channel: rtu.bus5_frequency, below: 59.5, for: 0.2s, within: 1s}
actions:
  - {name: shed, alarm: relay, write: {point: rtu.shed, value: 1}}
