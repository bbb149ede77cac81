"""The direct method at the edges: scales, shapes, limits and failures."""

import numpy as np
import pytest
import scipy.sparse as sp
from ellitope_designs import (
    BUDGETS,
    as_matrices,
    proved_bracket,
    random_forms,
    random_matrix,
    random_program,
    random_separable,
    solve_as_matrices,
)
from threadpoolctl import threadpool_info, threadpool_limits

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import pack, unpack
from infsup.backends.ellitope.budgets import ConicBudget
from infsup.backends.ellitope.design import Piece
from infsup.backends.ellitope.direct import newton
from infsup.backends.ellitope.direct.schur import Stack
from infsup.backends.ellitope.forms import Forms, Multipliers
from infsup.backends.ellitope.program import EllitopeProgram
from infsup.backends.ellitope.separable import SeparableProgram
from infsup.backends.protocol import Settings, Status


def assert_solves(program, gap=1e-6):
    answer = program.solve_directly(Settings(gap=gap))
    lower, upper = proved_bracket(program, answer)
    assert answer.status is Status.SOLVED
    assert lower * (1 - 1e-8) <= upper <= lower * (1 + gap)
    return answer


def box(A, B, rows=None):
    rows = np.eye(A.shape[1]) if rows is None else rows
    return EllitopeProgram((Piece(A, B, Forms(rows, np.arange(len(rows)))),))


