"""Improve a parallelotope's edges V. Every V gives a valid bound, so a local optimum is harmless.

The bound is made smooth: the gauge by a power mean, and L = D |D^-1/2 J D^-1/2| by a Schatten norm, with the
diagonal D as a further unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from infsup.compiler.estimation.lower.room import Room
from infsup.model.operators import Array, Matrix

_STIFFNESS = 15.0  # of the constraints against the observations, in the metric of the steps
_MEMORY = 6
_SLOPE = 1.2  # e(L) is near this times ln(L + exp(1 / this))


class Stage(NamedTuple):
    power: float
    smoothing: float


@dataclass(frozen=True, eq=False)
class Ascent:
    room: Room
    depths: Array
    A: Matrix
    B: Matrix
    metric: Array  # the inverse of a Cholesky factor of the metric of the steps
    factor: Array

    @staticmethod
    def of(room: Room, depths: Array, A: Matrix, B: Matrix, precision: Array, V: Array) -> "Ascent":
        """Steps must be short where the observations are precise. `V` tells how many edges share the constraints."""
        S = room.ellipsoid(depths)
        stiffness = S * (_STIFFNESS * V.shape[1] / max(np.sum(V * (S @ V)), 1e-6)) + precision
        factor = steady_cholesky(stiffness)
        return Ascent(room, depths, A, B, la.solve_triangular(factor, np.eye(len(S)), check_finite=False), factor)

    def improved(self, V: Array, stages: tuple[Stage, ...], evaluations: int) -> Array:
        edges, W = V.shape[1], self.factor @ V
        lengths = np.linalg.norm(W, axis=0)
        scales = np.sqrt(lengths * np.median(lengths) + 1e-6 * lengths.max() ** 2) * np.sqrt(edges)
        seen = np.square(self.A @ V).sum(axis=0)
        spread = 2 * np.sqrt(edges)
        x = np.concatenate([(W / scales).ravel(), np.log(seen + 1e-3 * np.median(seen) + 1e-9) / spread])

        def edges_at(x: Array) -> Array:
            return np.asarray(self.metric @ (x[:-edges].reshape(V.shape) * scales))

        for stage in stages:

            def objective(x: Array, stage: Stage = stage) -> tuple[float, Array]:
                value, in_edges, in_levels = self._smooth_bound(edges_at(x), x[-edges:] * spread, stage)
                gradient = np.concatenate([(self.metric.T @ in_edges * scales).ravel(), in_levels * spread])
                return -np.log(value), -gradient / value

            x = _descend(objective, x, evaluations)
        return edges_at(x)

    def _smooth_bound(self, V: Array, log_levels: Array, stage: Stage) -> tuple[float, Array, Array]:
        gauge, in_gauge = self.room.smooth_gauge(V, self.depths, *stage)
        V = V / gauge
        observed, wanted = self.A @ V, self.B @ V
        J, shape = observed.T @ observed, np.exp(np.clip(log_levels, -50, 50))
        balance = 1 / np.sqrt(np.outer(shape, shape))
        size = np.linalg.norm(J * balance) + 1e-100
        C = J * balance / size + 1e-9 * np.eye(len(J))
        cube = C @ C @ C
        seventh = cube @ cube @ C
        fifteenth = seventh @ seventh @ C
        trace = np.sum(fifteenth * C)
        levels = shape * size * trace ** (1 / 16)
        shifted = levels + np.exp(1 / _SLOPE)
        gain = wanted @ np.linalg.inv(J + np.diag(_SLOPE * np.log(shifted)))
        in_precision = gain.T @ gain
        prices = np.diag(in_precision) * _SLOPE * levels / shifted
        in_norm = fifteenth * (prices.sum() / trace)
        in_edges = 2 * (self.B.T @ gain - self.A.T @ (observed @ (in_precision + in_norm * balance / size)))
        in_edges = (in_edges - np.sum(in_edges * V) * in_gauge) / gauge
        return float(np.sum(gain * wanted)), in_edges, (in_norm * C).sum(axis=1) - prices


def steady_cholesky(matrix: Array) -> Array:
    """An upper triangular R with R'R a little above a semidefinite matrix, whatever the scale of each coordinate."""
    diagonal = np.diag(matrix)
    shift = 1e-11 * np.where(diagonal > 0, diagonal, 1e11)
    return np.asarray(la.cholesky(matrix + np.diag(shift), check_finite=False))


def _descend(objective: Callable[[Array], tuple[float, Array]], x: Array, evaluations: int) -> Array:
    """Limited-memory BFGS. SciPy's takes longer to import, and to step, than this whole search takes."""
    value, gradient = objective(x)
    history: list[tuple[Array, Array, float]] = []
    scale, step = 0.05 / (np.linalg.norm(gradient) + 1e-12), None
    for _ in range(evaluations):
        if step is None:
            step, shares = gradient.copy(), []
            for moved, turned, inverse in reversed(history):
                shares.append(inverse * (moved @ step))
                step -= shares[-1] * turned
            step *= scale
            for (moved, turned, inverse), share in zip(history, reversed(shares), strict=True):
                step += (share - inverse * (turned @ step)) * moved
        if not step @ gradient > 1e-6:
            break
        trial, trial_gradient = objective(x - step)
        if not trial <= value - 1e-4 * (step @ gradient):
            step *= 0.3
            continue
        turned = trial_gradient - gradient
        if (curvature := -step @ turned) > 0:
            history, scale = [*history[1 - _MEMORY :], (-step, turned, 1 / curvature)], curvature / (turned @ turned)
        else:
            scale *= 2
        x, value, gradient, step = x - step, trial, trial_gradient, None
    return x
