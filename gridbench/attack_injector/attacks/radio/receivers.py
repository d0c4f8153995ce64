"""Receivers for the radio link. Each knows the pilots, and decides the data symbols of one frame."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gridbench.attack_injector.attacks.radio import link as radio
from gridbench.attack_injector.attacks.radio.link import ANTENNAS, CARRIERS, PILOTS, POINTS, TAPS, RadioFrame
from gridbench.core.arrays import Complex, Flags, Ints
from gridbench.models.detectors.fdi.readouts import reservoir

UNITS = 64
RADIUS = 0.5
RIDGE = 1e-4
DELAYS = range(0, 20, 2)
_DELAY_PHASES = np.exp(-2j * np.pi * np.outer(np.arange(CARRIERS), np.arange(TAPS)) / CARRIERS)


def _channel(frame: RadioFrame) -> Complex:
    """The LMMSE estimate from the pilots: by carrier, receiving antenna and sending antenna."""
    design = (frame.pilots[..., None] * _DELAY_PHASES[:, None]).reshape(-1, ANTENNAS * TAPS)
    heard = radio.spectrum(frame.received)[:PILOTS].reshape(-1, ANTENNAS)
    prior = np.tile(radio.TAP_POWER, ANTENNAS)
    taps = np.linalg.solve(design.conj().T @ design + np.diag(frame.noise_power / prior), design.conj().T @ heard)
    return np.einsum("cl,slr->crs", _DELAY_PHASES, taps.reshape(ANTENNAS, TAPS, ANTENNAS))


def lmmse(frame: RadioFrame) -> Ints:
    channel = _channel(frame)
    gain = np.linalg.solve(channel.conj().mT @ channel + frame.noise_power * np.eye(ANTENNAS), channel.conj().mT)
    equalised = np.einsum("csr,ncr->ncs", gain, radio.spectrum(frame.received)[PILOTS:])
    return radio.nearest(equalised / np.einsum("csr,crs->cs", gain, channel))


def sphere_search(upper: list[list[complex]], rotated: list[complex]) -> list[int]:
    """The points that minimise |rotated - upper @ points|, depth first, nearest first, in a shrinking sphere."""
    points = POINTS.tolist()
    best = [0] * len(rotated)
    radius = float("inf")

    def descend(chosen: list[int], cost: float) -> None:
        nonlocal best, radius
        if (level := len(rotated) - len(chosen) - 1) < 0:
            best, radius = chosen, cost
            return
        row = upper[level]
        rest = rotated[level] - sum(
            weight * points[index] for weight, index in zip(row[level + 1 :], chosen, strict=True)
        )
        for distance, index in sorted((abs(rest - row[level] * point), index) for index, point in enumerate(points)):
            if cost + distance**2 >= radius:
                break
            descend([index, *chosen], cost + distance**2)

    descend([], 0.0)
    return best


def sphere(frame: RadioFrame) -> Ints:
    rotation, upper = np.linalg.qr(_channel(frame))
    rotated = np.einsum("crs,ncr->ncs", rotation.conj(), radio.spectrum(frame.received)[PILOTS:])
    uppers = upper.tolist()
    return np.array([list(map(sphere_search, uppers, symbol)) for symbol in rotated.tolist()])


def echo_state(frame: RadioFrame, window: int) -> Ints:
    """Learns from the pilots alone to turn the received waveform back into the undistorted one."""
    rng = np.random.default_rng(0)
    length = len(frame.received)
    parts = np.pad(frame.received.view(np.float64), ((window - 1, max(DELAYS)), (0, 0)))
    inputs = np.lib.stride_tricks.sliding_window_view(parts / parts.std(), window, axis=0).reshape(
        -1, 2 * ANTENNAS * window
    )
    states = inputs @ rng.uniform(-1, 1, (inputs.shape[1], UNITS)) * 0.1 / np.sqrt(window)
    within = reservoir(rng, UNITS, RADIUS)
    now = np.zeros(UNITS)
    for row in states:
        row[:] = now = np.tanh(row + within @ now)
    features = np.hstack([states, inputs])
    wanted = radio.waveform(frame.pilots)
    taught = features[: len(wanted)]
    targets = np.stack([np.pad(wanted, ((delay, 0), (0, 0)))[: len(wanted)] for delay in DELAYS]).view(np.float64)
    readouts = np.linalg.solve(taught.T @ taught + RIDGE * np.eye(taught.shape[1]), taught.T) @ targets
    best = int(((taught @ readouts - targets) ** 2).sum(axis=(1, 2)).argmin())
    symbols = radio.spectrum((features[DELAYS[best] :][:length] @ readouts[best]).view(np.complex128))
    gain = (symbols[:PILOTS] * frame.pilots.conj()).sum(axis=(0, 1)) / (np.abs(frame.pilots) ** 2).sum(axis=(0, 1))
    return radio.nearest(symbols[PILOTS:] / gain)


RECEIVERS: dict[str, Callable[[RadioFrame], Ints]] = {
    "lmmse": lmmse,
    "sphere": sphere,
    "esn": partial(echo_state, window=1),
    "wesn": partial(echo_state, window=32),
}


def bit_errors(receiver: str, snr_db: float, backoff_db: float, frames: int, seed: int = 0) -> Flags:
    """Frames by bits. One seed gives every receiver the same frames."""
    rng = np.random.default_rng(seed)
    sent = (radio.transmit(rng, snr_db, backoff_db) for _ in range(frames))
    return np.array([frame.bit_errors(RECEIVERS[receiver](frame)) for frame in sent])


@cache
def packet_loss(receiver: str, snr_db: float, backoff_db: float, bits: int, frames: int = 20) -> float:
    """The share of packets with a wrong bit. The link has no error correction."""
    errors = bit_errors(receiver, snr_db, backoff_db, frames)
    return float(errors[:, : errors.shape[1] // bits * bits].reshape(-1, bits).any(axis=1).mean())
