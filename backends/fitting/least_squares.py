"""Least squares: by one factorisation and iterative refinement, or by LSMR where the matrix is too large for that.

A large system that is square but for a few rows often has an exact solution. GMRES finds that at a rate set by
the eigenvalues, which for a graph with hubs are far better than the singular values that govern LSMR.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.fitting.curvature import curvature_at, is_factorable
from infsup.backends.fitting.losses import Loss, Matrix, Squares
from infsup.backends.fitting.terms import SmoothProgram, Solution, Term, generic
from infsup.backends.protocol import Settings

_REFINEMENTS = 8
_SMALL = 100_000  # entries
_LSMR_ITERATIONS = 5000
_TOLERANCE = 1e-11
_RECOVERED = 1e-2  # a vector without structure comes this close to itself from its image only if there is no null space
_QUICK_FACTOR = 500  # variables
_FEW_ITERATIONS = 30
_EXTRA_ROWS = 8
_RESTART = 20


def least_squares(program: SmoothProgram, settings: Settings) -> Solution:
    """Every loss is `Squares`. The shortest minimiser is returned."""
    if program.linear.any():
        return _factorised(program.in_strips())
    if not is_factorable(program):
        limit = settings.iterations or _LSMR_ITERATIONS
        return _square(program, limit) or _iterated(program, limit)
    if settings.iterations is not None:
        found = _iterated(program, settings.iterations)
        value, gradient = program.evaluate(found.x)
        excess = gradient @ curvature_at(program.in_strips(), None).solve(gradient) / 2
        return replace(found, gap=float(excess) / max(value, program.floor))
    # A large transform is often unitary or nearly so, and then takes a few steps.
    if program.size > _QUICK_FACTOR and not all(term.is_stored for term in program.terms):
        found = _iterated(program, _FEW_ITERATIONS)
        if found.is_unique is not None and found.iterations < _FEW_ITERATIONS:
            return found
    return _factorised(program.in_strips())


def shortest_alike(program: SmoothProgram, found: Solution) -> Solution:
    """The shortest point at which every loss has the same value and slopes, for a program too wide to factorise."""
    if program.linear.any():
        return found
    terms = []
    for term in program.terms:
        seen = _Seen(sp.vstack(term.function.rays()[:2], format="csr"), term)
        wanted = seen.apply(found.x)
        blocks = ((slice(0, program.size), seen),)
        terms.append(Term(Squares(np.ones(wanted.size), wanted), blocks, np.zeros(wanted.size), program.size))
    alike = _iterated(replace(program, terms=tuple(terms)), 10 * _FEW_ITERATIONS, program.stiffness())
    if alike.is_unique is False and alike.iterations < 10 * _FEW_ITERATIONS:
        return replace(found, x=alike.x, is_unique=False, value=None)
    return replace(found, is_unique=alike.is_unique or None)


@dataclass(frozen=True, eq=False)
class _Seen:
    """The combinations of a term's arguments on which its loss depends."""

    rows: Matrix
    term: Term[Loss]

    @property
    def entries(self) -> int:
        return int(self.rows.shape[0] * self.term.size)

    def apply(self, x: Array) -> Array:
        return np.asarray(self.rows @ self.term.apply(x))

    def adjoint(self, y: Array) -> Array:
        return self.term.adjoint(self.rows.T @ y)

    def matrix(self) -> Matrix:
        return self.rows @ self.term.matrix()


def _factorised(program: SmoothProgram) -> Solution:
    curvature = curvature_at(program, None)
    # Residuals in extended precision let refinement recover the digits that the factorisation lost.
    is_plain = curvature.is_well_conditioned and sum(term.entries for term in program.terms) > _SMALL
    x = np.zeros(program.size, float if is_plain else np.longdouble)
    program = replace(program, linear=program.linear.astype(x.dtype))
    previous = np.inf
    for count in range(_REFINEMENTS + 1):
        value, gradient = program.evaluate(x)
        whitened = curvature.factor.T @ gradient
        decrement = float(whitened @ whitened)
        if decrement >= previous / 4 or count == (2 if is_plain else _REFINEMENTS):
            break
        x, previous = x - curvature.factor @ whitened, decrement
    slope = np.abs(curvature.null.T @ program.linear)
    may_recede = bool((slope > 1e-12 * (np.abs(curvature.null).T @ np.abs(program.linear))).any())
    gap = decrement / 2 / max(abs(value), program.floor)
    return Solution(x.astype(float), gap, count, not curvature.nullity, may_recede, curvature.factor.shape[1])


