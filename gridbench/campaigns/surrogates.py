"""Bayesian surrogates of a drill's outcome, after McKenzie, Tarman and Lamb (2020).

Inputs are quantiles, stretched to 0..100 as in the paper. The Gaussian process has the kernel
alpha^2 exp(-(x - x')' P^-1 (x - x') / 2). The paper puts half-Cauchy(0, 10) priors on alpha and on the diagonal of P.
That expects lengths of about 3 in 100, so a classifier takes chance for detail and is too sure of its mean. Campaigns
give the classifier a smoother prior, and the study keeps the paper's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.special import betaincinv, expit

from gridbench.core.arrays import Floats

STRETCH, PRIOR_SCALE, JITTER = 100.0, 10.0, 1e-6
SMOOTH_ALPHA, SMOOTH_LENGTH, SMOOTH_LOG_SPREAD = 2.5, 40.0, 0.7  # 95% of lengths lie between 10 and 160
GAMMA_TERMS = 60
MAX_POINTS = 300  # the cost of a sweep grows with the cube of this

Prior = Literal["smooth", "paper"]


class Effort(NamedTuple):
    chains: int
    warm_up: int
    sweeps: int
    kept: int  # of each chain


FULL = Effort(2, 500, 1500, 250)
ROUGH = Effort(1, 150, 200, 50)


class Surrogate(Protocol):
    description: str
    noise: Floats  # for each draw, the deviation of a real outcome around its mean
    parameters: Floats  # chains by draws by parameters

    def draws(self, points: Floats) -> Floats:
        """Joint posterior draws of the probability, or of the mean outcome: draws by points, chain after chain."""


@dataclass
class Constant:
    description: str
    values: Floats
    noise: Floats
    parameters: Floats = field(default_factory=lambda: np.zeros((1, 0, 0)))

    def draws(self, points: Floats) -> Floats:
        return np.repeat(self.values[:, None], len(points), axis=1)


def interval_95(draws: Floats) -> Floats:
    """Along the first axis. NumPy's usual quantiles of 500 draws would hold 94.6%, and these hold 95%."""
    return np.quantile(draws, [0.025, 0.975], axis=0, method="weibull")


def fit(
    inputs: Floats,
    outcomes: Floats,
    binary: bool,
    rng: np.random.Generator,
    effort: Effort = FULL,
    prior: Prior = "smooth",
) -> Surrogate:
    count = len(outcomes)
    draws = effort.chains * effort.kept
    if inputs.shape[1] and len(set(outcomes)) > 1:
        rows = np.sort(rng.permutation(count)[:MAX_POINTS])
        if binary:
            return Classifier(inputs[rows], outcomes[rows], rng, effort, LOG_PRIORS[prior])
        return Regression(inputs[rows], outcomes[rows], rng, effort)
    if binary:
        hits = 1 + round(outcomes.sum())
        misses = 1 + count - round(outcomes.sum())
        quantiles = betaincinv(hits, misses, (rng.permutation(draws) + 0.5) / draws)  # random draws would add noise
        return Constant(f"Beta({hits}, {misses})", quantiles, np.zeros(draws))
    if count < 2:
        return Constant("too few drills", np.full(draws, np.nan), np.zeros(draws))
    spread = outcomes.std(ddof=1)
    return Constant(
        "Student's t",
        outcomes.mean() + spread / math.sqrt(count) * rng.standard_t(count - 1, draws),
        np.full(draws, spread),
    )


def _factor(matrix: Floats) -> Floats:
    lower, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        raise np.linalg.LinAlgError("not positive definite")
    return lower


def _half_cauchy(logs: Floats, scale: float = PRIOR_SCALE) -> float:
    """The logarithm of its density, on the scale of the logarithms."""
    return float(np.sum(logs - np.logaddexp(0, 2 * (logs - math.log(scale)))))


def _smooth(logs: Floats) -> float:
    """Half-Cauchy for alpha, and log-normal for each length, which is the root of its entry in P."""
    standard = (logs[1:] / 2 - math.log(SMOOTH_LENGTH)) / SMOOTH_LOG_SPREAD
    return _half_cauchy(logs[:1], SMOOTH_ALPHA) - float(standard @ standard) / 2


