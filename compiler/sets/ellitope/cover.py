"""Ellitopes that cover a set, one for each nonempty piece.

What is convex in the signals is largest on a hull where it is largest on the union, so a hull gives way to its pieces.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.compiler.sets.ellitope.bounds import bounds_of
from infsup.compiler.sets.ellitope.frame import Levels
from infsup.compiler.sets.ellitope.outer import around_simplex, implied, without_rays
from infsup.compiler.sets.ellitope.reading import Reading
from infsup.compiler.sets.ellitope.vertices import cross_polytope, simplex, slab_sides
from infsup.compiler.sets.ellitope.view import Ellitope, Layout
from infsup.compiler.sets.units import noise_levels
from infsup.model.affine import Affine, Space, Variable
from infsup.model.errors import SolveError
from infsup.model.formulas import AllOf, Equality, Hull, Piece, pieces
from infsup.model.operators import Array


class Coverer:
    """`whitened` gives the observations' means in units of their noise, roughly. It gives free variables a unit."""

    def __init__(self, signals: Sequence[Variable], whitened: Callable[[], Affine | None] = lambda: None) -> None:
        self.signals, self.whitened = signals, whitened
        self.size = sum(signal.size for signal in signals)

    def ellitopes(self, piece: Piece, optional: Piece = (), reading: Reading | None = None) -> list[Ellitope]:
        """None if the piece is empty. `optional` constraints are left out where they would keep a hull closed."""
        for hull in (constraint for constraint in piece if isinstance(constraint, Hull)):
            rest = tuple(constraint for constraint in piece if constraint is not hull)
            if self._is_free(hull.expression, rest):
                tie = Equality(hull.expression.flat() - hull.element.flat(), hull.span)
                parts = pieces(AllOf((*rest, tie, hull.formula)))
                return [replace(view, is_in_hull=True) for part in parts for view in self.ellitopes(part)]
        view = self.ellitope((*piece, *optional), reading)
        return [view] if view else []

    def ellitope(self, piece: Piece, reading: Reading | None = None) -> Ellitope | None:
        """The view of one convex piece, or `None` if it is empty. `reading` is the piece's, if it is at hand."""
        reading = reading or Reading(piece, self.signals)
        bounds = bounds_of(reading)
        if bounds is None:
            return None
        levels = self._levels(reading.space)
        layout = Layout(bounds, levels)
        cuts = layout.needed(bounds.cuts)
        is_unread = reading.has_unread or bool(reading.others)
        is_outer = reading.is_loose or reading.has_loose_balls or is_unread
        is_lopsided, has_rays, found = bool(len(cuts)) or layout.offsets is not None, False, None

        # A common centre is a point of the piece, and then there is nothing to solve.
        is_moved = bounds.rows.constant.any() or bounds.equalities.constant.any()
        if is_unread or is_lopsided or not layout.frame.is_consistent or (is_moved and (is_outer or bounds.thin)):
            conic = conic_set(piece, [Affine.over(variable) for variable in reading.space.places], self.whitened())
            if conic is None:
                return None
            kept = without_rays(layout, cuts)
            has_rays, cuts = len(kept) < len(cuts), kept
            is_lopsided = bool(len(cuts)) or layout.offsets is not None
            if is_lopsided and not is_outer:
                found = simplex(replace(bounds, cuts=cuts), cuts, _units(reading.space, conic), levels)
            more = around_simplex(reading.space, *found) if found else []
            if not found and (is_unread or len(cuts)):
                more = implied(reading, layout, cuts, conic)
            if more:
                bounds = bounds_of(Reading((*piece, *more), self.signals))
                if bounds is None or bounds.rows.width != reading.space.size:
                    raise SolveError("could not find an ellipsoid around this set", piece[0].span)
                layout = Layout(bounds, levels)
            if is_unread or is_lopsided:
                cuts = slab_sides(bounds)
        # Vertices stand for the piece only together with the lines of the frame that they were found in.
        is_simplex = found is not None and found.lines.shape == layout.frame.lines.shape
        vertices = found.vertices if found and is_simplex else None if is_outer else cross_polytope(layout)
        view = layout.view(self.size, cuts)
        vertices = None if vertices is None else vertices[: self.size]
        return replace(view, vertices=vertices, has_rays=has_rays, is_outer=is_outer, piece=piece)

    def _levels(self, space: Space) -> Levels:
        return lambda: noise_levels(space.matrix(self.whitened() or Affine.of(np.zeros(0))), space.size)

    def _is_free(self, expression: Affine, rest: Piece) -> bool:
        """Whether the expression can take any value while the other constraints' own expressions stay as they are."""
        stand_in = Variable("value", expression.rows)
        parts = [part for constraint in rest for part in _affine_parts(constraint.expression)]
        held = [Equality(replace(part, constant=0 * part.constant)) for part in parts]
        tie = replace(expression.flat(), constant=0 * expression.constant) - Affine.over(stand_in)
        reading = Reading((*held, Equality(tie)), [stand_in])
        bounds = bounds_of(reading)
        assert bounds is not None
        view = Layout(bounds, lambda: np.full(reading.space.size, np.inf)).view(stand_in.size)
        return bool(view.lines.shape[1] == stand_in.size)


def _affine_parts(expression: Affine) -> list[Affine]:
    plain = {variable: term for variable, term in expression.terms.items() if not variable.atom}
    inner = [part for variable in expression.terms if variable.atom for part in _affine_parts(variable.atom.argument)]
    return [replace(expression, terms=plain), *inner]


def _units(space: Space, conic: ConicSet) -> Array:
    return np.concatenate([conic.units[conic.space.places[variable]] for variable in space.places])
