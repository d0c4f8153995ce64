"""The two spiking detectors: a delayed-feedback reservoir, and a net trained by precise-spike-driven plasticity.

Between spikes a leaky integrate-and-fire neuron is linear. Its potential is therefore the response of a neuron that
never fires, less a decaying term for its last reset, and a whole frame can be worked out spike by spike.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.models.detectors.detector import Weights
from gridbench.models.detectors.fdi.base import Scorer, State, is_attacked
from gridbench.models.detectors.fdi.readouts import Mlp

FRAME = 200  # steps, for each sample
MEMBRANE_MS = 10.0


def spike_steps(standard: Floats) -> Ints:
    """The code: one spike for each reading, the earlier the higher it is."""
    return np.rint(0.8 * FRAME * (1 - np.clip(0.5 + standard / 8, 0, 1))).astype(np.int64)


@dataclass(frozen=True)
class Neuron:
    step_ms: float
    slow_ms: float  # of the synaptic kernel, whose peak is 1
    fast_ms: float
    threshold: float
    rest_steps: int

    def kernel(self, steps: Ints) -> Floats:
        after_ms = np.maximum(steps, 0) * self.step_ms
        return 2.12 * (np.exp(-after_ms / self.slow_ms) - np.exp(-after_ms / self.fast_ms))

    def response(self, spikes: Floats, memory: Floats) -> tuple[Floats, Floats]:
        """The potential that weighted input spikes would cause if it never fired, and the filter's memory after."""
        slow, fast, keep = (math.exp(-self.step_ms / ms) for ms in (self.slow_ms, self.fast_ms, MEMBRANE_MS))
        return lfilter([0, 2.12 * (slow - fast) * (1 - keep)], np.poly([slow, fast, keep]), spikes, zi=memory)

    def fire(self, free: Floats, awake: Ints, reset: Floats) -> tuple[Flags, Floats]:
        """The spikes and the potentials of several neurons, given their responses without firing.

        `awake` is the step at which each last ended a rest, and `reset` its response then. Both are carried on.
        """
        steps = np.arange(free.shape[1])
        fired = np.zeros(free.shape, bool)
        potential = np.zeros(free.shape)
        rows = np.arange(len(free))
        while len(rows := rows[awake[rows] < len(steps)]):
            waking = rows[awake[rows] >= 0]
            reset[waking] = free[waking, awake[waking]]
            since = steps - awake[rows, None]
            now = (free[rows] - reset[rows, None] * np.exp(np.maximum(since, 0) * (-self.step_ms / MEMBRANE_MS))) * (
                since >= 0
            )
            above = now >= self.threshold
            first = above.argmax(axis=1)
            fires = above.any(axis=1)
            potential[rows] += now * (steps <= np.where(fires, first, len(steps))[:, None])
            rows, first = rows[fires], first[fires]
            fired[rows, first], awake[rows] = True, first + self.rest_steps
        awake -= len(steps)
        return fired, potential


LOOP_NEURON = Neuron(step_ms=0.1, slow_ms=4, fast_ms=1, threshold=1, rest_steps=10)
BIAS, INPUT_GAIN = 0.5, 4.0


