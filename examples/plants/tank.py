"""A water tank whose level is held by a pump, and which can spring a leak."""

from pydantic import Field

from gridbench import Event, Plant


class Leak(Event):
    litres_per_s: float = Field(4, gt=0)


class Tank(Plant):
    channels = {"level": "m", "inflow": "l/s"}
    rate_hz = 5
    labels = ("normal", "leak")
    events = {"leak": Leak}

    level_m = 2.0

    def step(self, events):
        leak = sum(event.litres_per_s for event in events)
        inflow = 10 + 200 * (2 - self.level_m)
        self.level_m += (inflow - 10 - leak) / 100 / self.rate_hz
        readings = [self.level_m + self.rng.normal(0, 0.001), inflow + self.rng.normal(0, 0.1)]
        return readings, "leak" if leak else "normal"
