"""The two statistical tests: on the state estimator's residual, and on the error of a forecast."""

import numpy as np
from scipy.signal import lfilter
from scipy.stats import chi2

from gridbench.models.detector import Weights
from gridbench.models.fdi.base import Scorer, State
from gridbench.models.fdi.streams import Stream
from gridbench.sim import ieee14
from gridbench.streams import Floats

FALSE_ALARM_RATE = 0.01
LAGS, SMOOTHING = 3, 0.4


class ResidualTest(Scorer):
    kind = "residual"
    about = "The chi-squared test on the weighted least-squares residual, which no attack of the form Hc changes."

    def learn(self, train: Stream, rng: np.random.Generator, effort: float) -> Weights:
        return {}

    def choose_threshold(self, validation: Stream) -> float:
        return 0.0

    def scores(self, values: Floats, state: State) -> Floats:
        """J, less its limit for as many meters as are present."""
        residual, freedom = np.array([ieee14.estimate(row)[1:] for row in values]).T
        return np.where(freedom > 0, residual - chi2.isf(FALSE_ALARM_RATE, np.maximum(freedom, 1)), -1)


def _lagged(standard: Floats, state: State) -> Floats:
    rows = np.vstack([state.get("past", standard[[0] * LAGS]), standard])
    state["past"] = rows[-LAGS:]
    return np.hstack([*(rows[lag : lag + len(standard)] for lag in range(LAGS)), np.ones((len(standard), 1))])


class InnovationTest(Scorer):
    kind = "innovation"
    about = "It forecasts each sample from the three before, and watches the part of the error that could be hidden."

    def learn(self, train: Stream, rng: np.random.Generator, effort: float) -> Weights:
        standard = self.standard(train.values, {})
        clean = np.convolve(train.attacked, np.ones(LAGS + 1))[: len(standard)] == 0
        past, present = _lagged(standard, {})[clean], standard[clean]
        forecast = np.linalg.lstsq(past, present)[0]
        values, vectors = np.linalg.eigh(np.cov((present - past @ forecast) * self.w["spread"], rowvar=False))
        whiten = self.w["spread"][:, None] * vectors / np.sqrt(values) @ vectors.T
        project = np.linalg.qr(ieee14.H)[0] if self.card.settings.get("project", True) else np.eye(len(whiten))
        return {"forecast": forecast, "whiten": whiten @ project}

    def score(self, standard: Floats, state: State) -> Floats:
        whiten, first = self.w["whiten"], "average" not in state
        surprise = np.log(
            (((standard - _lagged(standard, state) @ self.w["forecast"]) @ whiten) ** 2).mean(axis=1) + 1e-12
        )
        surprise[0] *= not first  # it has no past to forecast from
        average, state["average"] = lfilter([SMOOTHING], [1, SMOOTHING - 1], surprise, zi=state.get("average", [0.0]))
        return average
