"""Which method serves which target. Each is imported on first use, so that a run pays only for its own."""

from importlib import import_module

from infsup.compiler.memory import require
from infsup.compiler.plan import Plan
from infsup.compiler.schemes.totals import with_checked_totals
from infsup.compiler.schemes.whitening import known_noise
from infsup.model.problem import Problem
from infsup.model.targets import ChangeDetection, Estimate, FaultDetection, Fit, HypothesisTest, Target

_BYTES_AN_UNKNOWN = 300  # to read the structure of the simplest model


def plans(problem: Problem, target: Target) -> list[Plan]:
    problem = with_checked_totals(problem, target)
    size = sum(signal.variable.size for signal in problem.signals)
    require(_BYTES_AN_UNKNOWN * size, f"planning for {size:,} unknowns")
    found: list[Plan] = import_module(f"infsup.compiler.{_method(problem, target)}").plans(problem, target)
    return found


def _method(problem: Problem, target: Target) -> str:
    match target:
        case HypothesisTest():
            return "testing"
        case ChangeDetection():
            return "detection.change"
        case FaultDetection():
            return "detection.fault"
        case Fit():
            return "fitting"
        case Estimate(method="polyhedral"):
            return "estimation.polyhedral"
        case Estimate() if target.denominator is not None or target.method in ("bins", "bisection"):
            return "functionals.ratio"
        case Estimate() if target.expression.rows == 1:
            return _scalar_method(problem, target)
    return "estimation.linear"


def _scalar_method(problem: Problem, target: Estimate) -> str:
    if any(known_noise(observation) is None for observation in problem.observations):
        return "functionals.affine" if target.confidence else "estimation.linear"
    return "estimation.scalar"
