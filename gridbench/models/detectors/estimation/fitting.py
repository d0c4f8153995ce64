"""How well each hypothesis fits a sample, by weighted least squares, with any measurements left out.

The equations are solved once. A hypothesis exchanges a few of them, and a hidden sensor takes a few away, so each is a
small Schur complement of the residual projector.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from threading import Lock
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import linalg, sparse

from gridbench.core.arrays import Complex, Flags, Floats, Ints
from gridbench.models.detectors.estimation.equations import Equations, Hypothesis

LARGEST_READING = 2e5  # in standard deviations; a wild one then leaves no trace of rounding in a view that hides it
CHUNK_VALUES = 200_000
KEPT_BYTES = 100_000_000
CHECKED_FROM = 1e-6  # the share of a measurement's error that must show in the residual, for it to count as checked


class Fits(NamedTuple):
    """Samples by views by hypotheses, of which the first is that nothing has happened."""

    residuals: Floats  # the sums of squares
    log_widths: Floats  # views by hypotheses: the logarithm of how much each leaves open, against the first
    checks_lost: int  # how many of the checks on the measurements have gone with those that are missing


class _Exchanges(NamedTuple):
    """The hypotheses that exchange the same number of equations."""

    rows: slice  # of `of_exchanged`: the first equation of each hypothesis, then the second of each, and so on
    covariance: Complex  # equations by equations by hypotheses; it is negative for those that are added


class _Projector(NamedTuple):
    """From the measurements to the residuals of the equations."""

    of_measured: Complex
    of_exchanged: Complex  # measurements by exchanged equations
    exchanges: list[_Exchanges]
    checks_lost: int = 0

    @property
    def nbytes(self) -> int:
        return self.of_measured.nbytes + self.of_exchanged.nbytes

    def without(self, missing: Flags) -> "_Projector":
        among_missing = self.of_measured[np.ix_(missing, missing)]
        inverse = np.asarray(np.linalg.inv(among_missing), complex)
        across = self.of_measured[np.ix_(~missing, missing)]
        filling = across @ inverse
        effects = self.of_exchanged[missing]
        return _Projector(
            self.of_measured[np.ix_(~missing, ~missing)] - filling @ across.conj().T,
            self.of_exchanged[~missing] - filling.conj() @ effects,
            [one._replace(covariance=_reduced(one, inverse[None], effects[None])[:, :, 0]) for one in self.exchanges],
            _checks_in(among_missing),
        )


def _checks_in(projector: Complex) -> int:
    return int((np.linalg.eigvalsh(projector) > CHECKED_FROM).sum())


def _reduced(exchanges: _Exchanges, inverses: Complex, effects: Complex) -> Complex:
    """Equations by equations by views by hypotheses, given how each view's hidden measurements act on them."""
    count, _, hypotheses = exchanges.covariance.shape
    own = effects[..., exchanges.rows]
    weighted = (inverses @ own.conj()).reshape(*own.shape[:2], count, hypotheses)
    return exchanges.covariance[:, :, None] - np.einsum("vsih,vsjh->ijvh", own.reshape(weighted.shape), weighted)


class _Factors(NamedTuple):
    """Each covariance as L D L*. The last two axes are views by hypotheses."""

    rows: slice
    lower: list[list[Complex]]
    inverse_pivots: Floats

    @classmethod
    def of(cls, rows: slice, covariance: Complex) -> "_Factors":
        count = len(covariance)
        lower: list[list[Complex]] = [[] for _ in range(count)]
        pivots = np.zeros((count, *covariance.shape[2:]))
        for step in range(count):
            pivots[step] = covariance[step, step].real
            for row in range(step + 1, count):
                lower[row].append(covariance[row, step] / pivots[step])
                covariance[row, step + 1 : row + 1] -= lower[row][-1] * covariance[step + 1 : row + 1, step].conj()
        return cls(rows, lower, 1 / pivots)

    def decorrelated(self, residuals: Complex) -> list[Complex]:
        """Solve with L. Each equation gets an array, whose last two axes are views by hypotheses."""
        parts = np.split(residuals[..., self.rows], len(self.lower), axis=-1)
        for row, factors in enumerate(self.lower):
            for earlier, factor in zip(parts, factors, strict=False):
                parts[row] = parts[row] - factor * earlier
        return parts

    def gains(self, residuals: Complex) -> Floats:
        """How much each hypothesis lowers the sum of squares."""
        parts = zip(self.decorrelated(residuals), self.inverse_pivots, strict=True)
        return sum((_squared(part) * inverse_pivots for part, inverse_pivots in parts), np.zeros(1))


