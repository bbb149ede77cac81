"""What every conic backend must do."""

import copy
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import scipy.sparse as sp
from conic_programs import MIXTURES, infeasible, objective, outside, planted, residuals, unbounded

from infsup.backends.adapters import solvers
from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, ConicProgram, ConicSize, Kind
from infsup.backends.protocol import Settings, Status
from infsup.backends.registry import find

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["clarabel", "cvxpy", "cvxpy:SCS", "picos", "picos:cvxopt", "picos:qics"]


@pytest.fixture(params=NAMES)
def backend(request, capfd):
    if "qics" in request.param and not find_spec("qics"):
        pytest.skip("QICS is not installed")
    handler = signal.getsignal(signal.SIGINT)
    yield find(request.param)
    assert signal.getsignal(signal.SIGINT) is handler
    assert capfd.readouterr() == ("", "")


def solve(backend, program, **settings):
    if reason := backend.refusal(program.size):
        assert "exponential" in reason
        assert backend.solve(program, Settings()).message == reason
        pytest.skip(reason)
    return backend.solve(program, Settings(**settings))


def assert_optimal(backend, program, value):
    outcome = solve(backend, program)
    assert outcome.status in (Status.SOLVED, Status.INACCURATE), outcome.message
    assert (outcome.x.shape, outcome.z.shape) == (program.c.shape, program.b.shape)
    assert objective(program, outcome.x) == pytest.approx(value, rel=1e-5, abs=1e-5)
    assert outcome.objective == pytest.approx(value, rel=1e-5, abs=1e-5)
    assert max(residuals(program, outcome).values()) < 3e-4 * (1 + np.abs(program.c).max(initial=0)), residuals(
        program, outcome
    )
    return outcome


@pytest.mark.parametrize("squares", [0, 3])
@pytest.mark.parametrize("mixture", MIXTURES)
def test_primal_and_dual_are_optimal(backend, mixture, squares):
    assert_optimal(backend, *planted(MIXTURES[mixture], seed=1, squares=squares))


def test_a_known_answer_with_its_multipliers(backend):
    builder = ProgramBuilder()
    x = builder.variable(2)
    total, floor = builder.zero(x.sum() - 1), builder.nonnegative(x - 0.25)
    outcome = assert_optimal(backend, builder.minimise(0.0, squares=x - np.array([3.0, 0.0])), 2.25**2 + 0.25**2)
    assert outcome.status is Status.SOLVED
    assert outcome[x] == pytest.approx([0.75, 0.25], abs=1e-4)
    assert outcome.dual(total) == pytest.approx([-4.5], abs=1e-3)
    assert outcome.dual(floor) == pytest.approx([0, 5], abs=1e-3)


@pytest.mark.parametrize("mixture", MIXTURES)
def test_infeasible_comes_with_a_certificate(backend, mixture):
    program = infeasible(MIXTURES[mixture])
    outcome = solve(backend, program)
    assert outcome.status is Status.INFEASIBLE
    assert outcome.x is None
    assert program.b @ outcome.z < 0
    z = outcome.z / -(program.b @ outcome.z)
    assert np.abs(program.A.T @ z).max() < 1e-5
    assert outside(program.cones, z, dual=True) < 1e-5


@pytest.mark.parametrize("mixture", MIXTURES)
def test_unbounded(backend, mixture):
    assert solve(backend, unbounded(MIXTURES[mixture])).status is Status.UNBOUNDED


@pytest.mark.parametrize("limit", [{"iterations": 2}, {"seconds": 1e-9}], ids=str)
@pytest.mark.parametrize("mixture", ["symmetric", "no matrices"])
def test_a_limit_keeps_the_point(backend, mixture, limit):
    if "qics" in backend.name and "seconds" in limit:
        pytest.skip("PICOS rounds a time limit up to whole seconds")
    program, _ = planted(MIXTURES[mixture])
    outcome = solve(backend, program, **limit)
    assert outcome.status is Status.LIMIT
    if "SCS" not in backend.name:  # whose early iterates need not be points at all
        assert np.isfinite(outcome.x).all() and np.isfinite(outcome.z).all()


def dependent_columns(A):
    A[:, 1], A[:, 2] = 3 * A[:, 0], 0
    return A


def dependent_equalities(A):
    A[1], A[2], A[3] = 2 * A[0], 0, A[4] - A[0]
    return A


def constant_cone(A):
    A[-4:] = 0
    return A


DEGENERATE = {
    "dependent columns": {"shape": dependent_columns},
    "dependent equalities": {"shape": dependent_equalities},
    "a cone with no variable": {"shape": constant_cone},
    "no entries": {"shape": np.zeros_like},
    "no variables": {"variables": 0},
    "more variables than rows": {"variables": 50},
}


@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("mixture", ["symmetric", "no matrices"])
def test_degenerate_programs(backend, mixture, case):
    cones = (Cones(Kind.ZERO, 1, 5), *MIXTURES[mixture])
    assert_optimal(backend, *planted(cones, **DEGENERATE[case]))


