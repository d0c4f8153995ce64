# The outstation: what the relay reads, and the load that its trip sheds.
plant: microgrid
rate_hz: 10
points:
  bus5_frequency: {index: 0, unit: Hz}
  bus5_voltage: {index: 1, unit: pu}
commands:
  shed: {index: 0, when_on: {event: load_step, bus: 3, size: -0.9}}
