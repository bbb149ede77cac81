"""The ellitope view of one convex piece: it lies in `centre + image @ y + lines @ w`, with y in a body and w free."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.compiler.sets.ellitope.body import Body, Limits
from infsup.compiler.sets.ellitope.bounds import Bounds
from infsup.compiler.sets.ellitope.frame import Frame, Levels, frame
from infsup.compiler.sets.ellitope.rows import Rows
from infsup.compiler.sets.repair import EPSILON
from infsup.model.formulas import Piece
from infsup.model.operators import Array, Matrix, dense

_CENTRED = 1e-9


class Thin(NamedTuple):
    """`rows @ (y, 1)` lies in the unit lp ball with p < 2 or, as a matrix of `height` rows, in the nuclear-norm ball.

    The body knows only that it lies in the Euclidean ball.
    """

    rows: Array
    p: float
    height: int


@dataclass(frozen=True, eq=False)
class Ellitope:
    """Vectors hold the signals' real coordinates. Beyond the body, a design may use `cuts`, `thin` and `vertices`."""

    centre: Array
    image: Matrix
    lines: Array
    body: Body
    offsets: Array | None  # the body's rows are `rows @ y + offsets`, where its constraints have no common centre
    reach: Array  # bounds each coordinate, lines aside, and so sets the scale of rounding
    line_sizes: Array  # the scale of the rounding in each entry of `lines`
    miss: float  # bounds the length of the rounding in the body's rows
    slip: float  # how fast that rounding grows along the lines
    cuts: Array  # `cuts @ (y, 1) >= 0`
    thin: tuple[Thin, ...] = ()
    vertices: Array | None = None  # one a column; with the lines, their hull is the piece
    has_rays: bool = False  # some of the lines lie in the piece in one sense only
    is_outer: bool = False  # the piece has constraints that none of the above holds
    is_in_hull: bool = False  # the set is the hull of this piece and others
    piece: Piece = field(default=(), repr=False)

    @property
    def is_exact(self) -> bool:
        """Whether the centred body and the lines are the piece itself, and not only a set around it."""
        return not (self.is_outer or self.has_rays or self.thin or len(self.cuts)) and self.offsets is None

    @cached_property
    def lifted(self) -> Body:
        """The body of the points (y, 1)."""
        return self.body.lifted(self.offsets)


