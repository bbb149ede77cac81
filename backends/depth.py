"""How deep a point lies in each cone: the largest t for which `point - t * axis` is still inside."""

from functools import cached_property

import numpy as np

from infsup.backends.conic import Array, Cones, Kind, blocks, pack, unpack

_EXPONENTIAL_AXIS = np.array([-1.0, 0.5, 1.25])  # well inside both the cone and its dual


class ConeProduct:
    """The single cones of a product, numbered in row order. A zero cone has no axis and infinite depth."""

    def __init__(self, cones: tuple[Cones, ...]) -> None:
        self.cones = cones
        copies = [run.copies for run in cones]
        self.widths = np.repeat(np.array([run.width for run in cones], np.intp), copies)
        self.owners = np.repeat(np.arange(self.widths.size), self.widths)  # each row's cone
        self.is_zero = np.repeat(np.array([run.kind is Kind.ZERO for run in cones], bool), copies)

    @cached_property
    def axis(self) -> Array:
        return np.concatenate([np.zeros(0), *(np.tile(_axis(run), run.copies) for run in self.cones)])

    def largest(self, rows: Array) -> Array:
        """The largest of the rows' numbers in each cone."""
        return np.maximum.reduceat(rows, np.cumsum(self.widths) - self.widths) if rows.size else rows

    def depth(self, point: Array, dual: bool = False) -> Array:
        depths = [_depth(run, point[rows].reshape(run.copies, run.width), dual) for run, rows in blocks(self.cones)]
        return np.concatenate([np.zeros(0), *depths])

    def pushed_inside(self, point: Array, dual: bool = False) -> Array:
        """The point, moved along the axis of each cone that it is outside."""
        moved: Array = point + np.maximum(-self.depth(point, dual), 0.0)[self.owners] * self.axis
        return moved


def _axis(run: Cones) -> Array:
    match run.kind:
        case Kind.SEMIDEFINITE:
            return pack(np.eye(run.side))
        case Kind.EXPONENTIAL:
            return _EXPONENTIAL_AXIS
    return np.eye(1, run.width).ravel() * (run.kind is not Kind.ZERO)


def _depth(run: Cones, points: Array, dual: bool) -> Array:
    match run.kind:
        case Kind.ZERO:
            return np.full(run.copies, np.inf)
        case Kind.NONNEGATIVE:
            return points[:, 0]
        case Kind.SECOND_ORDER:
            return np.asarray(points[:, 0] - np.linalg.norm(points[:, 1:], axis=1))
        case Kind.SEMIDEFINITE:
            return np.asarray(np.linalg.eigvalsh(unpack(points, run.side))[:, 0])
    high = 8 * np.abs(points).max(axis=1)
    low = -high
    for _ in range(56):
        middle = (low + high) / 2
        x, y, z = (points - middle[:, None] * _EXPONENTIAL_AXIS).T
        x, y = (x - y, -x) if dual else (x, y)
        with np.errstate(all="ignore"):
            is_inside = (y > 0) & (z > 0) & (x <= y * np.log(z / y))
        low, high = np.where(is_inside, middle, low), np.where(is_inside, high, middle)
    return np.asarray(low)
