"""The polyhedral estimate: the target at the allowed signal whose worst contrast is closest to the data's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.backends.adapters.checked import CheckedClarabel
from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones
from infsup.backends.depth import ConeProduct
from infsup.backends.protocol import Settings, Status
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Array, Matrix
from infsup.runtime.data import Sample
from infsup.runtime.estimates import Estimator

_FEASIBLE = 1e-7  # the violation allowed in a recovered point, where the set is at unit scale
_SOLVES = 5
_NEAR = 100.0  # data further than this many deviations from a point are rescaled


@dataclass(frozen=True, eq=False)
class RecoverySet:
    """The v with `b - G v` in the cones. `origin + outputs @ v` is the target, the contrasts, then the exact rows."""

    G: sp.csr_array
    b: Array
    cones: tuple[Cones, ...]
    outputs: sp.csr_array
    origin: Array

    def closest(self, data: Array, contrasts: int, threshold: float) -> tuple[float, Array] | None:
        """The least misfit and the target there, or `None` if no point matches the exact rows."""
        first, product = self.origin.size - data.size, ConeProduct(self.cones)
        v, found = np.zeros(self.G.shape[1]), None
        slack, misses = self.b, self.origin[first:] - data
        # A solver's error grows with the distance that it moves, so a doubtful point is solved for again from itself.
        for _ in range(_SOLVES):
            size, program = max(np.abs(misses).max(initial=0.0) / _NEAR, 1.0), ProgramBuilder()
            step, worst = program.variable(v.size), program.variable(nonnegative=True)
            scales = 1 / np.maximum(product.largest(np.abs(slack)) / size, 1.0)[product.owners]
            program.in_cones((slack / size - self.G @ step) * scales, *self.cones)
            left = self.outputs[first:] @ step + misses / size
            for sign in (1, -1):
                program.nonnegative(worst - sign * left[:contrasts])
            program.zero(left[contrasts:])
            outcome = CheckedClarabel().solve(program.minimise(worst), Settings())
            if outcome.status is Status.INFEASIBLE and not found:
                return None
            if outcome.x is None:
                break
            v = v + size * outcome[step]
            slack, values = self.b - self.G @ v, self.origin + self.outputs @ v
            misses = values[first:] - data
            equalities = np.concatenate([slack[product.is_zero[product.owners]], misses[contrasts:]])
            violation = max(np.abs(equalities).max(initial=0.0), -product.depth(slack).min(initial=0.0))
            if violation <= _FEASIBLE + 1e-14 * np.abs(v).max():
                misfit = float(np.abs(misses[:contrasts]).max(initial=0.0))
                has_stalled, found = found is not None and misfit > found[0] / 2, (misfit, values[:first])
                if misfit <= threshold or has_stalled:
                    break
        if found is None:
            raise SolveError("Clarabel recovered no signal that the model allows", None, "check the data's units")
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class PolyhedralEstimator(Estimator):
    """`statistics @ y - reference` is the contrasts, each with unit noise, and then the rows that have no noise."""

    statistics: Matrix
    reference: Array
    contrasts: int
    threshold: float  # every contrast's noise is within this, with the stated confidence
    sets: tuple[RecoverySet, ...]
    constant: Array

    def reported(self) -> tuple[str, ...]:
        return (*super().reported(), "threshold")

    def estimate(self, means: Array) -> Array:
        return self._recovered(means)[1]

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        misfits, coordinates = self._recovered(self.averaged(samples))
        return self.fields(coordinates) | {"misfit": misfits, "fits_model": misfits <= self.threshold}

    def _recovered(self, means: Array) -> tuple[Array, Array]:
        misfits, targets = np.empty(len(means)), np.empty((len(means), self.constant.size))
        for row, data in enumerate((self.statistics @ means.T).T - self.reference):
            fits = [fit for piece in self.sets if (fit := piece.closest(data, self.contrasts, self.threshold))]
            if not fits:
                where = f" in row {row + 1}" if len(means) > 1 else ""
                cause = "no allowed signal gives the observations that have no noise"
                raise ModelError(f"the data{where} contradict the model", None, cause)
            misfits[row], targets[row] = min(fits, key=lambda fit: fit[0])
        return misfits, targets + self.constant
