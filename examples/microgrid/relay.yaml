callable: relay:sag_hz
channels: {bus5_frequency: Hz}
window: 3
rate_hz: 10
output: score
threshold: 0.5
