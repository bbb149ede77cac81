"""A seeded slice of each audit. `run.py` takes more."""

from dataclasses import replace

import numpy as np
import pytest
from audit import estimates, hypotheses, verdicts
from audit.faults import FAULTS, faulty_backend, faulty_clarabel
from audit.script import Script
from audit.search import FALSE_LOWER_BOUND, FALSE_RISK
from helpers import solved

import infsup

SLICES = {"plain": 78, "backends": 5, "fast_path": 8, "units": 26, "conditioning": 13, "faulty": 13}
BOX = "signal x in box([-1, 0, 1], 2)\nassume norm(x) <= 3\nobserve y ~ gaussian(cumsum(x), sigma = 0.5)\n"
TARGETS = ["estimate it: x", "hypothesis a: x[0] <= 0\nhypothesis b: x[0] >= 1\ntest it: a vs b"]


@pytest.mark.parametrize(("audit", "seed"), [(name, seed) for name, count in SLICES.items() for seed in range(count)])
def test_nothing_is_found(audit, seed):
    case, findings = verdicts.AUDITS[audit](seed)
    assert not findings, case.script.text


def altered(result, risk, lower_bound=None):
    bound = type(result.bound)(replace(result.bound.get(), value=lower_bound))
    return replace(
        result, designed=replace(result.designed, procedure=replace(result.procedure, risk=risk, bound=bound))
    )


def kinds_found(case, result):
    with np.errstate(all="ignore"):
        return {finding.kind for finding in case.attack(result, np.random.default_rng(0))}


@pytest.mark.parametrize(
    ("maker", "is_sharp"),
    [
        (estimates.vector, {"estimate: l2", "estimate: mean square"}.issubset),
        (estimates.scalar, {"estimate: mean square"}.issubset),
        (estimates.scalar, {"estimate: radius"}.issubset),
        (hypotheses.hypothesis_test, {"test: plain", "test: two hypotheses"}.issubset),
    ],
)
def test_a_risk_understated_by_two_percent_is_caught(maker, is_sharp):
    """On convex sets with one normal observation, these risks are attained, or nearly."""
    others = {
        "product",
        "subgaussian",
        "singular noise",
        "varying noise",
        "poisson",
        "bernoulli",
        "discrete",
        "bounded",
    }
    loose = {f"scheme: {name}" for name in others} | {"set: union", "set: points"}
    cases = (maker(Script(seed)) for seed in range(1000))
    sharp = (case for case in cases if is_sharp(case.script.kinds) and not loose & case.script.kinds)
    caught = 0
    for _, case in zip(range(8), sharp, strict=False):
        result = case.script.compile().solve()["it"]
        caught += FALSE_RISK in kinds_found(case, altered(result, 0.98 * result.risk))
    assert caught >= 5


def test_an_overstated_lower_bound_is_caught():
    """The risk is raised too, so that only the audit's own estimate can contradict the bound."""
    caught = 0
    for case in (estimates.scalar(Script(seed)) for seed in range(30)):
        result = case.script.compile().solve()["it"]
        caught += FALSE_LOWER_BOUND in kinds_found(case, altered(result, 2 * result.risk, 1.3 * result.risk))
    assert caught >= 3


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("target", TARGETS)
def test_a_faulty_backend_gives_a_larger_risk_or_a_solve_error(target, fault):
    honest = solved(BOX + target, "clarabel")
    with faulty_backend(fault):
        try:
            result = solved(BOX + target, "faulty")
        except infsup.SolveError as error:
            assert "faulty" in str(error) or "solver" in str(error)
        else:
            assert result.risk >= honest.risk * (1 - 1e-4) and (result.lower_bound or 0) <= honest.risk


@pytest.mark.parametrize("fault", FAULTS)
def test_auto_goes_round_a_faulty_clarabel(fault):
    text = BOX + "estimate it: x[1]"
    honest = solved(text)
    with faulty_clarabel(fault):
        result = solved(text)
        assert result.risk == pytest.approx(honest.risk, rel=1e-2) and result.lower_bound <= honest.risk
