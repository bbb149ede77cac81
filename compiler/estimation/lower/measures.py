"""What one hard pair of signals, or the segment between them, proves in the measure that a target asks for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from infsup.model.operators import Array, Shape, from_coordinates, real_coordinates
from infsup.model.targets import Estimate

TWO_POINT, PARALLELOTOPE, FANO = "two-point", "parallelotope", "Fano"
_BEST_TWO_POINT = 1.25  # the half-distance at which a two-point prior is hardest


class Bound(NamedTuple):
    value: float
    method: str
    hardest: tuple[Mapping[str, Array], ...] = ()


def prior_precision(observed: Array) -> Array:
    """An e for which some prior on [-1, 1] has Bayes risk at least 1 / (L + e), when seen with precision L."""
    capped = np.minimum(observed, 1e4)
    return np.asarray(np.minimum(np.minimum(1 + capped**2 / 3, 1.28 * np.log(2.2 + capped)), np.pi**2))


@dataclass(frozen=True)
class Measure:
    """The root mean squared loss, or the radius that the loss passes with chance `miss`."""

    loss: str
    miss: float | None
    shape: Shape
    is_complex: bool

    @staticmethod
    def of(target: Estimate) -> "Measure":
        miss = None if target.confidence is None else 1 - target.confidence
        expression = target.expression
        return Measure(target.loss if expression.size > 1 else "l2", miss, expression.shape, expression.is_complex)

    @property
    def is_rmse(self) -> bool:
        return self.loss == "l2" and self.miss is None

    @property
    def per_euclidean(self) -> float:
        """The least loss of an error of Euclidean length 1."""
        return math.prod(self.shape) ** -0.5 if self.loss == "linf" else 1.0

    def length(self, error: Array) -> float:
        return float(self.steepest(error) @ error)

    def steepest(self, error: Array) -> Array:
        """A functional that is never above the loss, and equals it at this error."""
        entries = from_coordinates(error, self.shape, self.is_complex)
        if self.loss == "l2":
            return np.asarray(error / (np.linalg.norm(error) or 1.0))
        if self.loss == "nuclear":
            left, _, right = np.linalg.svd(np.atleast_2d(entries), full_matrices=False)
            return real_coordinates(left @ right, self.is_complex)
        sizes = np.abs(entries).ravel()
        signs = entries.ravel() / np.where(sizes > 0, sizes, 1.0)
        is_counted = self.loss == "l1" or np.arange(sizes.size) == sizes.argmax()
        return real_coordinates(signs * is_counted, self.is_complex)

    def two_points(self, distance: float) -> float:
        """The risk per unit of loss between two signals whose whitened means are this far apart."""
        if self.miss is not None:
            return 0.5 * bool(distance / 2 < -ndtri(self.miss))
        half = min(distance / 2, 40.0)
        z = np.arange(-160, 161) / 4 / max(half, 1.0)
        mean = np.exp(-(z**2) / 2) @ (1 / np.cosh(half * z)) * (z[1] - z[0]) / math.sqrt(2 * math.pi)
        return math.sqrt(math.exp(-(half**2) / 2) * mean) / 2

    def segment(self, distance: float) -> Bound:
        """The same where every signal between the two is allowed."""
        half = max(distance / 2, 1e-100)
        if self.miss is not None:
            # Of N evenly spaced points, 2 s apart, the best test misses one with chance 2 (1 - 1 / N) Phi(-s).
            gaps = np.unique(np.round(np.geomspace(1, 1e6, 200)))
            spacing = np.minimum(half / gaps, -ndtri(np.minimum(self.miss * (1 + 1 / gaps) / 2, 0.5)))
            return Bound(spacing.max() / half / 2, TWO_POINT if spacing.argmax() == 0 else PARALLELOTOPE)
        shrunk = min(half, _BEST_TWO_POINT)
        ends = self.two_points(2 * shrunk) * shrunk / half
        whole = 0.5 / math.sqrt(half**2 + prior_precision(np.array(half**2)))
        return Bound(ends, TWO_POINT) if ends >= whole else Bound(whole, PARALLELOTOPE)

    def overlapping(self, log_affinity: float) -> float:
        """The same for any two distributions, from the logarithm of the integral of sqrt(p q)."""
        if self.miss is None:
            return math.exp(log_affinity) / 2
        return 0.5 * (self.miss < 0.5 and 2 * log_affinity > math.log(4 * self.miss * (1 - self.miss)))


def largest(bounds: list[Bound]) -> Bound | None:
    return max((bound for bound in bounds if math.isfinite(bound.value)), key=lambda bound: bound.value, default=None)
