"""Proximal gradient steps for smooth losses plus a weighted l1 norm of the variables:  x+ = shrink(x - t D gradient).

D is the inverse of the losses' stiffness, and t is the step of Barzilai and Borwein. A step needs no factorisation
that the gradient does not, so this beats splitting where the losses are well conditioned. Elsewhere it gives up soon.
The gap is the most that the flattest tangent plane falls within the point's own length.
"""

from collections import deque
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.fitting.degeneracy import is_determined
from infsup.backends.fitting.determinant import LogDeterminant, symmetric
from infsup.backends.fitting.losses import Loss
from infsup.backends.fitting.penalties import PositiveSemidefinite, RowNorms, shrunk
from infsup.backends.fitting.proximal import EXACT, ProximalProgram
from infsup.backends.fitting.terms import SmoothProgram, Solution, Term, counted
from infsup.backends.protocol import Settings

_PATIENCE = 60  # steps within which the gap must fall to a third


def shrinking(program: ProximalProgram, settings: Settings) -> Solution | None:
    """`None` if the program is of another kind, or the steps are slow."""
    has_determinant = any(isinstance(term.function, LogDeterminant) for term in program.terms)
    # A determinant keeps its matrix positive definite, so such a constraint is only checked at the end.
    cones = [term for term in program.terms if has_determinant and isinstance(term.function, PositiveSemidefinite)]
    if (weights := _weights([term for term in program.terms if term not in cones], program.linear.size)) is None:
        return None
    smooth = SmoothProgram(tuple(term for term in program.terms if isinstance(term.function, Loss)), program.linear)
    stiffness = smooth.stiffness()
    if not smooth.terms or not stiffness.all():
        return None
    x = np.zeros(smooth.size)
    for term in smooth.terms:
        if isinstance(loss := term.function, LogDeterminant):
            x += term.adjoint(loss.weight * (np.eye(len(loss.S)).ravel() - term.offset)) / stiffness
    value, gradient = smooth.evaluate(x)
    values, length, bar, deadline = deque([value + weights @ np.abs(x)], maxlen=10), 1.0, np.inf, _PATIENCE
    for count in counted(settings, 2000):
        scale = max(abs(values[-1]), program.floor)
        slope = np.where(x != 0, gradient + np.copysign(weights, x), shrunk(gradient, weights))
        gap = float(np.sqrt(slope @ (slope / stiffness) * max(x @ (stiffness * x), scale))) / scale
        if value == np.inf or count > deadline:
            break
        if gap <= EXACT:
            if any(np.linalg.eigvalsh(symmetric(term.at(x)))[0] < 0 for term in cones):
                break
            # Every minimiser has this gradient, so it is zero wherever the gradient is below the weight.
            return Solution(x, float(gap), count, is_determined(smooth, np.abs(gradient) >= 0.9999 * weights) or None)
        if gap < bar:
            bar, deadline = gap / 3, count + _PATIENCE
        for _ in range(60):
            reached = shrunk(x - length * gradient / stiffness, length * weights / stiffness)
            value, slopes = smooth.evaluate(reached)
            step, total = reached - x, value + weights @ np.abs(reached)
            moved = step @ (stiffness * step)
            if total <= max(values) - 1e-4 * moved / length + 1e-13 * scale:
                break
            length /= 2
        bend = step @ (slopes - gradient)
        x, gradient, length = reached, slopes, moved / bend if bend > 0 else length
        values.append(total)
    return None


def _weights(terms: list[Term[Any]], size: int) -> Array | None:
    weights = np.zeros(size)
    for term in terms:
        function = term.function
        if isinstance(function, Loss) and (isinstance(function, LogDeterminant) or not function.has_boundary):
            continue
        if not (isinstance(function, RowNorms) and function.width == 1 and term.is_sparse) or term.offset.any():
            return None
        rows = abs(sp.csr_array(term.matrix()))
        if np.diff(rows.indptr).max() > 1:
            return None
        weights += function.weights @ rows
    return weights
