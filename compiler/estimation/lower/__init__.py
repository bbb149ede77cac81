"""Lower bounds on the risk of every estimate, linear or not."""

from infsup.compiler.estimation.lower.hints import Hints, Prior, Rectangle
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.procedure import LowerBound

__all__ = ["Hints", "Prior", "Rectangle", "lower_bound"]


def lower_bound(problem: Problem, target: Estimate, hints: Hints) -> LowerBound:
    """The largest proved bound, in the target's unit and measure."""
    from infsup.compiler.estimation.lower.survey import survey  # most runs never read the bound

    return survey(problem, target, hints)
