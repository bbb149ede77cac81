"""Constraints that a convex piece implies and that an ellitope can hold, found from proved support values."""

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.protocol import Status
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.ellitope.bounds import merge
from infsup.compiler.sets.ellitope.reading import Reading
from infsup.compiler.sets.ellitope.rows import Rows
from infsup.compiler.sets.ellitope.view import Layout
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, Space
from infsup.model.atoms import Norm
from infsup.model.formulas import Constraint, Inequality, Semidefinite
from infsup.model.operators import Array, Matrix

_WORTHWHILE_SECONDS = 3.0  # past this, only the solves that decide whether the set is bounded are made


def without_rays(layout: Layout, cuts: Rows) -> Rows:
    """Drop the cuts whose slack grows along some ray. What remains is the set with its rays made into lines."""
    slopes = layout.on_lines(cuts)
    moving = np.flatnonzero(slopes.any(axis=1))
    if not moving.size:
        return cuts
    slopes = slopes[moving] / np.abs(slopes[moving]).max(axis=1, keepdims=True)
    program = ProgramBuilder()
    ray, gains = program.variable(slopes.shape[1]), program.variable(moving.size, nonnegative=True)
    program.nonnegative(slopes @ ray - gains)
    program.nonnegative(1 - gains)
    outcome = precise()(program.minimise(-gains.sum()))
    is_kept = np.ones(len(cuts), bool)
    if outcome.x is not None:
        is_kept[moving] = outcome[gains] < 0.5
    return cuts.take(is_kept)


def around_simplex(space: Space, vertices: Array, shares: Rows, lines: Array) -> list[Constraint]:
    """Barycentric coordinates have length at most 1, and each variable lies between its values at the vertices."""
    low, high = vertices.min(axis=1), vertices.max(axis=1)
    is_moving = ~lines.any(axis=1) & (high - low > 1e-9 * np.maximum(np.abs(low), np.abs(high)))
    coordinates = space.expression(sp.eye_array(space.size, format="csr")[is_moving], np.zeros(is_moving.sum()))
    ball = _ball(space.expression(shares.sparse(), shares.constant), 1 + 1e-8)
    return [ball, *_below(coordinates, high[is_moving]), *_below(-coordinates, -low[is_moving])]


def around_slabs(reading: Reading) -> Constraint | None:
    """One ball around the linear constraints that come in opposite pairs, as in `0 <= x <= 1`."""
    merged = merge(reading.linear)
    if merged is None or not len(slabs := merged[0]):
        return None
    return _ball(reading.space.expression(slabs.sparse(), slabs.constant), len(slabs) ** 0.5 * (1 + 1e-8))


def implied(reading: Reading, layout: Layout, cuts: Rows, conic: ConicSet) -> list[Constraint]:
    found: list[Constraint] = []
    if len(cuts):
        found += _opposite(reading.space, layout, cuts, conic)
    is_open = reading.has_unread or bool(len(cuts))
    for constraint in reading.others:
        matrix = constraint.expression
        if isinstance(constraint, Semidefinite):
            side = matrix.shape[0]
            trace = _supports(conic, matrix.flat().times(_diagonal(side, matrix.rows)))[0]
            if np.isfinite(trace):
                found.append(_ball(matrix, max(trace, 0.0)))
                continue
        is_open = True
    for constraint in reading.mixed:
        whole = constraint.expression.flat()
        plain = Affine(whole.shape, {v: term for v, term in whole.terms.items() if not v.atom}, whole.constant)
        atoms = Affine(whole.shape, {v: term for v, term in whole.terms.items() if v.atom}, np.zeros(whole.rows))
        found += _below(atoms, _supports(conic, -plain))
    has_lines = bool(layout.frame.lines.size)
    if is_open and (
        _are_cheap(conic, 2 * reading.space.size) or (has_lines and (reading.has_unread or reading.others))
    ):
        directions = _across_rays(reading.space, conic) if has_lines else sp.eye_array(reading.space.size, format="csr")
        values = reading.space.expression(directions, np.zeros(directions.shape[0]))
        found += _below(values, _supports(conic, values)) + _below(-values, _supports(conic, -values))
    return found


