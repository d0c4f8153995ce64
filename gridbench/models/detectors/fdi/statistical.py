"""The two statistical tests: on the state estimator's residual, and on the error of a forecast."""

import numpy as np
from scipy.special import chdtri  # the chi-squared quantile; scipy.stats takes half a second to load

from gridbench.core.arrays import Floats
from gridbench.core.recording import Recording
from gridbench.models.detectors.detector import Weights
from gridbench.models.detectors.fdi.base import Scorer, State, is_attacked

FALSE_ALARM_RATE = 0.01
LAGS, SMOOTHING, HELD_WITHIN = 3, 0.25, 0.65  # the last two are calibrated on a synthetic stream of their own


class ResidualTest(Scorer):
    kind = "residual"
    about = "The chi-squared test on the weighted least-squares residual, which no attack of the form Hc changes."

    def learn(self, train: Recording, rng: np.random.Generator, effort: float) -> Weights:
        return {}

    def choose_threshold(self, validation: Recording) -> float:
        return 0.0

    def scores(self, values: Floats, state: State) -> Floats:
        """J, less its limit for as many meters as are present."""
        residual, freedom = np.array([self.measurement_model.estimate(row)[1:] for row in values]).T
        return np.where(freedom > 0, residual - chdtri(np.maximum(freedom, 1), FALSE_ALARM_RATE), -1)


def _lagged(standard: Floats, state: State) -> Floats:
    rows = np.vstack([state.get("past", standard[[0] * LAGS]), standard])
    state["past"] = rows[-LAGS:]
    return np.hstack([*(rows[lag : lag + len(standard)] for lag in range(LAGS)), np.ones((len(standard), 1))])


class InnovationTest(Scorer):
    kind = "innovation"
    about = "It forecasts each sample from the three before, and watches the part of the error that could be hidden."

    def learn(self, train: Recording, rng: np.random.Generator, effort: float) -> Weights:
        standard = self.standard(train.values[0], {})
        clean = np.convolve(is_attacked(train), np.ones(LAGS + 1))[: len(standard)] == 0
        past = _lagged(standard, {})[clean]
        present = standard[clean]
        forecast = np.linalg.lstsq(past, present)[0]
        newest = slice(-present.shape[1] - 1, None)
        short_forecast = np.zeros_like(forecast)
        short_forecast[newest] = np.linalg.lstsq(past[:, newest], present)[0]
        values, vectors = np.linalg.eigh(np.cov((present - past @ forecast) * self.arrays["spread"], rowvar=False))
        whiten = self.arrays["spread"][:, None] * vectors / np.sqrt(values) @ vectors.T
        project = np.eye(len(whiten))
        if self.card.settings.get("project", True):
            project = np.linalg.qr(self.measurement_model.matrix)[0]
        return {"forecasts": np.array([forecast, short_forecast]), "whiten": whiten @ project}

    def score(self, standard: Floats, state: State) -> Floats:
        """The log of the forecast's error, smoothed.

        A strong attack stays in the forecast's past, and in the average, after it has ended. So the average is also
        held close above the error of a forecast from one sample, which recovers at once.
        """
        errors = (standard - _lagged(standard, state) @ self.arrays["forecasts"]) @ self.arrays["whiten"]
        surprises = np.log((errors**2).mean(axis=2) + 1e-12).T
        if "average" not in state:  # the first sample has no past to forecast from
            surprises[0] = 0
        average = float(state.get("average", 0))
        scores = np.empty(len(standard))
        for row, (surprise, short_surprise) in enumerate(surprises.tolist()):
            average += SMOOTHING * (surprise - average)
            scores[row] = average = min(average, short_surprise + HELD_WITHIN)
        state["average"] = np.array(average)
        return scores
