"""Minimise a criterion over one convex piece of the allowed signals."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orth

from infsup.backends.fitting.constrained import ConstrainedProgram, Iterate
from infsup.backends.fitting.curvature import is_factorable
from infsup.backends.fitting.degeneracy import falling_ray, free_ray, held_alone, is_determined, shortest_minimiser
from infsup.backends.fitting.face import Equalities, on_face
from infsup.backends.fitting.least_squares import least_squares, shortest_alike
from infsup.backends.fitting.losses import RowLoss, Squares
from infsup.backends.fitting.newton import newton
from infsup.backends.fitting.piecewise import interior_point
from infsup.backends.fitting.proximal import ProximalProgram
from infsup.backends.fitting.shrinking import shrinking
from infsup.backends.fitting.terms import Solution
from infsup.backends.protocol import Settings, Status
from infsup.compiler.fitting.criterion import Criterion
from infsup.compiler.fitting.expressions import is_affine, shared_by_minimisers, term
from infsup.compiler.fitting.sizes import Method, direct_method, is_small, is_tall_and_piecewise
from infsup.compiler.fitting.splitting import proximal_program, singular_direction
from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.compiler.sets.system import TOUCHING
from infsup.compiler.solve import Solve
from infsup.model.affine import Affine, variables_in
from infsup.model.errors import SolveError
from infsup.model.formulas import Equality, Inequality, Piece
from infsup.model.operators import Array, Explicit

_TRIAL_ITERATIONS = 300  # spent on a large fit without its constraints, in case they hold anyway
_MANY_ENTRIES = 200_000  # past this, a Hessian costs more than many gradients
_FAR = 1e3  # a point this many units out has lost digits, and may only have drifted along a flat direction
_SLACK = 1e-9  # the share of its size by which such a fit may miss a constraint


@dataclass(frozen=True, eq=False)
class Minimum:
    """With a `ray` no minimum exists, and `x` only comes close to the least value.

    Where no inequality holds the point back it `is_interior`, and `basis` spans the moves that equalities allow.
    """

    x: Array
    gap: float
    iterations: int
    is_unique: bool | None = None
    is_interior: bool = False
    basis: Array | None = None
    ray: Array | None = None
    rank: int | None = None  # how many directions were fitted
    value: float | None = None  # of the smooth terms, where known
    is_rescued: bool = False  # whether the direct method started alone, since the backend gave no sound point


def minimise(criterion: Criterion, piece: Piece, solve: Solve) -> Minimum | None:
    """`None` if the piece is empty, or makes the data impossible."""
    found = _minimise(criterion, piece, solve)
    if not found or found.ray is not None or criterion.likelihoods or criterion.least or solve.settings.is_cut_short:
        return found
    # Far from the origin, the objective's size there says nothing of its size at the minimum. A zero has no size.
    least, error = abs(criterion.varying(found.x)), found.gap * criterion.floor
    if not (100 * error < least < criterion.floor / 100 and error > 1e-9 * least):
        return found
    first = replace(found, gap=error / least)
    with suppress(SolveError):
        second = _minimise(replace(criterion, least=least), piece, solve)
        if second and second.gap < first.gap:
            return second
    return first


def _minimise(criterion: Criterion, piece: Piece, solve: Solve) -> Minimum | None:
    method = direct_method(criterion, piece)
    if method is Method.SCORING:
        return _scored(criterion, piece, replace(solve, is_structured=True))
    if not solve.is_structured:
        return _conic(criterion, piece, solve)
    if method in (Method.LEAST_SQUARES, Method.NEWTON):
        return _unconstrained(criterion, solve.settings)
    return (
        _relaxed(criterion, piece, solve.settings)
        or _large(criterion, piece, solve.settings, method is Method.PRIMAL_DUAL)
        or _conic(criterion, piece, solve)
    )


def _smooth(criterion: Criterion, settings: Settings, start: Array | None = None) -> Solution:
    if direct_method(criterion, ()) is Method.LEAST_SQUARES:
        return least_squares(criterion.smooth, settings)
    found = newton(criterion.smooth, settings, start)
    return shortest_alike(criterion.smooth, found) if found.is_unique is None and found.gap <= settings.gap else found


def _unconstrained(criterion: Criterion, settings: Settings, start: Array | None = None) -> Minimum:
    found = _smooth(criterion, settings, start)
    if found.may_recede:
        if (ray := free_ray(criterion.smooth, found.x)) is not None:
            return Minimum(found.x, np.inf, found.iterations, ray=ray)
        if found.gap == np.inf:
            found = newton(criterion.smooth, settings, found.x, is_attained=True)
            if found.may_recede and settings.iterations is None and found.is_unique is not None:
                cause = "the outcomes are separated, or as nearly so as double precision can tell"
                raise SolveError("could not decide whether a finite fit exists", None, cause, "add a `penalty`")
    return Minimum(
        found.x, found.gap, found.iterations, found.is_unique, is_interior=True, rank=found.rank, value=found.value
    )


def _relaxed(criterion: Criterion, piece: Piece, settings: Settings, start: Array | None = None) -> Minimum | None:
    """The fit without the constraints, if it satisfies them."""
    is_plain = all(type(constraint) in (Inequality, Equality) for constraint in piece) and all(
        variable.atom or variable in criterion.space.places for variable in variables_in(c.expression for c in piece)
    )
    is_smooth = bool(criterion.terms) and criterion.is_smooth and criterion.is_finite_everywhere
    if not (is_plain and is_smooth) or settings.iterations is not None:
        return None
    is_large = not is_factorable(criterion.smooth)
    if is_large and criterion.is_quadratic:
        # The square of an equality changes nothing where it holds, and may rule out x = 0.
        held = [c.expression for c in piece if isinstance(c, Equality)]
        squares = [term(Squares(np.ones(e.rows), np.zeros(e.rows)), e, criterion.space) for e in held]
        criterion = replace(criterion, squares=(*criterion.squares, *squares))
    found = _smooth(criterion, replace(settings, iterations=_TRIAL_ITERATIONS) if is_large else settings, start)
    if found.may_recede or not found.gap <= 1e-7:
        return None
    point, is_strict = criterion.space.point(found.x), True
    for constraint in piece:
        values, constant = constraint.expression.coordinates(point), constraint.expression.constant
        misses = np.abs(values) if isinstance(constraint, Equality) else values
        allowed = _SLACK * (np.abs(values - constant).max(initial=0.0) + np.abs(constant))
        is_strict = is_strict and bool((misses < -allowed).all())
        if not is_strict and (not is_large or (misses > allowed).any()):
            return None
    is_unique = found.is_unique if is_strict else found.is_unique or None
    return Minimum(found.x, found.gap, found.iterations, is_unique, is_interior=is_strict, rank=found.rank)


def _large(criterion: Criterion, piece: Piece, settings: Settings, may_split: bool) -> Minimum | None:
    """By the first method that suits the fit and needs no conic program, if there is one."""
    is_tall = settings.iterations is None and is_tall_and_piecewise(criterion, piece)
    is_wide, size = not is_small(criterion, piece), criterion.space.size
    is_large = is_wide or sum(term.entries for term in criterion.terms) > _MANY_ENTRIES
    if not (is_tall or is_large) or not (program := proximal_program(criterion, piece)):
        return None
    ray = singular_direction(program)
    if _may_fall(criterion, program):
        if not (lowered := _lowered(criterion, piece)):
            return None
        ray = _ray(lowered[1])
    if ray is not None:
        return Minimum(np.zeros(size), np.inf, 0, ray=ray[:size])
    found = shrinking(program, settings) if is_large and settings.iterations is None else None
    if is_tall and not (found and found.is_unique):
        found = interior_point(program, settings) or found
    if not found and may_split:
        found = replace(program.solve_directly(settings), is_unique=_is_strictly_convex(criterion))
    if not found or (found.is_unique is None and not is_wide):
        return None
    rank = None if found.basis is None else found.basis.shape[1]
    return Minimum(found.x[:size], found.gap, found.iterations, found.is_unique, bool(rank), found.basis, rank=rank)


def _may_fall(criterion: Criterion, program: ProximalProgram) -> bool:
    """Whether to look for a ray. None can move a variable that a penalty holds, and the others are usually few."""
    if not any(isinstance(t.function, RowLoss) and t.function.rays().rising.shape[0] for t in criterion.terms):
        return False
    is_free = ~held_alone(program.terms, program.linear.size)[: criterion.space.size]
    if program.linear.any() or is_free.all():
        return True
    return bool(is_free.any()) and free_ray(criterion.smooth.among(is_free), np.zeros(is_free.sum())) is not None


def _is_strictly_convex(criterion: Criterion) -> bool | None:
    return is_determined(criterion.smooth, np.ones(criterion.space.size, bool)) or None


def _lowered(criterion: Criterion, piece: Piece) -> tuple[ConicSet, ConstrainedProgram] | None:
    space, terms = criterion.space, criterion.terms
    # An unbounded variable gets the unit in which it would explain the data alone.
    size = sum(term.function.stiffness @ (term.function.guess - term.offset) ** 2 for term in terms)
    levels = np.sqrt(criterion.smooth.stiffness() / (max(size, 1.0) if criterion.likelihoods else size or 1.0))
    for atom in (variable.atom for variable in variables_in([criterion.rest]) if variable.atom):
        if is_affine(atom.argument) and (size := np.square(atom.argument.constant).sum()):
            squares = term(None, atom.argument, space).squared_columns(np.ones(atom.argument.rows))
            levels = np.maximum(levels, np.sqrt(squares / size))
    columns = sp.diags_array(levels, format="csc")
    seen = Affine((space.size,), {v: Explicit(columns[:, at]) for v, at in space.places.items()}, np.zeros(space.size))
    view = conic_set(piece, [*map(Affine.over, space.places), criterion.rest], seen if levels.any() else None)
    if view is None:
        return None
    (cost, origin), system = view.coordinates(criterion.rest), view.system
    cost = cost.toarray().ravel()
    floor = criterion.floor if criterion.floor > 1e-300 else 1e-4 * np.abs(cost).sum() or 1.0
    smooth = replace(criterion.smooth, linear=np.zeros(space.size), floor=floor)
    centre, units = view.centre[: space.size], view.units[: space.size]
    # The middle of a very wide set is a poor start where the origin is in it too.
    inside = system.inside
    if system.violation(np.zeros(inside.size)) == 0:
        inside = inside / np.abs(inside).max(initial=1.0)
    offset = float(origin[0] - criterion.rest.constant[0])
    return view, ConstrainedProgram(smooth, centre, units, cost, offset, system.G, system.b, system.product, inside)


def _ray(program: ConstrainedProgram) -> Array | None:
    ray = falling_ray(program)
    return None if ray is None else program.units * ray[: program.units.size]


def _scored(criterion: Criterion, piece: Piece, solve: Solve) -> Minimum | None:
    found = [minimum for start in criterion.restarts() if (minimum := _conic(start, piece, solve))]
    converged = [minimum for minimum in found if minimum.gap <= solve.settings.gap]
    return min(converged or found, key=lambda minimum: criterion.objective(minimum.x), default=None)


def _conic(criterion: Criterion, piece: Piece, solve: Solve) -> Minimum | None:
    if not (lowered := _lowered(criterion, piece)):
        return None
    (view, program), settings = lowered, solve.settings
    if not criterion.is_finite_everywhere and program.evaluate(program.inside)[0] == np.inf:
        if criterion.is_convex and view.system.deepest.status is Status.SOLVED:
            return None
        raise SolveError("found no signal at which the likelihood is positive")
    can_rise = any(term.function.rays().rising.shape[0] for term in criterion.terms)
    if can_rise and (ray := _ray(program)) is not None:
        return Minimum(program.x(program.solve_directly(settings).v), np.inf, 0, ray=ray)
    if solve.is_structured:
        found = program.solve_directly(settings)
    elif (proposed := _proposed(view, program, solve)) is None:
        rescued = minimise(criterion, piece, replace(solve, is_structured=True))
        return rescued and replace(rescued, is_rescued=True)
    else:
        found = proposed
        if settings.iterations is None:
            if direct_method(criterion, piece) in (Method.LEAST_SQUARES, Method.NEWTON):
                return _unconstrained(criterion, settings, program.x(found.v))
            if relaxed := _relaxed(criterion, piece, settings, program.x(found.v)):
                return relaxed
        polished = program.descend(
            found.v, settings if settings.iterations is None else replace(settings, iterations=0)
        )
        found = polished._replace(iterations=found.iterations + polished.iterations)
    if settings.iterations is None:
        found = on_face(program, found)
    minimum = _measured(criterion, view, program, found)
    if not minimum.gap <= settings.gap:
        is_doubtful = criterion.is_convex and not can_rise and program.cost.any()
        return replace(minimum, ray=_ray(program)) if is_doubtful else minimum
    if settings.iterations is not None:
        return minimum
    if not is_small(criterion, piece):
        return replace(minimum, is_unique=_is_strictly_convex(criterion))
    shared = [view.coordinates(argument)[0] for argument in shared_by_minimisers(criterion.rest, bool(criterion.terms))]
    if (shortest := shortest_minimiser(program, found.v, shared)) is None:
        return replace(
            minimum, is_unique=True, rank=minimum.x.size if minimum.basis is None else minimum.basis.shape[1]
        )
    moved = _measured(criterion, view, program, found._replace(v=shortest))
    return replace(moved if moved.gap <= settings.gap else minimum, is_unique=False)


def _proposed(view: ConicSet, program: ConstrainedProgram, solve: Solve) -> Iterate | None:
    """The backend's point, moved into the set, if it is sound or the search was cut short."""
    conic, recover = program.conic()
    outcome = solve(conic)
    v = None if outcome.x is None else view.system.pulled_inside(recover(outcome).v)
    if v is not None and program.evaluate(v)[0] == np.inf:
        v = None
    if solve.settings.iterations is not None and v is None:
        raise SolveError(f"{solve.backend.name} gave no usable point: {outcome.status}", None, "allow more iterations")
    is_near = v is not None and np.abs(v[: program.units.size]).max() < _FAR
    is_sound = is_near and outcome.status in (Status.SOLVED, Status.INACCURATE)
    return Iterate(v, outcome.iterations) if v is not None and (is_sound or solve.settings.iterations) else None