def _squared(values: Complex) -> Floats:
    return np.square(values.real) + np.square(values.imag)


class _GainsWithNoneHidden:
    """Gives the gains of all hypotheses by two matrix products, since L is solved with once for all samples."""

    def __init__(self, projector: _Projector, factors: Sequence[_Factors]) -> None:
        parts = [part[:, 0] for one in factors for part in one.decorrelated(projector.of_exchanged[:, None])]
        self._decorrelating = np.hstack(parts)  # measurements by exchanged equations
        weights = [sparse.vstack([sparse.diags_array(own[0]) for own in one.inverse_pivots]) for one in factors]
        self._summing = sparse.block_diag(weights, "csr").T  # hypotheses by exchanged equations

    def of(self, readings: Complex) -> Floats:
        """Return samples by hypotheses."""
        return (self._summing @ _squared(self._decorrelating.T @ readings.T)).T


class _Views:
    """All that depends on which measurements are hidden, and not on their values."""

    def __init__(self, projector: _Projector, hidden: Flags) -> None:
        """`hidden` is views by measurements."""
        self._projector = projector
        widest = int(hidden.sum(axis=1).max())
        self._hidden: Ints = np.argsort(~hidden, axis=1, kind="stable")[:, :widest]  # filled up with shown ones
        self._is_hidden = np.take_along_axis(hidden, self._hidden, axis=1)
        both = self._is_hidden[:, :, None] & self._is_hidden[:, None]
        among_hidden = projector.of_measured[self._hidden[:, :, None], self._hidden[:, None]]
        self._inverses = np.where(both, np.linalg.inv(np.where(both, among_hidden, np.eye(widest))), 0j)
        step = 1 + CHUNK_VALUES // max(1, widest * projector.of_exchanged.shape[1])
        chunks = [slice(first, first + step) for first in range(0, len(hidden), step)]
        self._factors = []
        for exchanges in projector.exchanges:
            parts = [
                _reduced(exchanges, self._inverses[one], projector.of_exchanged[self._hidden[one]]) for one in chunks
            ]
            self._factors.append(_Factors.of(exchanges.rows, np.concatenate(parts, axis=2)))
        widths = [-np.log(np.abs(one.inverse_pivots)).sum(axis=0) for one in self._factors]
        self.log_widths = np.hstack([np.zeros((len(hidden), 1)), *widths])
        self.checks_lost = projector.checks_lost
        self.nbytes = self._inverses.nbytes + 48 * len(hidden) * projector.of_exchanged.shape[1] + projector.nbytes // 8
        self._plain = _GainsWithNoneHidden(projector, self._factors) if len(hidden) == 1 and not widest else None
        self.nbytes += projector.of_exchanged.nbytes if self._plain else 0

    def residuals(self, readings: Complex) -> Floats:
        projector, (views, widest) = self._projector, self._hidden.shape
        of_measured = readings @ projector.of_measured.T
        normal = np.einsum("sm,sm->s", readings.conj(), of_measured).real[:, None]
        if self._plain:
            return np.hstack([normal, normal - self._plain.of(readings)])[:, None]
        of_exchanged = (readings @ projector.of_exchanged)[:, None]
        if widest:
            of_hidden = of_measured[:, self._hidden]
            excess = (self._inverses @ of_hidden.transpose(1, 2, 0)).transpose(2, 0, 1)  # over what the rest imply
            normal = normal - np.einsum("svh,svh->sv", of_hidden.conj(), excess).real
            starts = np.r_[0, np.cumsum(np.tile(self._is_hidden.sum(axis=1), len(readings)))]
            columns = np.tile(self._hidden[self._is_hidden], len(readings))
            shape = len(readings) * views, readings.shape[1]
            corrections = sparse.csr_array((-excess[:, self._is_hidden].ravel(), columns, starts), shape=shape)
            corrected = (corrections @ projector.of_exchanged).reshape(len(readings), views, -1)
            corrected += of_exchanged
            of_exchanged = corrected
        else:
            normal = np.broadcast_to(normal, (len(readings), views))
            of_exchanged = np.broadcast_to(of_exchanged, (*normal.shape, of_exchanged.shape[2]))
        gains = [np.zeros((*normal.shape, 1)), *(one.gains(of_exchanged) for one in self._factors)]
        return normal[..., None] - np.concatenate(gains, axis=2)


class _TakesMemory(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=_TakesMemory)


