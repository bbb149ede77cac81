"""Clarabel for the programs whose status is acted on, such as whether a set is bounded or a direction unseen.

Each verdict is checked against the program's own numbers. One that fails the check goes to PICOS for a second opinion.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.clarabel import Clarabel
from infsup.backends.adapters.picos import Picos
from infsup.backends.conic import Array, Cones, ConicProgram, Kind
from infsup.backends.depth import ConeProduct
from infsup.backends.protocol import Outcome, Settings, Status

_SOLVED, _STALLED = 1e-5, 1e-2  # residuals that a sound solver does not leave behind these statuses
_HUGE = 1e20  # no answer to a program at unit scale
_AFFORDABLE_SECONDS = 10.0


class CheckedClarabel(Clarabel):
    def solve(self, program: ConicProgram, settings: Settings) -> Outcome:
        outcome = super().solve(program, settings)
        if self._is_borne_out(program, outcome, settings):
            return outcome
        other = Picos()
        if not other.refusal(program.size) and other.cost(program.size).seconds < _AFFORDABLE_SECONDS:
            second = other.solve(program, settings)
            is_verdict = second.status in (Status.SOLVED, Status.INFEASIBLE, Status.UNBOUNDED)
            if is_verdict or _is_near(program, second, _STALLED):
                return second
        return replace(outcome, status=Status.INACCURATE) if outcome.status is Status.SOLVED else outcome

    def _is_borne_out(self, program: ConicProgram, outcome: Outcome, settings: Settings) -> bool:
        match outcome.status:
            case Status.INFEASIBLE:
                return outcome.z is not None and _refutes(program, outcome.z)
            case Status.UNBOUNDED:
                rays = _falling_rays(program)
                return _is_near(rays, super().solve(rays, settings), _SOLVED)
        return _is_near(program, outcome, _SOLVED if outcome.status is Status.SOLVED else _STALLED)


def _is_near(program: ConicProgram, outcome: Outcome, tolerance: float) -> bool:
    """Whether both points are feasible and their objectives meet."""
    x, z = outcome.x, outcome.z
    if x is None or z is None or not max(_size(x), _size(z)) < _HUGE:
        return False
    product, pull = ConeProduct(program.cones), 0 * x if program.F is None else program.F.T @ (program.F @ x)
    slack, gradient = program.b - program.A @ x, program.c + pull
    primal = max(_outside(product, slack), _size(slack[product.is_zero[product.owners]]))
    dual = max(_outside(product, z, dual=True), _size(gradient + program.A.T @ z))
    return bool(
        primal <= tolerance * (1 + _size(program.b) + _size(x) + _size(slack))
        and dual <= tolerance * (1 + _size(program.c) + _size(x) + _size(z))
        and abs(gradient @ x + program.b @ z) <= tolerance * (1 + abs(program.c @ x) + pull @ x)
    )


def _refutes(program: ConicProgram, z: Array) -> bool:
    """Whether A'z = 0 and b'z < 0, with z in the dual cone."""
    residual = max(_outside(ConeProduct(program.cones), z, dual=True), _size(program.A.T @ z))
    return bool(program.b @ z < 0 and residual <= _SOLVED * _size(z))


def _falling_rays(program: ConicProgram) -> ConicProgram:
    """The shortest ray along which the objective falls by its largest coefficient."""
    size, flat = program.c.size, [] if program.F is None else [program.F]
    A = sp.vstack([program.A, *flat, sp.csr_array(program.c[None] / (_size(program.c) or 1.0))], "csc")
    b = np.append(np.zeros(A.shape[0] - 1), -1.0)
    cones = (*program.cones, Cones(Kind.ZERO, 1, b.size - program.b.size))
    return ConicProgram(np.zeros(size), A, b, cones, sp.eye_array(size, format="csc"))


def _outside(product: ConeProduct, point: Array, dual: bool = False) -> float:
    return float(-product.depth(point, dual).min(initial=0.0))


def _size(values: Array) -> float:
    return float(np.abs(values).max(initial=0.0))