LOG_PRIORS: dict[Prior, Callable[[Floats], float]] = {"smooth": _smooth, "paper": _half_cauchy}


def _squared_gaps(first: Floats, second: Floats) -> Floats:
    return (STRETCH * (first[:, None] - second)) ** 2


def _kernel(gaps: Floats, logs: Floats) -> Floats:
    """`logs` are those of alpha and of P's diagonal."""
    distances = np.einsum("ijk,k->ij", gaps, np.exp(-logs[1 : 1 + gaps.shape[2]]))
    return np.exp(2 * logs[0] - np.minimum(distances, 200) / 2)


class _Process:
    """Keeps draws of the parameters, and of noisy readings of the latent function with their variances."""

    description: str

    def __init__(
        self,
        inputs: Floats,
        outcomes: Floats,
        rng: np.random.Generator,
        effort: Effort,
        log_prior: Callable[[Floats], float],
    ) -> None:
        self._inputs, self._outcomes, self._rng, self._log_prior = inputs, outcomes, rng, log_prior
        self._gaps = _squared_gaps(inputs, inputs)
        self._eye = np.eye(len(inputs))
        self._kept: list[tuple[Floats, Floats, Floats]] = []
        for _ in range(effort.chains):
            self._start()
            for sweep in range(-effort.warm_up, effort.sweeps):
                state = self._sweep()
                if sweep >= 0 and sweep % (effort.sweeps // effort.kept) == 0:
                    self._kept.append(state)
        self.parameters = np.array([logs for logs, _, _ in self._kept]).reshape(effort.chains, effort.kept, -1)
        self.noise = np.zeros(len(self._kept))

    def _start(self) -> None:
        raise NotImplementedError

    def _sweep(self) -> tuple[Floats, Floats, Floats]:
        raise NotImplementedError

    def _covariance(self, logs: Floats) -> Floats:
        return _kernel(self._gaps, logs) + JITTER * math.exp(2 * logs[0]) * self._eye

    def _evidence(self, logs: Floats, readings: Floats, variances: Floats) -> float:
        if np.abs(logs).max() > 25:
            return -math.inf
        lower = _factor(self._covariance(logs) + variances * self._eye)
        white = solve_triangular(lower, readings, lower=True, check_finite=False)
        return float(-white @ white / 2 - np.log(lower.diagonal()).sum()) + self._log_prior(logs)

    def _accepts(self, gain: float) -> bool:
        return -self._rng.exponential() < gain

    def _latent(self, points: Floats) -> Floats:
        cross = _squared_gaps(self._inputs, points)
        own = _squared_gaps(points, points)
        draws = []
        for logs, readings, variances in self._kept:
            lower = _factor(self._covariance(logs) + variances * self._eye)
            white = solve_triangular(lower, np.c_[readings, _kernel(cross, logs)], lower=True, check_finite=False)
            left = (
                _kernel(own, logs)
                - white[:, 1:].T @ white[:, 1:]
                + JITTER * math.exp(2 * logs[0]) * np.eye(len(points))
            )
            draws.append(white[:, 0] @ white[:, 1:] + _factor(left) @ self._rng.standard_normal(len(points)))
        return np.array(draws)


def polya_gamma(tilt: Floats, rng: np.random.Generator) -> Floats:
    """PG(1, tilt): the first terms of its series, and the mean of the rest."""
    scales = 1 / (2 * np.pi**2 * (np.arange(GAMMA_TERMS) + 0.5) ** 2 + tilt[:, None] ** 2 / 2)
    size = np.maximum(np.abs(tilt), 1e-6)
    return ((rng.exponential(size=scales.shape) - 1) * scales).sum(axis=1) + np.tanh(size / 2) / (2 * size)


class Classifier(_Process):
    """Outcome ~ Bernoulli(logistic(f)), by the Polya-Gamma Gibbs sampler of Polson, Scott and Windle."""

    description = "Gaussian-process classifier"

    def _start(self) -> None:
        self._logs = np.r_[1.0, np.full(self._inputs.shape[1], 5.0)] + self._rng.standard_normal(
            1 + self._inputs.shape[1]
        )
        self._f = np.zeros(len(self._inputs))

    def _likelihood(self, f: Floats) -> float:
        return float(-np.logaddexp(0, (1 - 2 * self._outcomes) * f).sum())

    def _sweep(self) -> tuple[Floats, Floats, Floats]:
        rng = self._rng
        logs = self._logs
        count = len(self._f)
        variances = 1 / polya_gamma(self._f, rng)
        readings = (self._outcomes - 0.5) * variances
        steps = np.r_[0.4, np.full(len(logs) - 1, 0.6)]
        evidence = self._evidence(logs, readings, variances)
        for _ in range(2):
            proposed = logs + steps * rng.standard_normal(len(logs))
            if self._accepts((other := self._evidence(proposed, readings, variances)) - evidence):
                logs, evidence = proposed, other
        kept = (logs, readings, variances)
        covariance = self._covariance(logs)
        lower = _factor(covariance)
        prior = lower @ rng.standard_normal(count)
        gap = readings - prior - np.sqrt(variances) * rng.standard_normal(count)
        f = prior + covariance @ cho_solve((_factor(covariance + variances * self._eye), True), gap, check_finite=False)
        # With the whitened f held, alpha and P can move where the readings pin them down.
        white = solve_triangular(lower, f, lower=True, check_finite=False)
        for steps in (np.eye(len(logs))[0], 0.3 * (1 - np.eye(len(logs))[0])):
            proposed = logs + steps * rng.standard_normal(len(logs))
            moved = f * math.exp(proposed[0] - logs[0]) if steps[0] else _factor(self._covariance(proposed)) @ white
            gain = self._likelihood(moved) + self._log_prior(proposed) - self._likelihood(f) - self._log_prior(logs)
            if np.abs(proposed).max() <= 25 and self._accepts(gain):
                logs, f = proposed, moved
        self._logs, self._f = logs, f
        return kept

    def draws(self, points: Floats) -> Floats:
        return expit(self._latent(points))


class Regression(_Process):
    """The standardised outcome is f plus normal noise, with the paper's prior on its deviation too."""

    description = "Gaussian-process regression"

    def __init__(self, inputs: Floats, outcomes: Floats, rng: np.random.Generator, effort: Effort) -> None:
        self._mean = outcomes.mean()
        self._spread = outcomes.std()
        super().__init__(inputs, (outcomes - self._mean) / self._spread, rng, effort, _half_cauchy)
        self.noise = self._spread * np.exp(self.parameters[:, :, -1].ravel())

    def _start(self) -> None:
        self._logs = np.r_[0.0, np.full(self._inputs.shape[1], 6.0), -1] + self._rng.standard_normal(
            2 + self._inputs.shape[1]
        )
        self._current = -math.inf

    def _sweep(self) -> tuple[Floats, Floats, Floats]:
        for _ in range(3):
            proposed = self._logs + 10 ** self._rng.uniform(-1.2, 0) * self._rng.standard_normal(len(self._logs))
            other = self._evidence(proposed, self._outcomes, np.exp(2 * proposed[-1:]))
            if self._accepts(other - self._current):
                self._logs, self._current = proposed, other
        return self._logs, self._outcomes, np.exp(2 * self._logs[-1:])

    def draws(self, points: Floats) -> Floats:
        return self._mean + self._spread * self._latent(points)


def r_hat(chains: Floats) -> float:
    """Split R-hat of one quantity, from chains by draws. Near 1 once the chains agree."""
    halves = chains[:, : chains.shape[1] // 2 * 2].reshape(2 * len(chains), -1)
    within = halves.var(axis=1, ddof=1).mean()
    return math.sqrt(1 - 1 / halves.shape[1] + halves.mean(axis=1).var(ddof=1) / within) if within > 0 else 1.0