class Layout:
    """Bounds in their frame, over all the variables, auxiliary ones too."""

    def __init__(self, bounds: Bounds, levels: Levels) -> None:
        self.bounds = bounds
        self.frame: Frame = frame(bounds.rows, bounds.groups, bounds.equalities, bounds.statements, levels)
        centre, image, rows = self.frame.centre, self.frame.image, self.frame.rows
        limits = Limits(bounds.count, bounds.balls, bounds.allowance)
        self.body = Body(rows, bounds.groups, bounds.heights, limits, self.frame.floor)
        residual = bounds.rows.at(centre)
        length = float(np.linalg.norm(residual))
        rounding = 4 * EPSILON * float(np.linalg.norm(bounds.rows.sizes(np.abs(centre)))) if centre.any() else 0.0
        self.offsets = None if length <= _CENTRED + 10 * rounding else residual
        self.stretch = np.ones(len(residual))
        radius = self.body.radius * (1 + length / np.sqrt(max(self.body.total, 1.0)))
        if self.offsets is not None:
            self._absorb(radius, rounding)

        widths = np.sqrt(np.ravel((image.multiply(image) if sp.issparse(image) else image**2).sum(axis=1)))
        self.reach = np.abs(centre) + radius * widths
        if len(bounds.equalities) and self.frame.is_mixed.any():
            mixed = self.frame.units * self.frame.is_mixed
            self.reach += mixed * self.frame.condition * (self.reach / self.frame.units)[self.frame.is_mixed].max()
        self.miss = 4 * EPSILON * float(np.linalg.norm(bounds.rows.sizes(self.reach) * self.stretch))
        if length <= _CENTRED + 10 * rounding:
            self.miss += length

    def _absorb(self, radius: float, rounding: float) -> None:
        """A plane cuts a ball in a smaller ball: where M_k'm_k = 0, |M_k y + m_k|^2 = |M_k y|^2 + |m_k|^2."""
        assert self.offsets is not None
        groups, count, offsets = self.bounds.groups, self.bounds.count, self.offsets
        weighted = sp.csr_array((offsets, (groups, np.arange(groups.size))), shape=(count, groups.size))
        crossing = np.linalg.norm(dense(weighted @ self.body.rows), axis=1) * radius
        taken = np.bincount(groups, offsets**2, count)
        is_square = self.bounds.is_boxed & (crossing <= _CENTRED + 10 * rounding) & (taken <= 1 + _CENTRED)
        room = np.where(is_square, np.maximum(1 - taken, 0.0) + 2 * crossing + 2 * rounding + 1e-14, 1.0)
        # A row that the equalities hold constant says nothing, and stretching it would only magnify its rounding.
        spans = np.bincount(groups, (dense(self.body.rows) ** 2).sum(axis=1), count)
        self.stretch = np.where(spans > 1e-20, room**-0.5, 1.0)[groups]
        floor = self.body.floor * self.stretch.min() ** 2
        self.body = Body(
            dense(self.body.rows) * self.stretch[:, None], groups, self.body.heights, self.body.limits, floor
        )
        offsets = np.where(is_square[groups], 0.0, offsets)
        self.offsets = offsets if np.linalg.norm(offsets) > 0 else None

    def on_body(self, rows: Rows) -> Array:
        """The rows as functions of (y, 1)."""
        return np.column_stack([dense(rows.matrix() @ self.frame.image), rows.at(self.frame.centre)])

    @cached_property
    def line_sizes(self) -> Array:
        frame, is_computed = self.frame, self.frame.lines[self.frame.is_mixed].any(axis=0)
        return np.asarray(np.abs(frame.lines) + np.outer(frame.units * frame.is_mixed, is_computed))

    def on_lines(self, rows: Rows) -> Array:
        """The rows' slopes along the lines, with rounding set to zero."""
        matrix = rows.matrix()
        slopes = matrix @ self.frame.lines
        return np.asarray(slopes * (np.abs(slopes) > 1e-12 * (abs(matrix) @ self.line_sizes)))

    def needed(self, cuts: Rows) -> Rows:
        """The cuts that the body is not known to satisfy."""
        if not len(cuts):
            return cuts
        rows = self.on_body(cuts)
        holds = rows[:, -1] >= self.body.swing(rows[:, :-1], self.offsets) * (1 - 1e-12) - 4 * EPSILON * cuts.sizes(
            np.abs(self.frame.centre)
        )
        return cuts.take(~holds | self.on_lines(cuts).any(axis=1))

    def view(self, size: int, cuts: Rows | None = None) -> Ellitope:
        """Over the first `size` variables."""
        frame, bounds = self.frame, self.bounds
        lines, sizes, slip = frame.lines[:size], self.line_sizes[:size], 0.0
        if lines.size:
            mixing = np.eye(lines.shape[1])
            if size < len(frame.lines):
                _, values, right = np.linalg.svd(lines / frame.units[:size, None], full_matrices=False)
                mixing = right[values > 1e-10].T / values[values > 1e-10]
                lines, sizes = lines @ mixing, sizes @ np.abs(mixing)
            moved = bounds.rows.matrix() @ frame.lines @ mixing / np.linalg.norm(lines, axis=0)
            slip = float(np.linalg.norm(moved))
        thin = tuple(Thin(self.on_body(bounds.rows.take(bounds.groups == t.group)), t.p, t.height) for t in bounds.thin)
        kept = np.zeros((0, self.body.dimension + 1))
        if cuts is not None and len(cuts):
            kept = self.on_body(cuts.plus(8 * EPSILON * cuts.sizes(self.reach)))[~self.on_lines(cuts).any(axis=1)]
            kept = kept[kept[:, :-1].any(axis=1)]
            kept /= np.linalg.norm(kept, axis=1, keepdims=True)
        image = frame.image if size == len(frame.centre) else frame.image[:size]
        return Ellitope(
            frame.centre[:size],
            image,
            lines,
            self.body,
            self.offsets,
            self.reach[:size],
            sizes,
            self.miss,
            slip,
            kept,
            thin,
        )