@pytest.mark.parametrize(("gain", "condition"), [(1e-12, 10), (1e-5, 1e12), (1e3, 1e12), (1e8, 1e8), (1e10, 10)])
def test_any_noise_and_conditioning(gain, condition):
    for seed in range(5):
        assert_solves(random_program(np.random.default_rng(seed), gain=gain, condition=condition))
        separable = random_separable(np.random.default_rng(seed), gain=gain, condition=condition)
        lower, upper = proved_bracket(as_matrices(separable), solve_as_matrices(separable, Settings(gap=1e-7)))
        assert upper == pytest.approx(lower, rel=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_a_very_precise_observation_among_rough_ones(seed):
    rng, pieces = np.random.default_rng(seed), []
    A, B = rng.standard_normal((5, 4)), rng.standard_normal((3, 4))
    for centre in rng.standard_normal((2, 4)):
        observed = np.block([[A, A @ centre[:, None]], [np.zeros(4), 1e12]])
        pieces.append(Piece(observed, np.c_[B, B @ centre], Forms(np.eye(5), np.array([0, 0, 1, 1, 2]))))
    assert_solves(EllitopeProgram(tuple(pieces)))


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    A, B, forms = random_program(np.random.default_rng(3)).pieces[0]
    value = assert_solves(EllitopeProgram((Piece(A, B, forms),))).objective
    rescaled = EllitopeProgram((Piece(A / unit, B, Forms(forms.rows / unit, forms.groups)),))
    assert rescaled.solve_directly(Settings(gap=1e-6)).objective == pytest.approx(value * unit**2, rel=2e-6)


def test_sides_of_very_different_lengths():
    lengths = np.geomspace(1e-6, 1e6, 9)
    answer = assert_solves(box(np.eye(9), np.eye(9), np.diag(1 / lengths)))
    assert answer.objective == pytest.approx((lengths**2 / (1 + lengths**2)).sum(), rel=2e-6)


@pytest.mark.parametrize(("m", "k", "n", "slabs"), [(1, 1, 1, 1), (1, 1, 1, 50), (9, 1, 12, 12), (3, 4, 4, 400)])
def test_extreme_shapes(m, k, n, slabs):
    rng = np.random.default_rng(slabs)
    assert_solves(box(*(rng.standard_normal((height, n)) for height in (m, k, slabs))), 1e-7)


def test_repeated_and_empty_constraints():
    rng = np.random.default_rng(0)
    rows = np.vstack([np.eye(4), np.eye(4), -np.eye(4), np.zeros((1, 4))])
    A = rng.standard_normal((4, 4))
    plain = assert_solves(box(A, np.eye(4)))
    assert assert_solves(box(A, np.eye(4), rows)).objective == pytest.approx(plain.objective, rel=2e-6)


@pytest.mark.parametrize("m", [0, 2])
def test_without_information_the_risk_is_the_sets_size(m):
    answer = assert_solves(box(np.zeros((m, 3)), np.diag([1.0, 2, 3])))
    assert answer.objective == pytest.approx(14, rel=2e-6)
    assert answer.H.shape == (m, 3)


@pytest.mark.parametrize(("k", "n"), [(2, 3), (0, 3), (2, 0)])
def test_a_zero_target_has_no_risk(k, n):
    answer = box(np.ones((4, n)), np.zeros((k, n))).solve_directly(Settings())
    assert (answer.status, answer.objective, answer.H.shape) == (Status.SOLVED, 0, (4, k))


def test_a_piece_of_no_dimension_changes_nothing():
    (piece,), (origin,) = (box(np.ones((2, n)), np.ones((1, n))).pieces for n in (3, 0))
    alone, union = (EllitopeProgram(own).solve_directly(Settings()) for own in [(piece,), (origin, piece)])
    assert (union.objective, len(union.priors)) == (pytest.approx(alone.objective), 2)


def denoise_within(constrain):
    """With t <= 1 and further constraints. In unit noise the risk is the largest sum of t / (1 + t)."""
    constraints = ProgramBuilder()
    t = constraints.variable(3)
    constraints.nonnegative(1 - t)
    constrain(constraints, t)
    forms = Forms(np.eye(3), np.arange(3), (), (ConicBudget.of(np.arange(3), constraints),))
    return EllitopeProgram((Piece(np.eye(3), np.eye(3), forms),)).solve_directly(Settings())


@pytest.mark.parametrize(
    ("constrain", "value"),
    [
        pytest.param(lambda program, t: program.second_order(program.variable(), t), 1.5, id="unbounded auxiliary"),
        pytest.param(lambda program, t: program.nonnegative((t[0] - 0.5) * np.array([1, -1])), 4 / 3, id="no interior"),
        pytest.param(lambda program, t: program.zero(t[1]), 1.0, id="a side of no length"),
        pytest.param(lambda program, t: program.zero(t - 0.25), 0.6, id="one point"),
    ],
)
def test_degenerate_budgets(constrain, value):
    answer = denoise_within(constrain)
    assert (answer.status, answer.objective) == (Status.SOLVED, pytest.approx(value, rel=1e-4))


def test_an_empty_budget_is_a_failure():
    assert denoise_within(lambda program, t: program.nonnegative(t - 2)).status is Status.FAILED


@pytest.mark.parametrize("size", [1e-8, 1e8])
def test_a_budget_far_from_unit_size(size):
    constraints = ProgramBuilder()
    constraints.second_order(size, constraints.variable(4))
    forms = Forms(np.sqrt(size) * np.eye(4), np.arange(4), (), (ConicBudget.of(np.arange(4), constraints),))
    answer = EllitopeProgram((Piece(np.eye(4), np.eye(4), forms),)).solve_directly(Settings())
    assert (answer.status, answer.objective) == (Status.SOLVED, pytest.approx(4 / 3, rel=1e-4))


@pytest.mark.parametrize("budget", BUDGETS)
def test_every_early_stop_is_a_true_bracket(budget):
    program = random_program(np.random.default_rng(2), budget, spectral=True)
    value = assert_solves(program).objective
    for settings in Settings(iterations=0), Settings(iterations=1), Settings(iterations=3), Settings(seconds=0):
        answer = program.solve_directly(settings)
        lower, upper = proved_bracket(program, answer)
        assert (answer.status, answer.iterations) == (Status.LIMIT, settings.iterations or 0)
        assert lower <= value <= upper


def test_an_unreachable_gap_ends_with_the_best_point():
    program = random_program(np.random.default_rng(5))
    answer = program.solve_directly(Settings(gap=0.0))
    lower, upper = proved_bracket(program, answer)
    assert answer.iterations < 60
    assert upper <= lower * (1 + 1e-8)


def test_progress_can_interrupt_and_threads_are_restored():
    seen = []

    def interrupt(progress):
        seen.append(progress.done)
        if progress.done == 2:
            raise KeyboardInterrupt

    with threadpool_limits(2):
        before = threadpool_info()
        with pytest.raises(KeyboardInterrupt):
            random_program(np.random.default_rng(0)).solve_directly(Settings(progress=interrupt))
        assert threadpool_info() == before
    assert seen == [0, 1, 2]


def test_a_failed_factorisation_returns_the_point_before_it(monkeypatch):
    def fail(matrix):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(newton, "nudged_cholesky", fail)
    program = random_program(np.random.default_rng(0))
    answer = program.solve_directly(Settings())
    assert answer.status is Status.INACCURATE
    assert proved_bracket(program, answer)[1] == pytest.approx(answer.objective)


@pytest.mark.parametrize("rows", [np.eye(1, 2), np.diag([1.0, 0.0]), np.diag([1.0, np.nan])])
def test_an_unbounded_set_is_a_failure_not_an_exception(rows):
    assert box(np.eye(2), np.eye(2), rows).solve_directly(Settings()).status is Status.FAILED
    separable = SeparableProgram(np.ones(2), np.ones(2), sp.csr_array(rows))
    assert separable.solve_directly(Settings()).status is Status.FAILED


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_schur_complement_is_exact_for_a_nearby_kernel(seed):
    rng, n = np.random.default_rng(seed), 12
    forms = random_forms(rng, n, "box", spectral=True)
    stack, (x, y) = Stack(forms), np.exp(rng.uniform(-8, 4, (2, n)))
    wanted = 1 / (np.outer(x, y) + np.outer(y, x) + 1e-3)
    kernel, complement = stack.pencil(stack.rows, float).schur(wanted)
    matrices = []
    for unit in np.eye(stack.entries):
        blocks = tuple(unpack(unit[block.entries], block.height) for block in stack.blocks)
        matrices.append(pack(forms.combine(Multipliers(unit, blocks)) * np.sqrt(kernel)))
    assert complement == pytest.approx(np.array(matrices) @ np.array(matrices).T)
    assert np.abs(np.log(kernel / wanted)).max() < 1


@pytest.mark.parametrize("family", ["ellipsoid", "box", "smooth"])
def test_work_stays_small_on_a_middling_design(family, monkeypatch):
    n, products = 60, []
    i, rng, apply = np.arange(1.0, n + 1), np.random.default_rng(7), newton.NewtonSystem._apply
    monkeypatch.setattr(newton.NewtonSystem, "_apply", lambda *arguments: products.append(1) or apply(*arguments))
    A, forms = 100 * random_matrix(rng, n, n, 100), Forms(np.diag(i), np.arange(n) * (family == "box"))
    if family == "smooth":
        A = 5 * np.exp(-((i[:, None] - i) ** 2) / 8)
        forms = Forms(np.vstack([np.eye(n), 8 * np.diff(np.eye(n), axis=0)]), np.arange(2 * n - 1))
    answer = assert_solves(EllitopeProgram((Piece(A, np.eye(n), forms),)), 1e-4)
    assert answer.iterations <= 14
    assert len(products) <= 150
