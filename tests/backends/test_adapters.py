"""What is particular to one adapter, or to the layer that they share."""

import numpy as np
import pytest
from conic_programs import MIXTURES, planted

from infsup.backends.adapters import solvers
from infsup.backends.adapters.base import Adapter
from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.protocol import Cost, Outcome, Settings, Status
from infsup.backends.registry import find


class Faulty(Adapter):
    name = "faulty"

    def __init__(self, behaviour):
        self.behaviour = behaviour

    def cost(self, size):
        return Cost(0, 0)

    def attempt(self, program, settings):
        if isinstance(self.behaviour, BaseException):
            raise self.behaviour
        return self.behaviour


class PanicException(BaseException):
    pass


@pytest.mark.parametrize(
    "behaviour",
    [
        PanicException("bounds"),
        MemoryError(),
        Outcome(Status.SOLVED),
        Outcome(Status.SOLVED, np.r_[np.nan], np.ones(1)),
    ],
)
def test_a_fault_is_an_outcome_with_no_point(behaviour):
    outcome = Faulty(behaviour).solve(planted(MIXTURES["zero"])[0], Settings())
    assert (outcome.status, outcome.x, outcome.z) == (Status.FAILED, None, None)
    assert outcome.message


def test_clarabel_does_not_call_a_huge_bound_unbounded():
    builder = ProgramBuilder()
    x = builder.variable()
    builder.nonnegative(1e21 - x)
    assert find("clarabel").solve(builder.minimise(-x), Settings()).status is Status.FAILED


@pytest.mark.parametrize(("side", "measured"), [(60, 0.18e9), (100, 1.3e9), (120, 2.7e9)])
def test_clarabel_memory_errs_high(side, measured):
    size = ConicSize(side, (Cones(Kind.SEMIDEFINITE, side, 1),), side * side)
    assert measured < find("clarabel").cost(size).bytes < 2 * measured


def test_picos_names_the_extra_that_it_lacks(monkeypatch):
    monkeypatch.setattr(solvers, "find_spec", lambda module: None if module == "qics" else module)
    assert "infsup[qics]" in find("picos").refusal(planted(MIXTURES["all"])[0].size)
    assert find("picos").refusal(planted(MIXTURES["no matrices"])[0].size) is None
    assert find("picos").refusal(planted(MIXTURES["symmetric"])[0].size) is None


def test_picos_outlives_a_breakdown_of_cvxopt(monkeypatch):
    import cvxopt.solvers

    conelp = cvxopt.solvers.conelp

    def fragile(*arguments, **options):
        if cvxopt.solvers.options["feastol"] < 1e-7:
            raise ValueError("math domain error")
        return conelp(*arguments, **options)

    monkeypatch.setattr(cvxopt.solvers, "conelp", fragile)
    program, value = planted(MIXTURES["symmetric"])
    outcome = find("picos:cvxopt").solve(program, Settings())
    assert outcome.status is Status.INACCURATE
    assert outcome.objective == pytest.approx(value, rel=1e-4)


def test_picos_turns_to_another_solver(monkeypatch):
    import ecos.ecos

    monkeypatch.setattr(ecos.ecos, "solve", lambda **_: 1 / 0)
    program, value = planted(MIXTURES["second-order"])
    outcome = find("picos").solve(program, Settings())
    assert outcome.message.startswith("CVXOPT")
    assert outcome.objective == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("name", ["cvxpy:ECOS", "cvxpy:CVXOPT", "cvxpy:HIGHS", "cvxpy:OSQP", "picos:ecos"])
def test_other_solvers_behind_the_libraries(name):
    try:
        backend = find(name)
    except LookupError as error:
        pytest.skip(str(error))
    program, value = planted(MIXTURES["nonnegative"] + MIXTURES["zero"], variables=10)
    assert backend.solve(program, Settings()).objective == pytest.approx(value, rel=1e-5)
    assert "takes no" in backend.refusal(planted(MIXTURES["all"])[0].size)
