"""The conic view of one convex piece: the model's variables are `centre + units * v`, with v in a `System`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, Kind
from infsup.backends.depth import ConeProduct
from infsup.backends.linear import Linear
from infsup.compiler.memory import matrix_of
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.sets.lowering import Lowering, isolate_atom
from infsup.compiler.sets.repair import EPSILON, Equation, repair
from infsup.compiler.sets.system import TOUCHING, System
from infsup.compiler.sets.units import Pattern, noise_levels
from infsup.model.affine import Affine, Point, Space, Variable, variables_in
from infsup.model.errors import SolveError
from infsup.model.formulas import Hull, Piece, Points, pieces

_RECENTRINGS = 3
_LOPSIDED = 1e-2  # a term of an equality, beside its largest


@dataclass(frozen=True, eq=False)
class ConicSet:
    """The variables of `space` come first in `v`. The rest belong to epigraphs."""

    piece: Piece
    space: Space
    centre: Array
    units: Array
    system: System

    def point(self, v: Array) -> Point:
        """The model's variables. Atoms are left out, since `v` only bounds them."""
        values = self.space.point(self.centre + self.units * v)
        return {variable: value for variable, value in values.items() if not variable.atom}

    def coordinates(self, expression: Affine) -> tuple[sp.csr_array, Array]:
        """The matrix and the constant that give the expression from `v`."""
        matrix = sp.csr_array(matrix_of(expression, self.space))
        origin = expression.constant + matrix @ self.centre[: self.space.size]
        # SciPy sorts indices in place, so sharing them would shuffle the model's own matrix.
        scaled = (matrix.data * self.units[matrix.indices], matrix.indices.copy(), matrix.indptr.copy())
        return sp.csr_array(scaled, shape=(expression.rows, self.units.size)), origin