class _Cache(Generic[T]):
    """The newest results that fit in a limit of memory."""

    def __init__(self) -> None:
        self._results: OrderedDict[bytes, T] = OrderedDict()
        self._bytes = 0
        self._lock = Lock()  # an attack asks from a thread of its own

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy for another process, such as a shadow's, begins empty."""
        return _Cache, ()

    def get(self, key: bytes, make: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._results:
                self._results[key] = make()
                self._bytes += self._results[key].nbytes
            self._results.move_to_end(key)
            while self._bytes > KEPT_BYTES and len(self._results) > 2:
                self._bytes -= self._results.popitem(last=False)[1].nbytes
            return self._results[key]


class LeastSquares:
    def __init__(self, equations: Equations) -> None:
        self.hypotheses = sorted(equations.hypotheses, key=lambda one: len(one.added))
        self._spreads = equations.spreads[: equations.measurements]
        log_variances = 2 * np.log(equations.spreads)
        own = (log_variances[one.added].sum() - log_variances[one.removed].sum() for one in self.hypotheses)
        self._log_variances = np.array([0, *own])
        self._whole = _projector_of(equations, self.hypotheses)
        self._projectors, self._views = _Cache[_Projector](), _Cache[_Views]()

    def count_checks(self) -> int:
        """How many more phasors there are than the grid's state needs. Each is two degrees of freedom."""
        return _checks_in(self._whole.of_measured)

    def fits(self, phasors_pu: Complex, hidden: Flags) -> Iterator[tuple[Ints, Fits]]:
        """Yield some of the samples at a time, with their fits. `hidden` is views by phasors."""
        missing = np.isnan(phasors_pu)
        readings: Complex = np.where(missing, 0j, phasors_pu)
        readings *= 1 / self._spreads
        largest_part = np.abs(readings.ravel().view(float)).max(initial=0)  # quicker to find than a magnitude
        if largest_part > LARGEST_READING / 2:
            readings *= LARGEST_READING / np.maximum(np.abs(readings), LARGEST_READING)
        step = 1 + CHUNK_VALUES // (len(hidden) * self._whole.of_exchanged.shape[1])
        for samples in _alike(missing):
            present = ~missing[samples[0]]
            views = self._views_of(present, hidden)
            for some in (samples[first : first + step] for first in range(0, len(samples), step)):
                residuals = views.residuals(readings[some] if present.all() else readings[np.ix_(some, present)])
                yield some, Fits(residuals, views.log_widths + self._log_variances, views.checks_lost)

    def _views_of(self, present: Flags, hidden: Flags) -> _Views:
        def projector() -> _Projector:
            if present.all():
                return self._whole
            return self._projectors.get(present.tobytes(), lambda: self._whole.without(~present))

        key = np.packbits(np.vstack([present, hidden]), axis=1).tobytes()
        return self._views.get(key, lambda: _Views(projector(), hidden[:, present]))


def _alike(missing: Flags) -> list[Ints]:
    """Group the samples by which measurements they lack."""
    is_whole = ~missing.any(axis=1)
    patterns: dict[bytes, list[int]] = {}
    for sample in np.flatnonzero(~is_whole).tolist():
        patterns.setdefault(missing[sample].tobytes(), []).append(sample)
    return [samples for samples in (np.flatnonzero(is_whole), *map(np.array, patterns.values())) if len(samples)]


def _projector_of(equations: Equations, hypotheses: Sequence[Hypothesis]) -> _Projector:
    """By a QR factorisation, since the normal equations of a grid with short lines lose too many digits."""
    matrix = equations.matrix()
    normal = matrix[: equations.normal].toarray(order="F")
    upper = linalg.qr(normal, mode="raw", overwrite_a=True, check_finite=False)[1]
    del normal
    inverse = linalg.lapack.ztrtri(upper, overwrite_c=True)[0]
    of_measured = matrix[: equations.measurements] @ inverse
    exchanges, effects = [], []
    first = 0
    for added, alike in groupby(hypotheses, key=lambda one: len(one.added)):
        numbers = np.array([[*one.added, *one.removed] for one in alike]).T
        rows = matrix[numbers.ravel()] @ inverse
        effects.append(-of_measured.conj() @ rows.T)
        rows = rows.reshape(*numbers.shape, -1).swapaxes(0, 1)
        signs = np.diag(np.repeat([-1, 1], added))
        covariance = signs - rows @ rows.conj().swapaxes(1, 2)
        exchanges.append(_Exchanges(slice(first, first + numbers.size), covariance.transpose(1, 2, 0)))
        first += numbers.size
    projector = np.eye(equations.measurements) - of_measured @ of_measured.conj().T
    return _Projector(projector, np.ascontiguousarray(np.hstack(effects)), exchanges)
