"""The modulus program over a box and a few free directions, where each noisy output sees one edge of the box at most.

For a fixed tau, maximise 2 b'd - |A d|^2 over d = (r, u) with |r| <= tau w. Given u, each r_j is a clipped ratio, which
leaves a piecewise quadratic in u, as in Huber's regression. Newton's method solves that exactly, and g = A d.
The loss is least at the tau where  tau dL/d|g| = |g| dL/dbeta,  a root of one monotone function.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.protocol import Cost

Slopes: TypeAlias = Callable[[float, float], tuple[float, float]]  # the loss's gradient at (beta, |g|)

_MOST_FREE = 100
_NEWTON_STEPS = 100
_ROOT_STEPS = 60
_FURTHEST = 28.0  # how far the logarithm of tau is sought from its first guess


@dataclass(frozen=True, eq=False)
class Box:
    """The set {v : |edges @ (v - centre)| <= widths}, in which each edge has a variable of its own, its pivot.

    Edge j is the row `rows[j]` of the constraints.
    """

    edges: sp.csr_array
    widths: Array
    centre: Array
    pivots: Array
    rows: Array
    outputs: sp.csr_array

    @staticmethod
    def of(G: sp.csr_array, b: Array, opposite: Array, outputs: sp.csr_array) -> Box | None:
        """The box {v : G v <= b}, if it is one. An equality is its own `opposite`."""
        upper = np.flatnonzero(np.arange(b.size) <= opposite)
        lower, edges = opposite[upper], G[upper]
        if G.shape[1] - upper.size > _MOST_FREE:
            return None
        entries, pivots = edges.tocoo(), np.full(upper.size, -1)
        own = np.flatnonzero(np.bincount(entries.col, minlength=G.shape[1])[entries.col] == 1)
        pivots[entries.row[own]] = entries.col[own]
        if (pivots < 0).any() or np.diff(outputs[1:][:, pivots].indptr).max(initial=0) > 1:
            return None
        leading = edges[:, pivots].diagonal()
        opposition = -G[lower][:, pivots].diagonal() / leading
        top, bottom = b[upper], -b[lower] / opposition
        centre = np.zeros(G.shape[1])
        centre[pivots] = (top + bottom) / 2 / leading
        return Box(edges, np.maximum(top - bottom, 0) / 2, centre, pivots, upper, outputs)

    @property
    def free(self) -> int:
        return self.centre.size - self.pivots.size

    @property
    def cost(self) -> Cost:
        entries = sum(self.outputs.shape) * (self.free + 2)
        return Cost(2e-9 * entries * (self.free + 20), 100.0 * entries)

    def multipliers(self, direction: Array, count: int) -> Array:
        """For a direction that is zero along the free ones. A negative multiplier belongs to the opposite row."""
        return np.bincount(self.rows, direction[self.pivots] / self.edges[:, self.pivots].diagonal(), count)

    def solve(self, slopes: Slopes, iterations: int | None) -> tuple[Array, Array, float]:
        """The weights g, the step d in the set's variables, and tau."""
        others = np.setdiff1d(np.arange(self.centre.size), self.pivots, assume_unique=True)
        leading = self.edges[:, self.pivots].diagonal()
        free = np.zeros((self.centre.size, others.size))
        free[others] = np.eye(others.size)
        free[self.pivots] = -self.edges[:, others].toarray() / leading[:, None]
        along = (self.outputs[:, self.pivots] @ sp.diags_array(1 / leading)).tocsr()
        regression = _Regression(along, self.outputs @ free, self.widths)

        def imbalance(log_share: float) -> float:
            share = math.exp(log_share)
            bias, deviation = regression.fit(share)
            for_bias, for_deviation = slopes(bias, deviation)
            gain, price = share * for_deviation, deviation * for_bias
            return (gain - price) / (gain + price) if price > 0 else 1.0

        start = math.log(regression.unit)
        share = math.exp(_root(imbalance, start, min(iterations or _ROOT_STEPS, _ROOT_STEPS)))
        regression.fit(share)
        step = free @ (regression.basis @ regression.u)
        step[self.pivots] += regression.r / leading
        return regression.weights, step, share


