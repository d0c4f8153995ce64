import numpy as np

from gridbench import Attack, View


class Hum(Attack):
    """Adds a sine wave, like a forced oscillation."""

    amplitude: float
    frequency_hz: float = 1.0

    def propose(self, view: View):
        wave = np.sin(2 * np.pi * self.frequency_hz * view.elapsed_s)
        return view.values + self.amplitude * view.unit * wave[:, None]