def conic_set(piece: Piece, expressions: Sequence[Affine], whitened: Affine | None = None) -> ConicSet | None:
    """The view of a piece, or `None` if it is proved empty.

    `expressions` are all that will be asked about; a convex one stands for anything above it. `whitened` is the
    observations' means in units of their noise, however roughly: it gives unbounded variables their unit.
    """
    space = Space(_variables(piece, [*expressions, *([whitened] if whitened else [])]))
    lowering = Lowering(space, _hull_points)
    for constraint in piece:
        lowering.add(constraint)
    raw = lowering.program.minimise(0.0)
    G, size = raw.A.tocsr(), raw.c.size
    powers = np.ones(raw.b.size)
    for rows, copies in lowering.parabolas:
        powers[rows][:: (rows.stop - rows.start) // copies] = 2
    levels = noise_levels(matrix_of(whitened, space) if whitened else np.zeros((0, 0)), size)
    sizes = [*(variable.size for variable in space.places), size - space.size]
    pattern = Pattern(G.tocoo(), ConeProduct(raw.cones), powers, levels, np.repeat(np.arange(len(sizes)), sizes))

    # A set far from the origin looks thin until it is seen from close by, so move there and look again.
    centre, b, units = np.zeros(size), raw.b, pattern.variable_units(raw.b)
    is_equality = pattern.product.is_zero[pattern.product.owners]
    for attempt in range(_RECENTRINGS + 1):
        scaled, row_units = _scaled(pattern, b, units)
        system = _with_true_cones(scaled, powers == 2)
        holds_origin = system.violation(np.zeros(size)) <= (1e-12 if attempt else 0.0)
        may_be_far = not attempt and (not holds_origin or (units > 100 * levels).any())
        move, error = _common_shift(scaled) if may_be_far else None, 0.0
        if move is None:
            if holds_origin:
                break
            depth, refutation = _search(system)
            sizes = np.abs(raw.b) + abs(G) @ np.abs(centre)
            if refutation is not None and _proves_empty(system, refutation, sizes / row_units):
                return None
            if attempt == _RECENTRINGS and depth < -10 * TOUCHING:
                span = next((constraint.span for constraint in piece if constraint.span), None)
                remedy = "its constraints differ in scale by more than double precision can hold; drop the loosest"
                raise SolveError("could not decide whether this set is empty", span, remedy)
            if attempt == _RECENTRINGS or (depth > 0.01 and not b[is_equality].any()):
                break
            move, error = system.inside, TOUCHING
        error = max(error, 1e3 * EPSILON * np.abs(move).max(initial=0.0))
        centre = centre + units * move
        b, sizes = raw.b - G @ centre, np.abs(raw.b) + abs(G) @ np.abs(centre)
        b[np.abs(b) <= 2 * EPSILON * sizes] = 0.0
        # What rounding or the solver's error leaves of a constant must not pass for the set's width.
        trusted = np.where(np.abs(b) > np.maximum(error * row_units, 1e3 * EPSILON * sizes), b, 0.0) * ~is_equality
        finer = pattern.variable_units(trusted, fallback=units)
        units = np.where(finer < units / 20, finer, units)
    # The distance to the start of a ray is no width either, and may have left its variables far too small a unit.
    if (np.abs(scaled.G.data[np.repeat(is_equality, np.diff(scaled.G.indptr))]) < _LOPSIDED).any():
        is_width = system.balance.is_bounding[pattern.product.owners]
        if not (is_width | is_equality).all():
            wider = pattern.variable_units(b * is_width, fallback=units)
            units = np.where(wider > 20 * units, wider, units)
            system = _with_true_cones(_scaled(pattern, b, units)[0], powers == 2)
    return ConicSet(piece, space, centre, units, system)


def _scaled(pattern: Pattern, b: Array, units: Array) -> tuple[System, Array]:
    """The system in these units of its variables, and the units of its rows."""
    G, row_units = pattern.G, pattern.cone_units(b, units)[pattern.product.owners] ** pattern.powers
    row_units[row_units == 0] = 1.0
    entries = G.data * units[G.col] / row_units[G.row]
    return System(sp.csr_array((entries, G.coords), shape=G.shape), b / row_units, pattern.product), row_units


def _common_shift(system: System) -> Array | None:
    """A point where all the constraints nearly meet, if there is one. A solver would wander off along rays."""
    lengths = np.sqrt(system.G.power(2).sum(axis=1))
    if not (farthest := np.divide(np.abs(system.b), lengths, out=np.zeros(lengths.size), where=lengths > 0)).any():
        return None
    fit, shift = LeastNorm(system.transposed), np.zeros(system.size)
    for _ in range(2):
        shift = shift + fit(system.b - system.G @ shift)
    misses = np.abs(system.b - system.G @ shift)
    return shift if (misses <= 1e-3 * np.where(lengths > 0, farthest.max() * lengths, 1.0)).all() else None


def _variables(piece: Piece, expressions: list[Affine]) -> list[Variable]:
    for constraint in piece:
        isolated = isolate_atom(constraint)
        expressions.extend([isolated[0].argument, isolated[1]] if isolated else [constraint.expression])
    return variables_in(expressions)


def _with_true_cones(system: System, is_bound: Array) -> System:
    """Turn each parabola, whose bounding rows are marked, into a second-order cone."""
    G, b, product = system.G, system.b, system.product
    if not is_bound.any():
        return system
    # |x|^2 <= t  is  |(x, (t - 1) / 2)| <= (t + 1) / 2, so each bounding row is halved and taken twice.
    sources = np.repeat(np.arange(b.size), 1 + is_bound)
    halves = np.where(is_bound, 0.5, 1.0)[sources]
    signs = np.where(np.diff(sources, prepend=-1) > 0, 0.5, -0.5) * is_bound[sources]
    runs, cone_starts = [], np.cumsum(product.widths) - product.widths
    is_parabola, first = is_bound[cone_starts], 0
    for run in product.cones:
        marks = is_parabola[first : first + run.copies]
        first += run.copies
        for part in np.split(marks, np.flatnonzero(np.diff(marks)) + 1):
            runs.append(
                Cones(Kind.SECOND_ORDER, run.side + 1, part.size) if part[0] else run._replace(copies=part.size)
            )
    widened = sp.diags_array(halves) @ G[sources]
    return System(widened.tocsr(), b[sources] * halves + signs, ConeProduct(tuple(runs)))


def _search(system: System) -> tuple[float, Array | None]:
    """The depth of the deepest point found, and where there is none to speak of, multipliers that may refute it."""
    is_equality = system.product.is_zero[system.product.owners]
    misses = (system.b - system.G @ system.on_equalities(np.zeros(system.size))) * is_equality
    # A solver can "satisfy" conflicting equalities with a point so large that the conflict is lost in rounding.
    if np.abs(misses).max() > 1e-3 * TOUCHING:
        return -np.inf, -misses
    depth = system.product.depth(system.b - system.G @ system.inside).min(initial=1.0)
    if depth > TOUCHING or system.deepest.z is None:
        return float(depth), None
    return float(depth), system.deepest.z[:-1]


def _proves_empty(system: System, multipliers: Array, sizes: Array) -> bool:
    """Farkas: G'z = 0 and b'z < 0, by more than the rounding in constants of these sizes."""
    nothing = np.zeros(system.size)
    equation = Equation(system, multipliers, nothing, nothing + 1e-3 * np.abs(multipliers).max())
    (repaired,), step = repair([equation], has_rays=True)
    # The repair may leave nothing but rounding of the multipliers, so what is left is judged by its own size.
    equation = Equation(system, repaired, nothing, nothing + 1e-3 * np.abs(repaired).max())
    is_exact = equation.excess(repaired, equation.residual(repaired, step)) <= 1
    return bool(is_exact and system.b @ repaired < -1e-12 * sizes.max(initial=1.0) * np.abs(repaired).sum())


def _hull_points(program: ProgramBuilder, hull: Hull) -> Linear:
    """The sum, over the pieces, of a point in a share of each."""
    formula, element = hull.formula, hull.element
    if isinstance(formula, Points) and formula.expression is element:
        origins, views = formula.points, []
    else:
        views = [view for piece in pieces(formula) if (view := conic_set(piece, [element]))]
        origins = np.array([view.coordinates(element)[1] for view in views]).reshape(len(views), element.rows)
    shares = program.variable(len(origins), nonnegative=True)
    program.zero(shares.sum() - 1)
    middle = origins.mean(axis=0) if len(origins) else np.zeros(element.rows)
    points = (origins - middle).T @ shares + middle
    for index, view in enumerate(views):
        points = points + view.coordinates(element)[0] @ view.system.member(program, shares[index])
    return points