class _Stack:
    """The program as |apply(x) - wanted|^2 / 2, with its tallest term first."""

    def __init__(self, program: SmoothProgram) -> None:
        terms = sorted(program.terms, key=lambda term: -term.offset.size)
        self._parts = [(np.sqrt(term.function.stiffness), term) for term in terms]
        self._starts = np.cumsum([term.offset.size for term in terms])[:-1]
        self.wanted = np.concatenate([root * (term.function.guess - term.offset) for root, term in self._parts])

    def apply(self, x: Array) -> Array:
        return np.concatenate([root * term.apply(x) for root, term in self._parts])

    def adjoint(self, y: Array) -> Array:
        pieces = zip(self._parts, np.split(y, self._starts), strict=True)
        return np.asarray(sum(term.adjoint(root * piece) for (root, term), piece in pieces))


def _square(program: SmoothProgram, limit: int) -> Solution | None:
    from scipy.sparse.linalg import LinearOperator, gmres

    size, stack = program.size, _Stack(program)
    rows = stack.wanted.size
    if not 0 <= rows - size <= _EXTRA_ROWS:
        return None
    # Each extra equation is added to the others along its own normal, at their scale.
    normals = np.array([stack.adjoint(np.eye(1, rows, row)[0]) for row in range(size, rows)]).reshape(-1, size)
    probe = generic(size)
    image = stack.apply(probe)[:size]
    gain = np.copysign(np.linalg.norm(image) / np.linalg.norm(probe), image @ probe)
    normals *= gain / np.maximum(np.square(normals).sum(axis=1, keepdims=True), 1e-300)

    def folded(y: Array) -> Array:
        return np.asarray(y[:size] + y[size:] @ normals)

    operator = LinearOperator((size, size), lambda x: folded(stack.apply(x)), dtype=float)

    def solved(wanted: Array, tolerance: float) -> tuple[Array | None, int]:
        x, missed = np.zeros(size), np.linalg.norm(wanted)
        for count in range(_RESTART, limit + 1, _RESTART):
            x, has_failed = gmres(operator, wanted, x, rtol=tolerance, restart=_RESTART, maxiter=1)
            if not has_failed:
                return x, count
            before, missed = missed, np.linalg.norm(operator @ x - wanted)
            if missed > before / 2:
                break
        return None, 0

    found, _ = solved(operator @ probe, 1e-5 / size**0.5)
    if found is None or np.linalg.norm(found - probe) > _RECOVERED:
        return None
    x, count = solved(folded(stack.wanted), _TOLERANCE)
    if x is None:
        return None
    value = program.evaluate(x)[0]
    gap = value / max(value, program.floor)  # no sum of squares is below zero
    return Solution(x, gap, count, True, rank=size) if gap < 1e-12 else None


def _iterated(program: SmoothProgram, limit: int, stiffness: Array | None = None) -> Solution:
    from scipy.sparse.linalg import LinearOperator, lsmr

    stack = _Stack(program)
    stiffness = program.stiffness() if stiffness is None else stiffness
    scales = 1 / np.sqrt(np.where(stiffness > 0, stiffness, stiffness.max() or 1.0))

    def solved(wanted: Array, scales: Array, tolerance: float) -> tuple[Array, int]:
        products = (lambda v: stack.apply(scales * v)), (lambda y: scales * stack.adjoint(y))
        operator = LinearOperator((wanted.size, program.size), *products, dtype=float)
        found = lsmr(operator, wanted, atol=tolerance / 100, btol=tolerance, conlim=0, maxiter=limit)
        return found[0], int(found[2])

    is_unique: bool | None = False
    if stack.wanted.size >= program.size:
        probe = generic(program.size)
        found, count = solved(stack.apply(scales * probe), scales, 1e-8)
        is_unique = bool(np.linalg.norm(found - probe) < _RECOVERED) or (None if count == limit else False)
    if is_unique is False:
        scales = np.ones(program.size)  # LSMR returns the shortest solution in the units that it is given
    v, count = solved(stack.wanted, scales, _TOLERANCE)
    value, gradient = program.evaluate(scales * v)
    excess = min(value, float(np.linalg.norm(scales * gradient) * np.linalg.norm(v))) if gradient.any() else 0.0
    rank = program.size if is_unique else None
    return Solution(scales * v, excess / max(value, program.floor), count, is_unique, rank=rank)
