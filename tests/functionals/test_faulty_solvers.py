"""Whatever a solver answers, the result is a true guarantee or a `SolveError`."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from scipy import stats

import infsup
from infsup.backends.protocol import Outcome, Status
from infsup.backends.registry import find
from infsup.compiler import methods
from infsup.compiler.solve import Solve
from infsup.runtime.data import check

RATES = "signal x in box(1, 9)\nobserve y ~ poisson(10 * x)\n"
TARGETS = {
    "affine": RATES + "estimate t: x with confidence = 0.8",
    "given": RATES + "estimate t: x with confidence = 0.8, weights = [0.1]",
    "bisection": RATES + "estimate t: x / (50 + x) with confidence = 0.8",
    "bins": RATES + "estimate t: x / (50 + x) with confidence = 0.8, bins = 3",
    "fault": """
        signal x in box(1, 9)
        signal size in reals()
        observe y ~ poisson([10 * x])
        hypothesis calm: x <= 2
        hypothesis high: x == size
        detect t: calm vs high with false_alarm = 0.2, miss = 0.2, magnitude = size
    """,
}


@dataclass
class Faulty:
    fault: str
    name: str = "faulty"
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def solve(self, program, settings):
        outcome = find("clarabel").solve(program, settings)
        if self.fault in ("infeasible", "unbounded") or outcome.x is None:
            return Outcome(Status.UNBOUNDED if self.fault == "unbounded" else Status.INFEASIBLE)
        size = {"zeros": 0.0, "noise": 1e-3, "garbage": 1.0}[self.fault]
        x, z = ((each + size * self.rng.normal(size=each.size)) * bool(size) for each in (outcome.x, outcome.z))
        return replace(outcome, x=x, z=z)


@pytest.mark.parametrize(
    ("target", "fault"), list(itertools.product(TARGETS, ["noise", "garbage", "zeros", "infeasible", "unbounded"]))
)
def test_no_false_guarantee(target, fault):
    problem = infsup.compile(TARGETS[target]).problem
    try:
        with np.errstate(all="ignore"):
            procedure = methods.plans(problem, problem.targets[0])[0].design(Solve(Faulty(fault)))
    except infsup.SolveError:
        assert fault != "noise"
        return
    counts = np.arange(300)
    data = counts[:, None] if target == "fault" else counts
    fields = procedure.apply({"y": check(procedure.channels[0], data, may_be_batch=True)})
    for x in np.linspace(1, 9, 81):
        if target == "fault":
            is_silent = np.array([row is None for row in fields["alarm"]])
            is_wrong = ~is_silent if x <= 2 else is_silent & (x > procedure.magnitude["high"][0])
        else:
            truth = x if target in ("affine", "given") else x / (50 + x)
            is_wrong = np.abs(fields["value"] - truth) > procedure.risk
        assert stats.poisson.pmf(counts, 10 * x)[is_wrong].sum() <= 0.2
