"""The last digits of a constrained minimum: Newton's method with the active constraints as equalities.

A second-order cone (t, w) on its surface becomes t = |w|, and adds its multiplier times the curvature of |w| to the
Hessian. At its tip all its rows are zero. Other curved cones are taken as slack, which the result must bear out.
"""

import numpy as np
import scipy.linalg as la

from infsup.backends.conic import Array, Kind
from infsup.backends.fitting.constrained import ConstrainedProgram, Iterate

_LARGEST = 700  # variables
_TIP = 1e-8


def on_face(program: ConstrainedProgram, found: Iterate) -> Iterate:
    """The refined point if it is feasible and no worse, and otherwise the same one."""
    product, G, b, v = program.product, program.G, program.b, found.v
    if found.is_active is None or v.size > _LARGEST:
        return found
    kinds = np.repeat([str(run.kind) for run in product.cones], [run.copies for run in product.cones])
    is_round = found.is_active & (kinds == Kind.SECOND_ORDER)
    is_curved = is_round & (product.largest(np.abs(b - G @ v)) > _TIP)
    is_active = is_round | (found.is_active & (product.widths == 1))
    flat = np.flatnonzero((product.is_zero | (is_active & ~is_curved))[product.owners])
    curved = [np.flatnonzero(product.owners == cone) for cone in np.flatnonzero(is_curved)]
    before, equalities = program.evaluate(v)[0], None
    for _ in range(4):
        value, gradient = program.evaluate(v)
        slack = b - G @ v
        lengths = [np.linalg.norm(slack[rows[1:]]) for rows in curved]
        if value == np.inf or not all(lengths):
            return found
        ways = [slack[rows[1:]] / length for rows, length in zip(curved, lengths, strict=True)]
        if curved or equalities is None:
            normals = [np.append(1.0, -way) @ G[rows] for rows, way in zip(curved, ways, strict=True)]
            equalities = Equalities(np.vstack([*normals, G[flat].toarray()]))
        roots = [program.root(v).toarray()]
        for rows, way, length, pull in zip(curved, ways, lengths, equalities.multipliers(gradient), strict=False):
            across = G[rows[1:]].toarray()
            roots.append(np.sqrt(max(pull, 0.0) / length) * (across - np.outer(way, way @ across)))
        root, basis = np.vstack(roots), equalities.null
        step = equalities.solve(np.concatenate([slack[[rows[0] for rows in curved]] - lengths, slack[flat]]))
        step = step - basis @ _newton_step(root @ basis, basis.T @ (gradient + root.T @ (root @ step)))
        v = v + step
        if np.abs(step).max() <= 1e-13 * np.abs(v).max():
            break
    slack = b - G @ v
    misses = np.concatenate([-product.depth(slack), np.abs(slack[flat])])
    is_inside = misses.max(initial=0.0) <= 1e-13 * (1 + np.abs(v).max())
    is_lower = program.evaluate(v)[0] <= before + 1e-9 * max(abs(before), program.smooth.floor)
    return found._replace(v=v, is_active=is_active) if is_inside and is_lower else found


class Equalities:
    """Rows of any rank. `null` is an orthonormal basis of the directions that they do not see."""

    def __init__(self, rows: Array) -> None:
        Q, R, order = la.qr(rows.T, pivoting=True)
        pivots = np.abs(np.diag(R))
        rank = int((pivots > 1e-12 * pivots.max(initial=0.0)).sum())
        self._span, self.null, self._R = Q[:, :rank], Q[:, rank:], R[:rank, :rank]
        self._kept, self._count = order[:rank], len(rows)

    def solve(self, wanted: Array) -> Array:
        return np.asarray(self._span @ la.solve_triangular(self._R, wanted[self._kept], trans="T"))

    def multipliers(self, gradient: Array) -> Array:
        found = np.zeros(self._count)
        found[self._kept] = -la.solve_triangular(self._R, self._span.T @ gradient)
        return found


def _newton_step(root: Array, gradient: Array) -> Array:
    _, values, turn = np.linalg.svd(root, full_matrices=False)
    is_kept = values > 1e-13 * values.max(initial=0.0)
    return np.asarray(turn[is_kept].T @ (turn[is_kept] @ gradient / values[is_kept] ** 2))
