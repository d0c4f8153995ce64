import math

import numpy as np
import pytest
import torch

from gridbench.core.streams import sensor_channels
from gridbench.models.detectors.filler import Filler, layer_shapes

UNITS = {"voltage": "pu", "angle": "rad", "current_to9": "pu", "current_to9_angle": "rad"}
CHANNELS = {f"bus{bus}_{name}": unit for bus in (1, 2, 3, 4) for name, unit in UNITS.items()} | {"alone": ""}
IS_ANGLE = np.array([unit == "rad" for unit in CHANNELS.values()])
SENSORS = sensor_channels(CHANNELS)
RNG = np.random.default_rng(0)
WINDOWS = np.where(IS_ANGLE, RNG.uniform(-3, 3, (20, 2, 17)), RNG.uniform(0.5, 2, (20, 2, 17)))
VIEWS = np.where(SENSORS[0] | SENSORS[4], np.nan, WINDOWS)


def random_filler(fills_gaps=True):
    rng = np.random.default_rng(1)
    weights = {name: rng.normal(0, 0.2, shape) for name, shape in layer_shapes(2, 17, 8, 34).items()}
    return Filler(CHANNELS, weights | {"centre": rng.normal(size=17), "scale": rng.uniform(0.1, 1, 17)}, fills_gaps)


def test_readings_come_back_from_their_features():
    encoding = random_filler().encoding
    features, _, reference_rad = encoding.encode(np, WINDOWS)
    assert encoding.decode(np, features, reference_rad) == pytest.approx(WINDOWS, abs=1e-6)


def test_what_is_filled_in_turns_with_the_grid():
    filler, turn_rad = random_filler(), np.array([[2.5], [-1.0]]) * IS_ANGLE
    difference = filler.filled(VIEWS + turn_rad) - filler.filled(VIEWS) - turn_rad
    assert np.where(IS_ANGLE, (difference + math.pi) % math.tau - math.pi, difference) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("wild", [np.inf, -np.inf, 1e308, np.nan])
def test_a_wild_value_stays_as_it_is_and_spoils_no_other_window(wild):
    filler, views = random_filler(fills_gaps=False), VIEWS.copy()
    views[0, :, 4:8] = wild
    filled = filler.filled(views)
    assert np.array_equal(filled[1:], filler.filled(VIEWS)[1:])
    assert np.isfinite(filled[np.isnan(views)]).all()
    assert np.array_equal(filled[~np.isnan(views)], views[~np.isnan(views)])


@pytest.mark.parametrize("fills_gaps", [False, True])
def test_a_dead_buss_angle_is_filled_only_for_a_model_that_needs_it(fills_gaps):
    views = VIEWS.copy()
    views[..., 5] = np.nan
    assert np.isnan(random_filler(fills_gaps).filled(views)).any() != fills_gaps


def test_torch_fills_as_numpy_does_and_has_slopes_even_with_every_angle_hidden():
    filler = random_filler()
    for views in (VIEWS, np.where(IS_ANGLE, np.nan, VIEWS)):
        inputs = torch.tensor(views, requires_grad=True)
        filled = filler.in_torch().fill(torch, inputs)
        filled.sum().backward()
        assert filled.detach().numpy() == pytest.approx(filler.filled(views))
        assert inputs.grad.isfinite().all()
        assert not inputs.grad[inputs.isnan()].any()
