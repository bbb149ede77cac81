"""Complementary points x and y of a product of cones, and their linearised centring condition

    dy = target * inverse(x) - y - curvature - W dx.

W takes x to y: Nesterov and Todd's scaling for the symmetric cones, and Tuncel's for the exponential one. Each kind
works on a whole run of cones at once, one cone a row.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import isqrt
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import wrightomega

from infsup.backends.conic import Array, Cones, Kind, blocks, pack, triangle, unpack


class _Geometry(Protocol):
    def unit(self, side: int) -> Array:
        """The point that is its own inverse."""

    def holds(self, x: Array, y: Array) -> bool:
        """Whether x is inside the cone and y inside its dual."""

    def inverse(self, x: Array) -> Array:
        """Minus the barrier's gradient."""

    def curvature(self, x: Array, dx: Array, dy: Array) -> Array:
        """Mehrotra's second-order term."""

    def root(self, x: Array, y: Array) -> Array:
        """A matrix L for each cone, with L L' = W."""


class _Nonnegative:
    def unit(self, side: int) -> Array:
        return np.ones(1)

    def holds(self, x: Array, y: Array) -> bool:
        return bool(x.min() > 0 and y.min() > 0)

    def inverse(self, x: Array) -> Array:
        return 1 / x

    def curvature(self, x: Array, dx: Array, dy: Array) -> Array:
        return np.asarray(dx * dy / x)

    def root(self, x: Array, y: Array) -> Array:
        return np.asarray(np.sqrt(y / x)[:, :, None])


class _SecondOrder:
    def unit(self, side: int) -> Array:
        return np.eye(1, side).ravel()

    def holds(self, x: Array, y: Array) -> bool:
        return all((point[:, 0] > np.linalg.norm(point[:, 1:], axis=1)).all() for point in (x, y))

    def inverse(self, x: Array) -> Array:
        return np.asarray(self._mirror(x) / self._determinant(x))

    def curvature(self, x: Array, dx: Array, dy: Array) -> Array:
        inverse = self.inverse(x)
        crossed = _dot(inverse, self._mirror(dy)) * self._mirror(dx)
        return np.asarray(inverse * _dot(dx, dy) + dy * _dot(inverse, dx) - crossed)

    def root(self, x: Array, y: Array) -> Array:
        x_size, y_size = np.sqrt(self._determinant(x)), np.sqrt(self._determinant(y))
        x, y = x / x_size, y / y_size
        w = (y + self._mirror(x)) / np.sqrt(2 + 2 * _dot(x, y))
        w[:, 0] += 1
        mirror = np.diag(self._mirror(np.ones((1, x.shape[1])))[0])
        return np.asarray((_outer(w, w / w[:, :1]) - mirror) * np.sqrt(y_size / x_size)[:, :, None])

    @staticmethod
    def _mirror(x: Array) -> Array:
        return np.hstack([x[:, :1], -x[:, 1:]])

    @staticmethod
    def _determinant(x: Array) -> Array:
        length = np.linalg.norm(x[:, 1:], axis=1, keepdims=True)
        return np.asarray((x[:, :1] - length) * (x[:, :1] + length))


class _Semidefinite:
    def unit(self, side: int) -> Array:
        return pack(np.eye(side))

    def holds(self, x: Array, y: Array) -> bool:
        try:
            return bool(np.isfinite(np.linalg.cholesky(self._matrices(np.vstack([x, y])))).all())
        except np.linalg.LinAlgError:
            return False

    def inverse(self, x: Array) -> Array:
        inverse = np.linalg.inv(self._matrices(x))
        return pack(inverse + inverse.swapaxes(1, 2)) / 2

    def curvature(self, x: Array, dx: Array, dy: Array) -> Array:
        x, dx, dy = self._matrices(np.stack([x, dx, dy]))
        product = np.linalg.solve(x, dx @ dy)
        return pack(product + product.swapaxes(1, 2)) / 2

    def root(self, x: Array, y: Array) -> Array:
        x_factor, y_factor = np.linalg.cholesky(self._matrices(np.stack([x, y])))
        vectors, values, _ = np.linalg.svd(y_factor.swapaxes(1, 2) @ x_factor)
        R = y_factor @ vectors / np.sqrt(values)[:, None, :]
        row, column, factor = triangle(R.shape[1])
        first, second = R[:, row], R[:, column]
        congruence = first[:, :, row] * second[:, :, column] + first[:, :, column] * second[:, :, row]
        return np.asarray(congruence * np.outer(factor, factor / 2))

    @staticmethod
    def _matrices(packed: Array) -> Array:
        return unpack(packed, isqrt(2 * packed.shape[-1]))


