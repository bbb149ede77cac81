"""A convex piece of a hypothesis, seen through the observations."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array, Cones, Kind, blocks
from infsup.backends.depth import ConeProduct
from infsup.compiler.schemes.extents import single_rows, variable_bounds
from infsup.compiler.schemes.family import Scaling
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.supports import with_supports
from infsup.compiler.sets.allowed import allowed, emptiness
from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.sets.support import Image
from infsup.compiler.sets.system import System
from infsup.model.affine import Affine, Point, concatenate
from infsup.model.formulas import Formula, pieces
from infsup.model.operators import selection
from infsup.model.problem import Problem

_SMALL = 50  # variables


@dataclass(frozen=True, eq=False)
class Region:
    """`image` holds the parameters of `product`, and then any further expressions that were asked for."""

    product: Product
    image: Image

    @staticmethod
    def of(product: Product, view: ConicSet) -> Region:
        return Region(product, Image.of(view, product.parameters))

    @property
    def view(self) -> ConicSet:
        return self.image.view

    @property
    def inside(self) -> Array:
        return self.view.system.inside

    def parameters(self, v: Array) -> Array:
        return self.image.at(v)[: self.product.parts[-1][2].stop]

    def point(self, v: Array) -> Point:
        return self.view.point(v)

    def borrowed(self) -> Region:
        """A copy of a large region, so that the factors which its proofs keep are freed with the copy."""
        if self.view.system.size <= _SMALL:
            return self
        return replace(self, image=replace(self.image, view=replace(self.view, system=copy(self.view.system))))

    def meeting(self, other: Region, expressions: Sequence[Affine] = ()) -> tuple[Region, Array] | None:
        """The part that lies in both, and a point of it, if there is one."""
        signals = [Affine.over(variable) for variable in self.view.space.places if variable.role == "signal"]
        asked = [*signals, self.product.parameters, *expressions]
        view = conic_set(self.view.piece + other.view.piece, asked, self.product.whitened)
        v = view.system.pulled_inside(view.system.inside) if view else None
        return None if view is None or v is None else (Region.of(self.product, view), v)

    @cached_property
    def spread(self) -> Array:
        """How far each row of the image moves when a variable moves by its unit."""
        return _largest(self.image.matrix, axis=1)

    @cached_property
    def pinned(self) -> Image:
        """The image, with plain constants in the rows that equalities fix. A zero rate then bears any weight."""
        system, matrix = self.view.system, self.image.matrix
        if not system.product.is_zero.any():
            return self.image
        anchor = system.on_equalities(np.zeros(system.size))
        probes = [system.on_equalities(np.cos(np.arange(start, start + system.size) ** 2.0)) for start in (1, 5)]
        moves = np.max([np.abs(matrix @ (probe - anchor)) for probe in probes], axis=0)
        is_fixed = (moves <= 1e-15 * self.spread) & (np.diff(matrix.indptr) == 1)
        origin = self.image.origin + is_fixed * (matrix @ anchor)
        origin[is_fixed & (np.abs(origin) <= 4 * EPSILON * np.abs(self.image.origin))] = 0.0
        return Image(self.view, _rescaled(matrix, rows=1.0 - is_fixed), origin)


def regions(
    problem: Problem,
    product: Product,
    *formulas: Formula,
    expressions: Sequence[Affine] = (),
    subject: str | None = None,
    most: int | None = None,
) -> list[Region]:
    """The nonempty pieces of what the model allows and the formulas add. With a `subject`, none is an error.

    The search stops once it has found the `most` that are wanted.
    """
    formula, product = with_supports(problem, product, allowed(problem, *formulas), subject)
    shown = concatenate([product.parameters, *expressions])
    asked = [*(Affine.over(signal.variable) for signal in problem.signals), shown]
    found = pieces(formula)
    views = list(islice(filter(None, (conic_set(piece, asked, product.whitened) for piece in found)), most))
    if subject and not views:
        raise emptiness(found, subject)
    return [Region(product, Image.of(_with_implied_equalities(view), shown)) for view in views]


def _with_implied_equalities(view: ConicSet) -> ConicSet:
    """Bounds that meet, such as a rate that is at most zero, become the equality that they mean."""
    G, b, product = view.system.G, view.system.b, view.system.product
    lower, upper = variable_bounds(view.system)
    is_fixed = np.isfinite(upper - lower) & (upper - lower <= 4 * EPSILON * np.abs(upper))
    if not is_fixed.any():
        return view
    is_kept, rows = np.ones(b.size, bool), single_rows(view.system)
    is_kept[rows[is_fixed[G.indices[G.indptr[rows]]]]] = False
    cones = [run._replace(copies=int(is_kept[own].sum()) // run.width) for run, own in blocks(product.cones)]
    fixed = np.flatnonzero(is_fixed)
    system = System(
        sp.vstack([G[is_kept], selection(fixed, G.shape[1])], "csr"),
        np.concatenate([b[is_kept], upper[fixed]]),
        ConeProduct((*(run for run in cones if run.copies), Cones(Kind.ZERO, 1, fixed.size))),
    )
    return replace(view, system=system)


def scaling_at(anchors: Sequence[tuple[Region, Array]], level: float) -> Scaling:
    """The sizes in a program about these points of these regions, whose log-risk is about `-level`."""
    values = np.array([region.parameters(v) for region, v in anchors])
    spread = np.max([region.spread[: values.shape[1]] for region, _ in anchors], axis=0) + np.ptp(values, axis=0)
    return anchors[0][0].product.scaling(values.mean(axis=0), np.where(spread > 0, spread, 1.0), level)


@dataclass(frozen=True, eq=False)
class Window:
    """A region about `anchor`, magnified until a unit of each variable is a move that the observations just notice.

    A solver is accurate to a share of its variables' units, and two hypotheses may be far closer than they are wide.
    """

    region: Region
    anchor: Array
    zoom: Array
    row_units: Array
    image: Image

    @staticmethod
    def of(region: Region, scaling: Scaling, anchor: Array | None = None) -> Window:
        view, system, matrix = region.view, region.view.system, region.image.matrix
        anchor = region.inside if anchor is None else anchor
        sensitivities = np.zeros(matrix.shape[0])
        sensitivities[: scaling.sensitivities.size] = scaling.sensitivities / scaling.level
        noticed = _largest(_rescaled(matrix, rows=sensitivities), axis=0)
        tightest = _largest(system.G, axis=0)
        widest = np.maximum(np.abs(anchor), 1 / np.where(tightest > 0, np.minimum(tightest, 1.0), 1.0))
        zoom = 1 / np.maximum(noticed, 1 / widest)
        if noticed.any():
            zoom = np.where(noticed > 0, zoom, (zoom / widest)[noticed > 0].max() * widest)

        G, b = _rescaled(system.G, columns=zoom), system.b - system.G @ anchor
        row_units = system.product.largest(np.maximum(np.abs(b), _largest(G, axis=1)))[system.product.owners]
        row_units[row_units == 0] = 1.0
        near = System(_rescaled(G, rows=1 / row_units), b / row_units, system.product)
        moved = replace(view, centre=view.centre + view.units * anchor, units=view.units * zoom, system=near)
        return Window(
            region, anchor, zoom, row_units, Image(moved, _rescaled(matrix, columns=zoom), region.image.at(anchor))
        )

    def point(self, v: Array) -> Array | None:
        """The region's own `v` for the window's, proved to be inside; `None` if it cannot be."""
        return self.region.view.system.pulled_inside(self.anchor + self.zoom * v)

    def multipliers(self, z: Array) -> Array:
        return np.asarray(z / self.row_units)


def _rescaled(matrix: sp.csr_array, rows: Array | None = None, columns: Array | None = None) -> sp.csr_array:
    data = matrix.data if rows is None else matrix.data * np.repeat(rows, np.diff(matrix.indptr))
    data = data if columns is None else data * columns[matrix.indices]
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape, copy=True)


def _largest(matrix: sp.csr_array, axis: int) -> Array:
    largest = np.zeros(matrix.shape[1 - axis])
    places = np.repeat(np.arange(largest.size), np.diff(matrix.indptr)) if axis else matrix.indices
    np.maximum.at(largest, places, np.abs(matrix.data))
    return largest
