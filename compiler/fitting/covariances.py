"""Gaussian likelihoods whose covariance C is unknown:  sum over the draws of (r'C^-1 r + ln det C) / 2.

They are not convex. The Fisher information stands in for the Hessian, so Newton's method becomes Fisher scoring.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.backends.fitting.determinant import inverse_factor, sandwiched, symmetric
from infsup.backends.fitting.losses import Loss, scaled_rows
from infsup.model.operators import Array, Matrix, dense
from infsup.model.schemes import Spread

_NOISE_FLOOR = 1e-10  # times the kernel's variance, added to the noise's


@dataclass(frozen=True, eq=False)
class SpreadLoss(Loss):
    """Of the mean, followed by the variances, the covariance or the precision."""

    is_convex = False
    has_boundary = True

    spread: Spread
    draws: Array
    level: float = 1.0  # the guessed variances, as a share of the data's own

    def evaluate(self, u: Array) -> tuple[float, Array]:
        (count, side), spread = self.draws.shape, u[self.draws.shape[1] :]
        residuals = self.draws - u[:side]
        if self.spread is Spread.VARIANCES:
            squares = np.square(residuals).sum(axis=0) / spread
            slopes = [-residuals.sum(axis=0) / spread, (count - squares) / spread / 2]
            return float((squares + count * np.log(spread)).sum()) / 2, np.concatenate(slopes)
        if (factor := inverse_factor(spread)) is None:
            return np.inf, np.zeros(u.size)
        inverse, log_determinant = factor.T @ factor, -2 * np.log(np.diag(factor)).sum()
        if self.spread is Spread.COVARIANCE:
            pulls = residuals @ inverse
            slope = count * inverse - pulls.T @ pulls
        else:
            pulls, log_determinant = residuals @ symmetric(spread), -log_determinant
            slope = residuals.T @ residuals - count * inverse
        value = (np.vdot(pulls, residuals) + count * log_determinant) / 2
        return float(value), np.concatenate([-pulls.sum(axis=0), slope.ravel() / 2])

    def root(self, u: Array, K: Matrix) -> Matrix:
        (count, side), spread = self.draws.shape, u[self.draws.shape[1] :]
        if self.spread is Spread.VARIANCES:
            return scaled_rows(np.sqrt(count / np.concatenate([spread, 2 * spread**2])), K)
        factor, K = inverse_factor(spread), K.tocsr() if sp.issparse(K) else K
        assert factor is not None, "curvature is taken only inside the domain"
        whiten = factor if self.spread is Spread.COVARIANCE else factor @ symmetric(spread)
        return np.sqrt(count) * np.vstack([whiten @ dense(K[:side]), sandwiched(factor, K[side:]) / np.sqrt(2)])

    @cached_property
    def _variances(self) -> Array:
        overall = self.draws.var() or np.square(self.draws).mean() or 1.0
        own = self.draws.var(axis=0) * (len(self.draws) > 2)
        return np.asarray(self.level * np.where(own > 0, own, overall))

    @cached_property
    def guess(self) -> Array:
        spread = 1 / self._variances if self.spread is Spread.PRECISION else self._variances
        return np.concatenate(
            [self.draws.mean(axis=0), spread if self.spread is Spread.VARIANCES else np.diag(spread).ravel()]
        )

    @property
    def stiffness(self) -> Array:
        inverse = self._variances if self.spread is Spread.PRECISION else 1 / self._variances
        pairs = inverse**2 if self.spread is Spread.VARIANCES else np.outer(inverse, inverse).ravel()
        return len(self.draws) * np.concatenate([1 / self._variances, pairs / 2])

    def restarts(self) -> list[Loss]:
        return [SpreadLoss(self.spread, self.draws, level) for level in (1.0, 0.01)]


@dataclass(frozen=True, eq=False)
class KernelLoss(Loss):
    """Of (l, v, s), where C = v exp(-d^2 / 2 l^2) + s^2 I."""

    is_convex = False
    has_boundary = True

    inputs: Array
    draws: Array
    reach: float = 0.3  # where the guessed length lies between the nearest neighbours and the widest distance
    noise: float = 0.3  # the guessed s, as a share of the data's size

    @cached_property
    def _squared_distances(self) -> Array:
        return sum((np.subtract.outer(column, column) ** 2 for column in self.inputs.T), np.zeros(1))

    def _model(self, u: Array) -> tuple[Array, list[Array]] | None:
        """F with F C F' = I, and the derivatives of C."""
        length, variance, noise = u
        if not length > 0:
            return None
        identity, exponents = np.eye(len(self.inputs)), self._squared_distances / length**2
        shape = np.exp(-np.minimum(exponents, 200.0) / 2) + _NOISE_FLOOR * identity  # denormal numbers are slow
        factor = inverse_factor((variance * shape + noise**2 * identity).ravel())
        return (
            None if factor is None else (factor, [variance * shape * exponents / length, shape, 2 * noise * identity])
        )

    def evaluate(self, u: Array) -> tuple[float, Array]:
        if (model := self._model(u)) is None:
            return np.inf, np.zeros(3)
        factor, derivatives = model
        white, count = self.draws @ factor.T, len(self.draws)
        pulls = white @ factor
        slope = count * factor.T @ factor - pulls.T @ pulls
        value = np.vdot(white, white) / 2 - count * np.log(np.diag(factor)).sum()
        return float(value), np.array([np.vdot(slope, derivative) / 2 for derivative in derivatives])

    def root(self, u: Array, K: Matrix) -> Matrix:
        model = self._model(u)
        assert model is not None, "curvature is taken only inside the domain"
        columns = sandwiched(model[0], np.stack(model[1]).reshape(3, -1).T)
        # The information vanishes as s or l does. Damping keeps each step below half the parameter.
        damping = 2 * np.abs(self.evaluate(u)[1]) / np.maximum(u, 1e-12 * self.guess)
        values, vectors = np.linalg.eigh(
            (len(self.draws) / 2 * columns.T @ columns + np.diag(damping)) * np.outer(u, u)
        )
        return (np.sqrt(values.clip(0))[:, None] * vectors.T / np.maximum(u, 1e-12 * self.guess)) @ dense(K)

    @cached_property
    def guess(self) -> Array:
        squares = self._squared_distances
        widest = np.sqrt(squares.max()) or 1.0
        nearest = np.median(np.sqrt(np.where(squares > 0, squares, widest**2).min(axis=1)))
        power = np.square(self.draws).mean() or 1.0
        return np.array([nearest * (widest / nearest) ** self.reach, power, self.noise * np.sqrt(power)])

    @property
    def stiffness(self) -> Array:
        return np.asarray(self.draws.size / self.guess**2)

    def restarts(self) -> list[Loss]:
        starts = ((0.0, 0.1), (0.25, 0.3), (0.5, 0.1), (0.5, 0.7), (0.75, 0.3), (1.0, 0.7))
        return [KernelLoss(self.inputs, self.draws, reach, noise) for reach, noise in starts]