def _measured(criterion: Criterion, view: ConicSet, program: ConstrainedProgram, found: Iterate) -> Minimum:
    system = view.system
    v = found.v if system.violation(found.v) <= 1e-13 else system.pulled_inside(found.v)
    if v is None:
        raise SolveError("the solver's point does not satisfy the constraints")

    x = program.x(v)
    least = criterion.varying(x)
    scale = max(abs(least), program.smooth.floor)
    # What rounding leaves of a zero should not read as an effect.
    cleaned = np.where(np.abs(x) < 1e-13 * np.minimum(program.units, np.abs(x).max()), 0.0, x)
    if (cleaned != x).any() and criterion.varying(cleaned) <= least + 1e-14 * scale:
        x = cleaned
    product = system.product
    has_room = product.depth(system.b - system.G @ v) > TOUCHING / 100 * (product.widths == 1)
    is_interior = found.is_active is not None and not found.is_active.any() and has_room.all()
    basis = None
    if is_interior and system.product.is_zero.any() and (is_interior := v.size <= 2500):
        null = Equalities(system.G[product.is_zero[product.owners]].toarray()).null
        basis = program.units[:, None] * orth(null[: x.size], 1e-10)
    gap = max(least - found.lower, 0.0) / scale if np.isfinite(least) else np.inf
    return Minimum(x, float(gap), found.iterations, None, bool(is_interior), basis)