class _Regression:
    """Maximises 2 b'd - |A d|^2 for one tau after another, each from the answer before."""

    def __init__(self, along: sp.csr_array, across: Array, widths: Array) -> None:
        self.widths, self.A, self.b = widths, along[1:], along[[0]].toarray()[0]
        self.transposed = self.A.T.tocsr()
        # The free directions get an orthonormal basis, without those that no output sees.
        lengths = np.linalg.norm(across[1:], axis=0)
        lengths[lengths == 0] = 1.0
        left, values, right = np.linalg.svd(across[1:] / lengths, full_matrices=False)
        kept = values > 1e-13
        self.U, self.basis = left[:, kept], (right[kept] / values[kept, None] / lengths).T
        self.wanted = across[0] @ self.basis
        self.gains = np.sqrt(np.bincount(self.A.indices, self.A.data**2, widths.size))
        self.inverse = np.divide(1.0, self.gains, out=np.zeros(widths.size), where=self.gains > 0)
        self.P = self.inverse[:, None] * (self.transposed @ self.U)
        apart = self.U - self.A @ (self.inverse[:, None] * self.P)
        self.curvature = apart.T @ apart
        self.u, self.r, self.weights = self.wanted, np.zeros(widths.size), np.zeros(self.A.shape[0])
        spread = np.linalg.norm(np.abs(self.b) * widths / np.maximum(self.gains * widths, 1.0))
        self.unit = float(np.hypot(np.linalg.norm(self.wanted), spread)) or 1.0

    def fit(self, share: float) -> tuple[float, float]:
        """The bias and the deviation of the best weights."""
        aim, reach = self.b * self.inverse, share * self.widths * self.gains

        def value(u: Array) -> tuple[float, Array]:
            ideal = aim - self.P @ u
            excess = ideal - np.clip(ideal, -reach, reach)
            return float(excess @ excess + u @ self.curvature @ u - 2 * linear @ u), excess

        linear, u = self.wanted - aim @ self.P, self.u
        reached, excess = value(u)
        for _ in range(_NEWTON_STEPS):
            is_clipped = excess != 0
            clipped = self.P[is_clipped]
            descent = linear + excess @ self.P - self.curvature @ u
            step = np.linalg.solve(self.curvature + clipped.T @ clipped + 1e-12 * np.eye(u.size), descent)
            if step @ descent <= 1e-22 * self.unit**2:
                break
            for length in 0.3 ** np.arange(30.0):
                trial, trial_excess = value(u + length * step)
                if trial <= reached + 1e-15 * abs(reached):
                    break
            is_settled = length == 1 and np.array_equal(np.sign(trial_excess), np.sign(excess))
            u, reached, excess = u + length * step, trial, trial_excess
            if is_settled or np.abs(length * step).max() <= 1e-15 * np.abs(u).max():
                break
        seen = np.clip(aim - self.P @ u, -reach, reach) * self.inverse
        self.u, self.r = u, np.where(self.gains > 0, seen, share * self.widths * np.sign(self.b))
        weights = self.A @ self.r + self.U @ u
        self.weights = weights + self.U @ (self.wanted - weights @ self.U)
        bias = self.widths @ np.abs(self.b - self.transposed @ self.weights)
        return float(bias), float(np.linalg.norm(self.weights))


def _root(increasing: Callable[[float], float], start: float, steps: int) -> float:
    """Widening steps find a bracket, and false position with the Illinois rule closes it."""
    near, far = (start, increasing(start)), None
    stride = -math.copysign(1.0, near[1])
    for _ in range(steps):
        if abs(near[1]) < 1e-9 or (abs(near[0] - far[0]) < 1e-10 if far else abs(near[0] - start) > _FURTHEST):
            break
        place = (near[0] * far[1] - far[0] * near[1]) / (far[1] - near[1]) if far else near[0] + stride
        found, stride = (place, increasing(place)), 1.5 * stride
        far = near if found[1] * near[1] < 0 else (far[0], far[1] / 2) if far else None
        near = found
    return near[0]
