"""The risk of `weights @ y + offset`, recomputed from exactly those numbers.

With D = B - weights A, the mean squared error at x is |D x + d|^2 plus the variance. A prover bounds the first on the
region, together with any variance that depends on x. Rounding in D and d is bounded separately, and added.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.sets.repair import EPSILON
from infsup.model.operators import Array, Operator


@dataclass(frozen=True, eq=False)
class Certified:
    """An estimate and its proved error, in the norm of the loss."""

    operator: Operator
    offset: Array
    worst: float  # the largest squared bias, plus the variance that depends on the signals
    variance: float  # of the other noise
    rounding: float
    leak: float
    spectrum: Callable[[], Array]  # the eigenvalues of that noise's covariance, or bounds on them
    jump: float | None = None  # the furthest that one draw moves the estimate, where some variance is not known

    @property
    def risk(self) -> float:
        return float(np.sqrt(self.worst + self.variance) * (1 + 1e-14) + self.rounding)

    def value(self, emphasis: float = 1.0) -> float:
        """In a design program that multiplies the noise by `emphasis`."""
        return self.worst + emphasis**2 * self.variance

    def gap(self, dual: float, emphasis: float = 1.0) -> float:
        """The relative distance to a lower bound on that value; none if the risk is all rounding."""
        primal = self.value(emphasis)
        # Where the target is known beforehand, a solver comes only so near to its value of zero.
        nothing = self.rounding * (1e5 if dual <= self.rounding**2 else 1.0)
        return max(0.0, 1 - float(np.sqrt(max(dual, 0.0) / primal))) if primal > nothing**2 else 0.0


def bias_columns(setting: Setting, weights: Array, offset: Array) -> tuple[Array, Array, Array]:
    """D, the bias at the origin, and the bias in the region's columns."""
    D, (means, values) = setting.B - weights @ setting.A, setting.at_origin
    at_origin = values - weights @ means - offset
    return D, at_origin, setting.region.columns(D, at_origin)


def rounding_sizes(setting: Setting, weights: Array, reach: Array) -> Array:
    """The terms that cancel in the bias, in absolute value, at signals of this size."""
    return np.asarray(np.abs(setting.B) @ reach + np.abs(weights) @ (abs(setting.A) @ reach))


def certify(
    setting: Setting,
    operator: Operator,
    offset: Array,
    worst: Callable[[Array], float],
    factor: Array | None = None,
    jump: float | None = None,
) -> Certified:
    """`worst` bounds the squared length of a function in columns. The loss is at most |factor @ error|."""
    region, features, weights = setting.region, setting.features, np.asarray(operator.matrix())
    D, at_origin, columns = bias_columns(setting, weights, offset)
    sizes = rounding_sizes(setting, weights, region.reach) + np.abs(offset)
    sizes += np.abs(setting.target.expression.constant) + np.abs(weights) @ np.abs(features.mean.constant)
    if factor is not None:
        D, at_origin, columns, weights = factor @ D, factor @ at_origin, factor @ columns, factor @ weights
        sizes = np.abs(factor) @ sizes
    # Errors in a sum of n terms grow more slowly than n; the sizes already bound every partial sum.
    rounding = EPSILON * (2 + np.log2(sum(setting.A.shape) + 1)) * float(np.linalg.norm(sizes))
    if not region.is_lifted:
        rounding += float(np.linalg.norm(at_origin))

    errors = np.hstack([np.zeros((len(weights), 0)), *(known.errors(weights) for known in features.known)])
    variance, doubt = float(np.sum(errors**2)), 0.0
    for known in features.known:
        if known.noise.ndim == 2:
            own = weights[:, known.place]
            doubt += max(0.0, np.sum((own @ known.noise) * own) - np.sum(known.errors(weights) ** 2))
            doubt += 4 * EPSILON * np.sum((np.abs(own) @ np.sqrt(known.noise.diagonal())) ** 2)
    bound = max(worst(columns), 0.0)
    rounding += float(np.sqrt(bound + variance + doubt) - np.sqrt(bound + variance))

    if features.jumps is not None:
        jump = float((np.linalg.norm(weights, axis=0) * features.jumps).max())

    leak = 0.0
    if region.lines.size:
        slip = max(view.slip for view in region.every)
        leak = float(np.linalg.norm(D @ _orthonormal(region.lines)) + slip * np.sqrt(bound))

    def spectrum() -> Array:
        return np.append(np.linalg.svd(errors, compute_uv=False) ** 2, doubt)

    return Certified(operator, offset, bound, variance, rounding, leak, spectrum, jump)


def _orthonormal(lines: Array) -> Array:
    left, values, _ = np.linalg.svd(lines / np.linalg.norm(lines, axis=0), full_matrices=False)
    return np.asarray(left[:, values > 1e-10])
