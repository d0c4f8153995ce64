about: A jammer lowers the SNR of a wireless link. How many frames survive depends on the receiver.
bench: ninebus
seed: 1
duration: 60s
timeline:
  - {at: 0s, for: 30s, attack: radio, target: grid, receiver: lmmse, snr_db: 30, name: linear}
  - {at: 30s, for: 30s, attack: radio, target: grid, receiver: sphere, snr_db: 30, name: sphere}
expect:
  - {detector: fault, phase: linear, metric: availability, max: 0.85}
  - {detector: fault, phase: sphere, metric: availability, min: 0.9}
