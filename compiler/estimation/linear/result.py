"""What a design gives, and the procedure that it becomes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from infsup.compiler.estimation import lower
from infsup.compiler.estimation.linear import tails
from infsup.compiler.estimation.linear.certificate import Certified
from infsup.compiler.estimation.linear.metric import euclidean_factor
from infsup.compiler.estimation.linear.noise import Features
from infsup.compiler.solve import Solve
from infsup.model.errors import SolveError
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.data import Channel
from infsup.runtime.estimates import LinearEstimator
from infsup.runtime.procedure import Deferred

_ATTEMPTS = 3
_WELL_SCALED = 4.0
_IMPRECISE = "Rounding adds to this risk, since the set is vastly wider than the error; drop bounds that say nothing."


@dataclass(frozen=True, eq=False)
class Design:
    found: Certified
    gap: float
    claim: float  # the solver's own figure for the mean squared error
    hints: lower.Hints
    drift: Array = field(default_factory=lambda: np.zeros((0, 0)))  # the variance's concave part, in columns


def repeated(attempt: Callable[[float], tuple[Design, float]], guess: float, solve: Solve) -> Design:
    """`attempt` scales its program by a guess at the value, and says what it found. A poor guess earns another go."""
    best, value = attempt(guess)
    for _ in range(_ATTEMPTS - 1):
        is_scaled = not 0 < value < math.inf or 1 / _WELL_SCALED < guess / value < _WELL_SCALED
        if best.gap <= solve.settings.gap or is_scaled or solve.settings.is_cut_short:
            break
        try:
            guess, (again, value) = value, attempt(value)
        except SolveError:
            break
        best = min(best, again, key=lambda design: (design.gap > solve.settings.gap, design.found.risk))
    return best


@dataclass(frozen=True, eq=False)
class Finisher:
    """Turns designs for one target into procedures."""

    problem: Problem
    target: Estimate
    features: Features
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Finisher":
        return replace(self, notes=self.notes + notes)

    def euclidean(self, design: Callable[[Solve, float], Design], solve: Solve) -> LinearEstimator:
        """From a design for Euclidean loss, which takes an emphasis on the noise."""
        first, confidence = design(solve, 1.0), self.target.confidence
        designs = [first]
        if confidence and first.found.variance > 0 and self.target.weights is None and not solve.settings.is_cut_short:
            # A quantile of the noise is some multiple of its root mean square, so it pays to fear the noise more.
            noise = replace(first.found, worst=0.0, rounding=0.0)
            spread = tails.radius(noise, confidence, self.features.is_subgaussian)
            if (emphasis := spread / math.sqrt(first.found.variance)) > 1.05:
                designs.append(replace(design(solve, emphasis), hints=first.hints))
        factor = euclidean_factor(self.target.expression, self.target.loss)
        return min((self.procedure(each, factor) for each in designs), key=lambda procedure: procedure.risk)

    def procedure(self, design: Design, factor: float = 1.0) -> LinearEstimator:
        found, target = design.found, self.target
        risk, claim = found.risk, math.sqrt(design.claim) * factor if design.claim >= 0 else None
        if target.confidence:
            risk, claim = tails.radius(found, target.confidence, self.features.is_subgaussian), None
        return LinearEstimator(
            method="linear",
            channels=tuple(map(Channel.of, self.problem.observations)),
            notes=self.notes + (_IMPRECISE,) * bool(found.variance > 0 and found.rounding > 1e-3 * found.risk),
            solver_claim=claim,
            risk=risk * factor,
            solver_gap=design.gap,
            leak=found.leak * factor,
            bound=Deferred(partial(lower.lower_bound, self.problem, target, design.hints)),
            shape=target.expression.shape,
            is_complex=target.expression.is_complex,
            loss=target.loss,
            confidence=target.confidence,
            operator=found.operator,
            constant=found.offset,
        )
