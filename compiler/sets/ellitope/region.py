"""A union of ellitopes and points, laid side by side.

Each piece takes some columns: its body's coordinates y, then, if the region is lifted, one for the constant 1.
An affine function of the signals becomes one matrix, whose columns give it on each piece.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from infsup.compiler.sets.ellitope.body import Body
from infsup.compiler.sets.ellitope.view import Ellitope
from infsup.model.operators import Array, Matrix, dense

Prover = Callable[[Array], float]  # a bound on a quadratic form over one piece


@dataclass(frozen=True, eq=False)
class Region:
    """The columns of `views` come first, then one for each of `points`."""

    views: tuple[Ellitope, ...]
    points: Array
    every: tuple[Ellitope, ...]  # with those that became points
    is_lifted: bool

    @staticmethod
    def of(every: Sequence[Ellitope], by_vertices: bool = True, is_lifted: bool = False) -> Region:
        """It is lifted if that is asked, or if the pieces have no common centre."""
        views, points = [], [np.zeros((every[0].centre.size, 0))]
        for view in every:
            if not view.body.dimension:
                points.append(view.centre[:, None])
            elif by_vertices and view.vertices is not None:
                points.append(view.vertices)
            else:
                views.append(view)
        is_lifted |= len(points) > 1 or any(
            view.offsets is not None or not np.array_equal(view.centre, views[0].centre) for view in views
        )
        return Region(tuple(views), np.hstack(points), tuple(every), is_lifted)

    @cached_property
    def bodies(self) -> list[Body]:
        return [view.lifted if self.is_lifted else view.body for view in self.views]

    @cached_property
    def places(self) -> list[slice]:
        ends = np.cumsum([0, *(view.body.dimension + self.is_lifted for view in self.views)])
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @property
    def is_union(self) -> bool:
        """Whether the pieces hold the set itself. Otherwise only their hull does, which serves convex functions."""
        has_vertices = any(view.vertices is not None and view not in self.views for view in self.every)
        return not has_vertices and not any(view.is_in_hull for view in self.every)

    @property
    def first_point(self) -> int:
        return int(self.places[-1].stop) if self.views else 0

    @property
    def count(self) -> int:
        return len(self.views) + int(self.points.shape[1])

    @cached_property
    def ones(self) -> Array:
        """The function that is 1 everywhere; zero unless the region is lifted."""
        ones = np.concatenate([np.zeros(self.first_point), np.ones(self.points.shape[1])])
        ones[[place.stop - 1 for place in self.places]] = self.is_lifted
        return ones

    @cached_property
    def origin(self) -> Array:
        if not self.is_lifted:
            return self.views[0].centre
        return np.asarray(np.column_stack([*(view.centre for view in self.views), self.points]).mean(axis=1))

    @cached_property
    def matrix(self) -> Matrix:
        """The signals, less the origin."""
        if not self.is_lifted and len(self.views) == 1:
            return self.views[0].image
        parts = [
            part
            for view in self.views
            for part in (dense(view.image), (view.centre - self.origin)[:, None])[: 1 + self.is_lifted]
        ]
        return np.hstack([*parts, self.points - self.origin[:, None]])

    def columns(self, slopes: Matrix, at_origin: Array | None = None) -> Array:
        values = dense(slopes @ self.matrix)
        return values if at_origin is None else values + np.outer(at_origin, self.ones)

    @cached_property
    def deviations(self) -> Array:
        """For each column, the standard deviation under a white prior that gives each piece an equal share."""
        variances = np.ones(self.ones.size)
        for view, place in zip(self.views, self.places, strict=True):
            variances[place][: view.body.dimension] = view.body.even_prior()
        return np.sqrt(variances / self.count)

    @cached_property
    def reach(self) -> Array:
        reaches = [view.reach for view in self.every]
        return np.asarray(np.column_stack([*reaches, np.abs(self.points)]).max(axis=1))

    @cached_property
    def _lines(self) -> tuple[Array, Array]:
        distinct = {view.lines.tobytes(): view for view in self.every}.values()
        return np.hstack([view.lines for view in distinct]), np.hstack([view.line_sizes for view in distinct])

    @property
    def lines(self) -> Array:
        """Those of all the pieces, which may depend on each other."""
        return self._lines[0]

    @property
    def line_sizes(self) -> Array:
        return self._lines[1]

    def is_unbounded(self, slopes: Matrix) -> Array:
        """For each row, whether it moves along the lines by more than rounding."""
        return np.asarray((np.abs(slopes @ self.lines) > 1e-12 * (abs(slopes) @ self.line_sizes)).any(axis=1))

    def highest(self, slopes: Matrix, constant: Array) -> Array:
        """A bound on each row of `slopes @ x + constant`, lines aside."""
        tops = [(slopes @ self.points).max(axis=1, initial=-np.inf)]
        for view in self.views:
            swing = view.body.swing(dense(slopes @ view.image), view.offsets)
            tops.append(slopes @ view.centre + swing * (1 + 1e-8 + view.miss))
        return np.asarray(np.max(tops, axis=0) + constant + 1e-14 * (abs(slopes) @ self.reach + np.abs(constant)))

    def largest(
        self, F: Array, provers: Sequence[Prover], linear: Array | None = None, C: Array | None = None
    ) -> float:
        """A proved bound on |F|^2 + linear - |C|^2, where all three are functions in columns."""
        linear, C = np.zeros(F.shape[1]) if linear is None else linear, F[:0] if C is None else C * (1 - 1e-12)
        first = self.first_point
        at_points = (F[:, first:] ** 2).sum(axis=0) * (1 + 1e-14) + linear[first:] - (C[:, first:] ** 2).sum(axis=0)
        bounds = [at_points.max(initial=-np.inf)]
        for place, prover in zip(self.places, provers, strict=True):
            W = F[:, place].T @ F[:, place] - C[:, place].T @ C[:, place]
            W[-1] += linear[place] / 2
            W[:, -1] += linear[place] / 2
            bounds.append(prover(W))
        return float(np.max(bounds))
