"""A 2 by 2 MIMO-OFDM link with Gray 16-QAM, multipath fading and a nonlinear amplifier."""

from dataclasses import dataclass

import numpy as np

from gridbench.core.arrays import Complex, Flags, Ints

ANTENNAS, CARRIERS, PREFIX, TAPS = 2, 512, 32, 8
PILOTS, DATA = 4, 10  # OFDM symbols in a frame
RAPP_SMOOTHNESS = 3
TAP_POWER = np.exp(-np.arange(TAPS) / 2) / np.exp(-np.arange(TAPS) / 2).sum()
_LEVELS = np.array([-3, -1, 3, 1]) / np.sqrt(10)  # neighbours differ in one bit
POINTS = (_LEVELS[:, None] + 1j * _LEVELS).ravel()  # a point's index is its four bits


@dataclass(frozen=True)
class RadioFrame:
    """Arrays of symbols are by OFDM symbol, carrier and antenna. Waveforms are by sample and antenna."""

    sent: Ints
    received: Complex  # the waveform
    noise_power: float

    @property
    def pilots(self) -> Complex:
        return POINTS[self.sent[:PILOTS]]

    def bit_errors(self, decided: Ints) -> Flags:
        return ((self.sent[PILOTS:] ^ decided)[..., None] >> np.arange(4) & 1).ravel() > 0


def waveform(symbols: Complex) -> Complex:
    samples = np.fft.ifft(symbols, axis=1, norm="ortho")
    return np.concatenate([samples[:, -PREFIX:], samples], axis=1).reshape(-1, ANTENNAS)


def spectrum(wave: Complex) -> Complex:
    return np.fft.fft(wave.reshape(-1, PREFIX + CARRIERS, ANTENNAS)[:, PREFIX:], axis=1, norm="ortho")


def nearest(symbols: Complex) -> Ints:
    return np.abs(symbols[..., None] - POINTS).argmin(axis=-1)


def _complex_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Complex:
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def transmit(rng: np.random.Generator, snr_db: float, backoff_db: float, fading: bool = True) -> RadioFrame:
    """The SNR is the mean received power at an antenna over its noise. Without fading, each antenna hears its own."""
    sent = rng.integers(len(POINTS), size=(PILOTS + DATA, CARRIERS, ANTENNAS))
    wave = waveform(POINTS[sent])
    power = 2 * RAPP_SMOOTHNESS
    heard = wave = wave / (1 + (np.abs(wave) / 10 ** (backoff_db / 20)) ** power) ** (1 / power)
    if fading:
        taps = _complex_noise(rng, (TAPS, ANTENNAS, ANTENNAS)) * np.sqrt(TAP_POWER)[:, None, None]
        heard = sum((np.pad(wave, ((lag, 0), (0, 0)))[: len(wave)] @ taps[lag].T for lag in range(TAPS)), 0 * wave)
    noise_power = float(np.mean(np.abs(wave) ** 2)) * (ANTENNAS if fading else 1) / 10 ** (snr_db / 10)
    return RadioFrame(sent, heard + np.sqrt(noise_power) * _complex_noise(rng, wave.shape), noise_power)