def _are_cheap(conic: ConicSet, solves: int) -> bool:
    return bool(solves * (3e-3 + 3e-6 * conic.system.G.nnz) <= _WORTHWHILE_SECONDS)


def _diagonal(side: int, length: int) -> Array:
    row = np.zeros((1, length))
    row[0, np.arange(side) * (side + 1)] = 1.0
    return row


def _opposite(space: Space, layout: Layout, cuts: Rows, conic: ConicSet) -> list[Constraint]:
    """Each cut's other side. Slacks are nonnegative, so their length is at most their largest sum."""
    slacks, rows = space.expression(cuts.sparse(), cuts.constant), layout.on_body(cuts)
    widths = (rows[:, -1] + layout.body.swing(rows[:, :-1], layout.offsets)) * (1 + 1e-8 + layout.miss)
    solved = np.flatnonzero(layout.on_lines(cuts).any(axis=1) | _are_cheap(conic, len(cuts)))
    widths[solved] = _supports(conic, slacks.take(solved))
    found = _below(slacks, widths)
    wide = np.flatnonzero(np.isfinite(widths) & (widths > 1e-9 * cuts.sizes(layout.reach)))
    if wide.size > 1:
        shares = slacks.take(wide).scaled(1 / widths[wide])
        if (total := _supports(conic, shares.times(np.ones((1, wide.size))))[0]) < np.sqrt(wide.size):
            found.append(_ball(shares, total))
    return found


def _across_rays(space: Space, conic: ConicSet) -> Matrix:
    """Linear functions that are constant along every ray: the coordinates that are, and a basis for the rest."""
    places = np.concatenate([np.arange(conic.space.size)[conic.space.places[variable]] for variable in space.places])
    # Lines come from a factorisation, since a solver's are too rough for a proof along them.
    lines = la.null_space(conic.system.G.toarray(), 1e-12)[places]
    left, values, _ = np.linalg.svd(lines)
    across = left[:, (values > 1e-9).sum() :]
    while across.shape[1] and not conic.system.is_bounded:
        slope = across @ np.cos(np.arange(1.0, across.shape[1] + 1) ** 2)
        for sign in (1, -1):
            program = ProgramBuilder()
            ray = conic.system.member(program, 0.0)
            program.zero(sign * slope @ ray[places] - 1)
            outcome = precise()(program.minimise(0.0, ray[places]))
            if outcome.status is Status.SOLVED:
                across = across @ np.linalg.svd((outcome[ray[places]] @ across)[None])[2][1:].T
                break
        else:
            break
    is_fixed = (across**2).sum(axis=1) > 1 - 1e-8
    left, values, _ = np.linalg.svd(across * ~is_fixed[:, None], full_matrices=False)
    return np.vstack([np.eye(space.size)[is_fixed], left[:, values > 0.5].T]) / conic.units[places]


def _supports(conic: ConicSet, expression: Affine) -> Array:
    """A proved upper bound on each entry."""
    image = Image.of(conic, expression)
    bounds = np.empty(expression.rows)
    for row, scale in enumerate(abs(image.matrix).sum(axis=1)):
        scale = scale or 1.0
        bounds[row] = Image(conic, image.matrix[[row]] / scale, image.origin[[row]] / scale).certify(np.ones(1)).value
        bounds[row] *= scale
    return bounds


def _below(expression: Affine, bounds: Array) -> list[Constraint]:
    finite = np.flatnonzero(np.isfinite(bounds))
    return [Inequality(expression.take(finite) - Affine.of(bounds[finite]))] if finite.size else []


def _ball(expression: Affine, radius: float) -> Constraint:
    return Inequality(
        Norm(expression.flat().reshaped((1, expression.rows))).expression() - Affine.of(np.array([radius]))
    )
