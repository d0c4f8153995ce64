import itertools

import numpy as np
import pytest
from scipy.stats import norm
from support import samples

from gridbench.attack_injector.attacks.radio import link as radio
from gridbench.attack_injector.attacks.radio.receivers import bit_errors, packet_loss, sphere_search


@pytest.mark.parametrize(("antennas", "noise"), [(2, 0.1), (2, 1), (3, 0.5)])
def test_the_sphere_decoder_equals_exhaustive_search(antennas, noise):
    rng, candidates = np.random.default_rng(0), np.array(list(itertools.product(range(16), repeat=antennas)))
    for _ in range(200):
        channel, disturbance = rng.standard_normal((2, antennas, 2 * antennas)).view(complex)
        heard = channel @ rng.choice(radio.POINTS, antennas) + noise * disturbance[0]
        rotation, upper = np.linalg.qr(channel)
        best = candidates[np.linalg.norm(heard - radio.POINTS[candidates] @ channel.T, axis=1).argmin()]
        assert sphere_search(upper.tolist(), (rotation.conj().T @ heard).tolist()) == best.tolist()


@pytest.mark.parametrize("snr_db", [4, 10, 14])
def test_the_error_rate_on_a_plain_noisy_channel_agrees_with_theory(snr_db):
    frames = [radio.transmit(np.random.default_rng(seed), snr_db, backoff_db=60, fading=False) for seed in range(8)]
    measured = np.mean(
        [frame.bit_errors(radio.nearest(radio.spectrum(frame.received)[radio.PILOTS :])) for frame in frames]
    )
    distance = np.sqrt(10 ** (snr_db / 10) / 5)
    assert measured == pytest.approx(
        (3 * norm.sf(distance) + 2 * norm.sf(3 * distance) - norm.sf(5 * distance)) / 4, rel=0.05
    )


def test_every_receiver_works_and_the_window_helps():
    rate = {name: bit_errors(name, 25, 12, frames=3).mean() for name in ("sphere", "lmmse", "wesn", "esn")}
    assert rate["sphere"] < rate["lmmse"] < 0.05
    assert rate["wesn"] < rate["esn"] < 0.3


def test_the_attack_loses_whole_frames_at_the_links_rate(play):
    bench = {"sources": {"outlet": {"kind": "fdr", "emulate": {"units": 20}}}}
    lost = np.isnan(samples(play({"attack": "radio", "target": "outlet", "snr_db": 25}, bench=bench)["run"]).seen)
    assert (lost.all(axis=1) == lost.any(axis=1)).all()
    assert 0.1 < lost.mean() < 0.9
    assert lost.mean() == pytest.approx(packet_loss("lmmse", 25, 12, 440), abs=0.04)