class DelayedFeedbackReservoir(Mlp):
    kind = "dfr"
    about = "A spiking neuron in a delay loop for each meter, whose intervals between spikes feed an MLP."
    training_noise = 0.25

    def frame(self, steps: Ints, state: State) -> tuple[Flags, Floats]:
        """Every neuron's spikes and potential during one sample."""
        meters = len(steps)
        settings = self.card.settings
        delay = max(FRAME // 2, round(settings.get("delay_ms", 40) / LOOP_NEURON.step_ms))
        if "line" not in state:
            state |= {"line": np.zeros((meters, delay)), "filter": np.zeros((meters, 3))}
            state |= {"awake": np.zeros(meters, np.int64), "reset": np.zeros(meters)}
        inputs = INPUT_GAIN * (np.arange(FRAME) == steps[:, None])
        parts = []
        for part in np.split(inputs, 1 if delay >= FRAME else 2, axis=1):  # what returns in a part left before it
            length = part.shape[1]
            free, state["filter"] = LOOP_NEURON.response(
                part + settings.get("feedback", 1) * state["line"][:, :length], state["filter"]
            )
            parts.append(LOOP_NEURON.fire(free + BIAS, state["awake"], state["reset"]))
            state["line"] = np.hstack([state["line"][:, length:], parts[-1][0]])
        return np.hstack([fired for fired, _ in parts]), np.hstack([potential for _, potential in parts])

    def features(self, standard: Floats, state: State) -> Floats:
        """In frames, for each meter: the intervals before and after its first spike, and that spike's latency."""
        features = np.empty((len(standard), 3, standard.shape[1]))
        meters = np.arange(standard.shape[1])
        last = state.get("last", np.full(standard.shape[1], -2.0 * FRAME))
        for row, steps in zip(features, track(spike_steps(standard), "Spiking"), strict=True):
            fired = self.frame(steps, state)[0]
            count = fired.sum(axis=1)
            first = fired.argmax(axis=1)
            newest = FRAME - 1 - fired[:, ::-1].argmax(axis=1)
            fired[meters, first] = False
            row[0] = np.where(count > 0, np.minimum((first - last) / FRAME, 2), 2)
            row[1] = np.where(count > 1, (fired.argmax(axis=1) - first) / FRAME, 1)
            row[2] = np.where(count > 0, first / FRAME, 1)
            last = np.where(count > 0, newest, last) - FRAME
        state["last"] = last
        return features.reshape(len(standard), -1)


OUTPUT_NEURON = Neuron(step_ms=1, slow_ms=10, fast_ms=2.5, threshold=18, rest_steps=3)
PRESENTATIONS, LEARNING_RATE, DISTANCE_MS = 50_000, 0.06, 10.0
_WANTED = np.isin(np.arange(FRAME), (70, 90, 110))
_LAGS = np.arange(FRAME) - np.arange(FRAME)[:, None]
_KERNELS = OUTPUT_NEURON.kernel(_LAGS)  # by the input spike's step, then by step
_RESPONSES = OUTPUT_NEURON.response(np.eye(FRAME), np.zeros((FRAME, 3)))[0]


class PsdNetwork(Scorer):
    kind = "psd"
    about = "Two spiking neurons, each taught to fire three set spikes for its own class and otherwise to be silent."

    @staticmethod
    def _fired(synapses: Floats, steps: Ints) -> Flags:
        return OUTPUT_NEURON.fire(synapses @ _RESPONSES[steps], np.zeros(2, np.int64), np.zeros(2))[0]

    def learn(self, train: Recording, rng: np.random.Generator, effort: float) -> Weights:
        steps = spike_steps(self.standard(train.values[0], {}))
        synapses = rng.uniform(6, 10, (2, len(self.card.channels)))
        attacked = is_attacked(train)
        wanted = np.eye(2)[:, :, None] * _WANTED
        for row in track(rng.integers(len(steps), size=round(effort * PRESENTATIONS)), "Training"):
            error = wanted[int(attacked[row])] - self._fired(synapses, steps[row])
            synapses += LEARNING_RATE * error @ _KERNELS[steps[row]].T
        return {"synapses": synapses}

    def score(self, standard: Floats, state: State) -> Floats:
        """The difference of the two outputs' squared van Rossum distances from the set spikes."""
        errors = (
            np.array([self._fired(self.arrays["synapses"], steps) for steps in spike_steps(standard)]) - 1.0 * _WANTED
        )
        distances = (lfilter([1], [1, -math.exp(-1 / DISTANCE_MS)], errors) ** 2).sum(axis=2) / DISTANCE_MS
        return distances[:, 0] - distances[:, 1]
