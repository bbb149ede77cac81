"""The ellitope design, solved directly and in conic form, against closed forms and an inequality typed by hand."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from ellitope_designs import BUDGETS, as_matrices, proved_bracket, random_program, random_separable, solve_as_matrices

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Kind
from infsup.backends.ellitope.budgets import Ball, ConicBudget
from infsup.backends.ellitope.design import Piece, dual_bound
from infsup.backends.ellitope.forms import Block, Forms
from infsup.backends.ellitope.program import EllitopeProgram
from infsup.backends.ellitope.separable import SeparableProgram
from infsup.backends.ellitope.shapes import EllitopeShape, FormsShape, SeparableShape
from infsup.backends.protocol import Settings, Status
from infsup.backends.registry import find

TIGHT = Settings(gap=1e-7)
STEPS = np.tril(np.ones((3, 3)))


def directly(program):
    return program.solve_directly(TIGHT)


def by_clarabel(program):
    conic, back = program.conic()
    return back(find("clarabel").solve(conic, Settings()))


def single(A, rows, groups, B=None, **more):
    return EllitopeProgram((Piece(A, np.eye(A.shape[1]) if B is None else B, Forms(rows, np.array(groups), **more)),))


def reference_cases():
    i = np.arange(1.0, 5)
    image = np.array([[1.0, 0], [1, 1], [0, 2]])
    noise = np.linalg.cholesky(0.5 ** np.abs(i[:3, None] - i[:3]) / 4)
    sides = Block(sp.eye_array(6, format="csr"), 2), Block(np.eye(6)[[0, 3, 1, 4, 2, 5]], 3)
    yield single(2 * np.eye(4), np.diag(i), [0] * 4), 0.25
    yield single(np.eye(3), np.diag(1 / i[:3]), range(3)), 2.2
    yield single(np.eye(4), np.eye(4), range(4), budgets=(Ball(np.arange(4), 4),)), 4 / 3
    yield single(2 * STEPS, np.eye(3), range(3)), 0.855208
    yield single(2 * STEPS, np.vstack([np.eye(3), np.diag(np.sqrt(i[:3]) / 2)]), [0, 1, 2, 3, 3, 3]), 0.752487
    yield single(np.linalg.solve(noise, STEPS @ image), np.eye(2), range(2), B=image), 0.353819
    yield single(2 * np.eye(6), np.zeros((0, 6)), np.zeros(0, int), blocks=sides), 6 / 7


@pytest.mark.parametrize("solve", [directly, by_clarabel])
@pytest.mark.parametrize(("program", "value"), list(reference_cases()))
def test_reference_cases(solve, program, value):
    answer = solve(program)
    assert proved_bracket(program, answer, 1e-6) == pytest.approx((value, value), abs=1e-6)
    assert dual_bound(program.pieces, answer.priors) == pytest.approx(value, abs=1e-6)


def typed_by_hand(program):
    import cvxpy as cp

    H, worst = cp.Variable((len(program.pieces[0].A), len(program.pieces[0].B))), cp.Variable()
    constraints = []
    for A, B, forms in program.pieces:
        rows, weights = sp.csr_array(forms.rows).toarray(), cp.Variable(forms.count, nonneg=True)
        S = rows.T @ cp.diag(weights[forms.groups]) @ rows
        for k, block in enumerate(forms.blocks, forms.row_groups):
            matrix = cp.Variable((block.height, block.height), PSD=True)
            S = S + block.entries.T @ cp.kron(matrix, np.eye(block.width)) @ block.entries
            constraints.append(cp.trace(matrix) <= weights[k])
        power = forms.budgets[0].p / (forms.budgets[0].p - 2) if forms.budgets else 1
        D = B - H.T @ A
        constraints += [cp.bmat([[S, D.T], [D, np.eye(len(B))]]) >> 0, cp.pnorm(weights, power) <= worst]
    return cp.Problem(cp.Minimize(worst + cp.sum_squares(H)), constraints).solve(solver="CLARABEL")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_the_inequality_typed_into_cvxpy(seed):
    kinds = {"budget": ("box", "ball")[seed % 2], "spectral": seed % 3 == 1, "pieces": 1 + (seed % 4 > 1)}
    program = random_program(np.random.default_rng(seed), largest=4, **kinds)
    assert directly(program).objective == pytest.approx(typed_by_hand(program), rel=2e-5)


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize(("spectral", "pieces"), [(False, 1), (True, 1), (False, 2), (True, 3)])
def test_both_routes_prove_the_same_value(budget, spectral, pieces):
    for seed in range(3):
        program = random_program(np.random.default_rng([seed, pieces]), budget, spectral, pieces)
        answer = directly(program)
        lower, upper = proved_bracket(program, answer)
        assert answer.status is Status.SOLVED
        assert lower * (1 - 1e-9) <= upper <= lower * (1 + TIGHT.gap)
    conic = by_clarabel(program)
    assert (conic.objective, dual_bound(program.pieces, conic.priors)) == pytest.approx((upper, upper), rel=1e-4)


@pytest.mark.parametrize("budget", BUDGETS)
def test_separable_designs_prove_the_value_of_their_matrices(budget):
    for seed in range(5):
        program = random_separable(np.random.default_rng(seed), budget)
        lower, upper = proved_bracket(as_matrices(program), solve_as_matrices(program, TIGHT))
        assert lower * (1 - 1e-9) <= upper <= lower * (1 + TIGHT.gap)
        conic = by_clarabel(program)
        assert (conic.objective, program.dual_bound(conic.priors[0])) == pytest.approx((upper, upper), rel=1e-4)


def test_a_long_ellipsoid_has_pinskers_risk():
    from scipy.optimize import brentq

    i = np.arange(1.0, 20_001)
    gain = 1e3 / np.sqrt(i)
    level = brentq(lambda level: (i * (1 - level * i).clip(0) / gain**2).sum() - level, 1e-9, 1, xtol=1e-15)
    weights = (1 - level * i).clip(0)
    answer = SeparableProgram(gain, np.ones(i.size), sp.csr_array(i[None] ** 2)).solve_directly(TIGHT)
    assert answer.objective == pytest.approx((weights / gain**2).sum(), rel=2e-7)
    assert answer.H * gain == pytest.approx(weights, abs=1e-2)


@pytest.mark.parametrize("budget", ["box", "ball", "polytope"])
def test_many_separable_groups_are_solved_sparsely(budget):
    rng, n = np.random.default_rng(0), 3000
    i = np.arange(1.0, n + 1)
    forms = sp.vstack([sp.diags_array(i), sp.csr_array([np.sqrt(i), i**2 / 1e3])], format="csr")
    constraints = ProgramBuilder()
    constraints.nonnegative(1 - constraints.variable(2).sum())
    budgets = {
        "box": (),
        "ball": (Ball(np.arange(n), 5),),
        "polytope": (ConicBudget.of(n + np.arange(2), constraints),),
    }
    program = SeparableProgram(100 / np.sqrt(i), rng.standard_normal(n), forms, budgets[budget])
    answer = program.solve_directly(Settings())
    scalars, variances = answer.multipliers[0].scalars, answer.priors[0].V ** 2
    used = forms @ variances
    cost, gauge = {
        "box": (scalars.sum(), used.max()),
        "ball": (np.linalg.norm(scalars[:n], 5 / 3) + scalars[n:].sum(), max(np.linalg.norm(used[:n], 2.5), *used[n:])),
        "polytope": (scalars[:n].sum() + scalars[n:].max(), max(used[:n].max(), used[n:].sum())),
    }[budget]
    assert gauge <= 1 + 1e-9
    assert ((program.b - answer.H * program.a) ** 2 <= scalars @ forms * (1 + 1e-9)).all()
    assert cost + answer.H @ answer.H <= (1 + 1e-4) * (program.b**2 / (1 / variances + program.a**2)).sum()


def segments(A, B, lengths):
    columns = zip(A.T, B.T, lengths, strict=True)
    return tuple(Piece(a[:, None], b[:, None], Forms(np.array([[1 / c]]), np.zeros(1, int))) for a, b, c in columns)


@pytest.mark.parametrize("solve", [directly, by_clarabel])
def test_denoising_the_l1_ball_by_its_vertices(solve):
    n, sigma = 12, 0.3
    program = EllitopeProgram(segments(np.eye(n) / sigma, np.eye(n), np.ones(n)))
    value = n * sigma**2 / (1 + n * sigma**2)
    assert proved_bracket(program, solve(program), 1e-6) == pytest.approx((value, value), rel=1e-6)
    assert Kind.SEMIDEFINITE not in {run.kind for run in program.conic()[0].cones + program.shape.conic_size().cones}


@pytest.mark.parametrize(("count", "solid"), [(1, False), (5, False), (300, False), (4, True)])
def test_segments_alone_and_beside_an_ellipsoid(count, solid):
    rng = np.random.default_rng(count)
    A, B, ends = rng.standard_normal((3, 4)), rng.standard_normal((2, 4)), rng.standard_normal((4, count))
    pieces = segments(A @ ends, B @ ends, rng.uniform(-2, 2, count))
    program = EllitopeProgram(pieces[:2] + (Piece(A, B, Forms(np.eye(4), np.zeros(4, int))),) * solid + pieces[2:])
    lower, upper = proved_bracket(program, directly(program))
    assert upper == pytest.approx(lower, rel=TIGHT.gap)
    assert proved_bracket(program, by_clarabel(program), 1e-6) == pytest.approx((upper, upper), rel=1e-5)


def test_a_separable_conic_form_has_no_matrix_cone():
    program = random_separable(np.random.default_rng(1), "box")
    assert {run.kind for run in program.conic()[0].cones} == {Kind.NONNEGATIVE, Kind.SECOND_ORDER}


def test_tall_matrices_do_not_enlarge_the_inequality():
    rng = np.random.default_rng(0)
    program = single(rng.standard_normal((500, 3)), np.eye(3), range(3), B=rng.standard_normal((400, 3)))
    assert max(run.side for run in program.conic()[0].cones) == 6
    assert pytest.approx(directly(program).H, abs=1e-4) == by_clarabel(program).H


@pytest.mark.parametrize("seed", range(8))
def test_shapes_predict_the_conic_form(seed):
    rng = np.random.default_rng(seed)
    for program in random_program(rng, BUDGETS[seed], seed % 2, 1 + seed % 3), random_separable(rng, BUDGETS[seed]):
        predicted, built = program.shape.conic_size(), program.conic()[0].size
        matrices = [sum(run.rows for run in size.cones if run.kind is Kind.SEMIDEFINITE) for size in (predicted, built)]
        assert matrices[0] == matrices[1]
        assert built.variables <= predicted.variables <= 2 * built.variables
        assert built.nonzeros <= 2 * predicted.nonzeros


def test_sizes_past_any_memory_are_predicted_without_allocating():
    n = 10**6
    assert EllitopeShape(n, n, (FormsShape(n, n, n),)).cost().bytes > 8 * n**2
    assert SeparableShape(n, n, n).cost().bytes < 4e9


def test_programs_and_answers_pickle():
    program = random_program(np.random.default_rng(0), "mixed", spectral=True)
    copy, answer = pickle.loads(pickle.dumps((program, directly(program))))
    assert directly(copy).objective == pytest.approx(answer.objective)