class _Exponential:
    """With the barrier -ln(room) - ln x_1 - ln x_2, where room = x_1 ln(x_2 / x_1) - x_0."""

    def unit(self, side: int) -> Array:
        return np.array([-0.82783839906567861, 0.80510200158479535, 1.2909277098569580])

    def holds(self, x: Array, y: Array) -> bool:
        signs = (x[:, 1:] > 0).all() and (y[:, 0] < 0).all() and (y[:, 2] > 0).all()
        return bool(signs and (self._room(x)[0] > 0).all() and (self._dual_room(y) > 0).all())

    def inverse(self, x: Array) -> Array:
        room, slope = self._room(x)
        inverse = slope / room
        inverse[:, 1:] += 1 / x[:, 1:]
        return np.asarray(inverse)

    def curvature(self, x: Array, dx: Array, dy: Array) -> Array:
        return np.zeros_like(x)

    def root(self, x: Array, y: Array) -> Array:
        mu = _dot(x, y) / 3
        barrier = self._barrier_root(x) * np.sqrt(mu)[:, :, None]
        # Two secant equations fix W on the plane of x and its offset from the central path; mu F'' gives the rest.
        x_offset, y_offset = x - mu * self._dual_inverse(y), y - mu * self.inverse(x)
        distance, normal = _dot(x_offset, y_offset), np.cross(x, x_offset)
        central = distance <= 1e-6 * mu
        length = np.linalg.norm(np.linalg.solve(barrier, normal[:, :, None]), axis=1)
        columns = y / np.sqrt(3 * mu), y_offset / np.sqrt(distance), normal / length
        return np.where(central[:, :, None], barrier, np.stack(columns, axis=2))

    def _barrier_root(self, x: Array) -> Array:
        room, slope = self._room(x)
        terms = np.zeros((len(x), 4, 3))
        terms[:, 0] = slope / room
        terms[:, 1, 1:] = np.sqrt(x[:, 1:2] / room) * [1, -1] / x[:, 1:]
        terms[:, [2, 3], [1, 2]] = 1 / x[:, 1:]
        return np.asarray(np.linalg.qr(terms, mode="r")).swapaxes(1, 2)

    def _dual_inverse(self, y: Array) -> Array:
        """The x whose inverse is y."""
        u, w, omega = y[:, 0], y[:, 2], wrightomega(1 + self._dual_room(y))
        middle, ratio = 1 / (u * (1 - omega)), -u * omega / w
        return np.column_stack([middle * np.log(ratio) + 1 / u, middle, middle * ratio])

    @staticmethod
    def _room(x: Array) -> tuple[Array, Array]:
        """The room and its gradient."""
        logarithm = np.log(x[:, 2] / x[:, 1])
        slope = np.column_stack([-np.ones(len(x)), logarithm - 1, x[:, 1] / x[:, 2]])
        return (x[:, 1] * logarithm - x[:, 0])[:, None], slope

    @staticmethod
    def _dual_room(y: Array) -> Array:
        return np.asarray(1 - y[:, 1] / y[:, 0] - np.log(-y[:, 0] / y[:, 2]))


def _dot(x: Array, y: Array) -> Array:
    return np.asarray((x * y).sum(axis=1, keepdims=True))


def _outer(x: Array, y: Array) -> Array:
    return np.asarray(x[:, :, None] * y[:, None, :])


_GEOMETRIES: dict[Kind, _Geometry] = {
    Kind.NONNEGATIVE: _Nonnegative(),
    Kind.SECOND_ORDER: _SecondOrder(),
    Kind.SEMIDEFINITE: _Semidefinite(),
    Kind.EXPONENTIAL: _Exponential(),
}


class _Run(NamedTuple):
    geometry: _Geometry
    rows: slice
    shape: tuple[int, int]

    def of(self, *points: Array) -> list[Array]:
        return [point[self.rows].reshape(self.shape) for point in points]


class Product:
    """A product of cones, none of them the zero cone."""

    def __init__(self, cones: tuple[Cones, ...]) -> None:
        cones = tuple(run for run in cones if run.rows)
        self.runs = [_Run(_GEOMETRIES[run.kind], rows, (run.copies, run.width)) for run, rows in blocks(cones)]
        self.unit = np.concatenate([np.tile(_GEOMETRIES[run.kind].unit(run.side), run.copies) for run in cones])
        self.degree = round(float(self.unit @ self.unit))


class Change(NamedTuple):
    dx: Array
    dy: Array


@dataclass(frozen=True, eq=False)
class Pair:
    cones: Product
    x: Array
    y: Array

    @cached_property
    def roots(self) -> list[Array]:
        return [run.geometry.root(*run.of(self.x, self.y)) for run in self.cones.runs]

    def scaled(self, matrix: Array) -> Array:
        """L' times a matrix."""
        pairs = zip(self.cones.runs, self.roots, strict=True)
        parts = [root.swapaxes(1, 2) @ matrix[run.rows].reshape(*run.shape, -1) for run, root in pairs]
        return np.vstack([part.reshape(-1, matrix.shape[1]) for part in parts])

    def weighted(self, vector: Array) -> Array:
        """W times a vector."""
        pairs = zip(self.cones.runs, self.roots, strict=True)
        halves = [(root, np.einsum("cij,ci->cj", root, *run.of(vector))) for run, root in pairs]
        return np.concatenate([np.einsum("cij,cj->ci", root, half).ravel() for root, half in halves])

    def weights(self) -> Array:
        """W as a matrix."""
        W = np.zeros((self.x.size, self.x.size))
        for run, root in zip(self.cones.runs, self.roots, strict=True):
            places = np.arange(run.rows.start, run.rows.stop).reshape(run.shape)
            W[places[:, :, None], places[:, None, :]] = root @ root.swapaxes(1, 2)
        return W

    def aim(self, target: float | Array, predicted: Change | None) -> Array:
        """What dy + W dx should be."""
        aim = -self.y
        if np.any(target):
            aim += target * np.concatenate([run.geometry.inverse(*run.of(self.x)).ravel() for run in self.cones.runs])
        if predicted is not None:
            for run in self.cones.runs:
                aim[run.rows] -= run.geometry.curvature(*run.of(self.x, *predicted)).ravel()
        return aim

    def moved(self, change: Change, step: float) -> Pair:
        return Pair(self.cones, self.x + step * change.dx, self.y + step * change.dy)

    def is_interior(self) -> bool:
        return all(run.geometry.holds(*run.of(self.x, self.y)) for run in self.cones.runs)

    def product(self) -> float:
        return float(self.x @ self.y)
