"""Least squares: by one factorisation and iterative refinement, or by LSMR where the matrix is too large for that."""

from dataclasses import replace

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.fitting.curvature import curvature_at, is_factorable
from infsup.backends.fitting.terms import SmoothProgram, Solution, generic
from infsup.backends.protocol import Settings

_REFINEMENTS = 8
_LSMR_ITERATIONS = 5000
_LSMR_TOLERANCE = 1e-11


def least_squares(program: SmoothProgram, settings: Settings) -> Solution:
    """Every loss is `Squares`. The shortest minimiser is returned."""
    if program.linear.any() or (settings.iterations is None and is_factorable(program)):
        return _factorised(program.in_strips())
    return _iterated(program, settings)


def _factorised(program: SmoothProgram) -> Solution:
    curvature = curvature_at(program, None)
    # Residuals in extended precision let refinement recover the digits that the factorisation lost.
    x = np.zeros(program.size, float if curvature.is_well_conditioned else np.longdouble)
    program = replace(program, linear=program.linear.astype(x.dtype))
    previous = np.inf
    for count in range(_REFINEMENTS + 1):
        value, gradient = program.evaluate(x)
        whitened = curvature.factor.T @ gradient
        decrement = float(whitened @ whitened)
        if decrement >= previous / 4 or count == (2 if curvature.is_well_conditioned else _REFINEMENTS):
            break
        x, previous = x - curvature.factor @ whitened, decrement
    slope = np.abs(curvature.null.T @ program.linear)
    may_recede = bool((slope > 1e-12 * (np.abs(curvature.null).T @ np.abs(program.linear))).any())
    gap = decrement / 2 / max(abs(value), program.floor)
    return Solution(x.astype(float), gap, count, not curvature.nullity, may_recede, curvature.factor.shape[1])


def _iterated(program: SmoothProgram, settings: Settings) -> Solution:
    from scipy.sparse.linalg import LinearOperator, lsmr

    terms, roots = program.terms, [np.sqrt(term.function.stiffness) for term in program.terms]
    ends = np.cumsum([root.size for root in roots])
    stiffness = program.stiffness()
    scales = 1 / np.sqrt(np.where(stiffness > 0, stiffness, stiffness.max() or 1.0))

    def apply(v: Array) -> Array:
        x = scales * v
        return np.concatenate([root * term.apply(x) for root, term in zip(roots, terms, strict=True)])

    def adjoint(y: Array) -> Array:
        parts = zip(roots, terms, np.split(y, ends[:-1]), strict=True)
        return np.asarray(scales * sum(term.adjoint(root * part) for root, term, part in parts))

    operator = LinearOperator((ends[-1], program.size), apply, adjoint, dtype=float)

    def solved(wanted: Array, tolerance: float, limit: int = _LSMR_ITERATIONS) -> tuple[Array, int]:
        found = lsmr(operator, wanted, atol=tolerance / 100, btol=tolerance, conlim=0, maxiter=limit)
        return found[0], int(found[2])

    is_unique: bool | None = False
    if ends[-1] >= program.size and settings.iterations is not None:
        is_unique = None
    elif ends[-1] >= program.size:
        # A vector without structure comes back from its own image only if the matrix has no null space.
        probe = generic(program.size)
        found, count = solved(apply(probe), 1e-8)
        is_unique = bool(np.linalg.norm(found - probe) < 1e-2) or (None if count == _LSMR_ITERATIONS else False)
    if is_unique is False:
        scales = np.ones(program.size)  # LSMR returns the shortest solution in the units that it is given
    wanted = np.concatenate([root * (t.function.guess - t.offset) for root, t in zip(roots, terms, strict=True)])
    v, count = solved(wanted, _LSMR_TOLERANCE, _LSMR_ITERATIONS if settings.iterations is None else settings.iterations)
    x = scales * v
    value, gradient = program.evaluate(x)
    if is_factorable(program):
        excess = gradient @ curvature_at(program.in_strips(), None).solve(gradient) / 2
    else:
        excess = min(value, float(np.linalg.norm(scales * gradient) * np.linalg.norm(v)) if v.any() else value)
    return Solution(
        x, float(excess) / max(value, program.floor), count, is_unique, rank=program.size if is_unique else None
    )