@pytest.mark.parametrize(("variables", "squares"), [(0, 0), (3, 0), (3, 2), (3, 5), (150, 1)])
def test_no_constraints(backend, variables, squares):
    assert_optimal(backend, *planted((), variables=variables, squares=squares))


@pytest.mark.parametrize("floor", [0.0, 1.0])
def test_a_program_in_standard_form(backend, floor):
    builder = ProgramBuilder()
    x = builder.variable(3)
    builder.nonnegative(x - floor)
    builder.zero(x.sum() - 4)
    assert_optimal(backend, builder.minimise(np.array([1.0, 2.0, 3.0]) @ x), 4 + 3 * floor)


def test_a_variable_that_only_the_objective_has(backend):
    builder = ProgramBuilder()
    x = builder.variable(2)
    builder.nonnegative(x[:1])
    assert solve(backend, builder.minimise(x.sum())).status is Status.UNBOUNDED
    builder.nonnegative(-1 - x[:1])
    assert solve(backend, builder.minimise(x[:1])).status is Status.INFEASIBLE


@pytest.mark.parametrize(
    "run", [Cones(Kind.ZERO, 1, 3), Cones(Kind.SECOND_ORDER, 3, 1), Cones(Kind.SEMIDEFINITE, 2, 1)]
)
def test_a_false_constant_constraint(backend, run):
    program = ConicProgram(np.zeros(0), sp.csc_array((3, 0)), np.array([1.0, 2.0, 1.0]), (run,))
    assert solve(backend, program).status is Status.INFEASIBLE


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("field", ["c", "A", "b", "F", "offset"])
def test_numbers_that_are_not_finite_fail(backend, field, bad):
    program, _ = planted(MIXTURES["nonnegative"], squares=2)
    outcome = solve(backend, replace(program, **{field: getattr(program, field) * bad}))
    assert (outcome.status, outcome.x, outcome.z) == (Status.FAILED, None, None)
    assert "NaN" in outcome.message


def test_arrays_that_do_not_fit_fail(backend):
    program, _ = planted(MIXTURES["nonnegative"], variables=5)
    for wrong in (replace(program, b=program.b[1:]), replace(program, A=program.A.tocsr())):
        assert solve(backend, wrong).status is Status.FAILED


def test_the_program_is_left_alone(backend):
    program, _ = planted(MIXTURES["symmetric"], squares=2)
    before = copy.deepcopy(program)
    solve(backend, program)
    for field in ("c", "b", "A", "F"):
        assert (getattr(program, field) != getattr(before, field)).sum() == 0


def test_several_threads_at_once(backend):
    cases = [planted(MIXTURES["symmetric"], seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda case: backend.solve(case[0], Settings()), cases))
    assert [outcome.objective for outcome in outcomes] == pytest.approx([value for _, value in cases], rel=1e-5)


def long_program():
    return planted((Cones(Kind.SEMIDEFINITE, 24, 1),), variables=40)[0]


def test_a_long_solve_shows_progress(backend, monkeypatch):
    monkeypatch.setattr(solvers, "_TICK_SECONDS", 1e-3)
    seen = []
    assert solve(backend, long_program(), progress=seen.append).x is not None
    assert seen


def test_an_interrupt_in_the_callback_is_raised(backend, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(solvers, "_TICK_SECONDS", 1e-3)
    with pytest.raises(KeyboardInterrupt):
        solve(backend, long_program(), progress=interrupt)


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("name", [*NAMES[:-1], "picos:ecos"])
def test_ctrl_c_stops_a_solve(name, monkeypatch):
    monkeypatch.setattr(solvers, "_TICK_SECONDS", 0.02)
    backend, heard = find(name), []
    cones = (Cones(Kind.SECOND_ORDER, 400, 2),) if "ecos" in name else (Cones(Kind.SEMIDEFINITE, 40, 1),)
    backend.solve(planted(MIXTURES["nonnegative"])[0], Settings())  # so that no import is interrupted
    program, threads = planted(cones, variables=300)[0], threading.active_count()

    def press(_):
        if not heard:  # again and again, since SCS forgets a signal that comes while it sets up
            os.kill(os.getpid(), signal.SIGINT)

    def hear(*_):
        heard.append(True)
        if len(heard) == 1:
            raise KeyboardInterrupt

    handler = signal.signal(signal.SIGINT, hear)
    try:
        with pytest.raises(KeyboardInterrupt):
            backend.solve(program, Settings(tolerance=1e-15, seconds=10, progress=press))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert heard
    assert threading.active_count() <= threads


def test_cost_grows_with_size(backend):
    sizes = [ConicSize(n * n, (Cones(Kind.SEMIDEFINITE, n, 1),), n**3) for n in (10, 100, 10**6)]
    small, large, huge = map(backend.cost, sizes)
    assert 0 < small.seconds < large.seconds < huge.seconds < np.inf
    assert 0 < small.bytes < large.bytes < 1e14 < huge.bytes < np.inf
