# What the relay publishes.
blocks:
  trips: {gocb_ref: "RelayLD0/LLN0$GO$trips", entries: 1}
points:
  trip: {block: trips, entry: 0, type: boolean}
