"""Each set's formula is compared with a direct test of membership, at random points on both sides."""

import numpy as np
import pytest
import scipy.sparse as sp
from language_support import errors_of, holds, model

from infsup.dsl import constraints
from infsup.model.affine import Space
from infsup.model.formulas import Equality, Hull, Inequality, Semidefinite, count_pieces
from infsup.model.operators import dense

norm = np.linalg.norm
S, R = np.array([[2.0, 1], [1, 1]]), np.array([[1.0, 1], [0, 2]])

SETS = {
    "box(-1, [1, inf])": lambda v: v.min() >= -1 and v[0] <= 1,
    "ball(2, radius = 1.5, p = 3)": lambda v: norm(v, 3) <= 1.5,
    "box(0, 1) & ball(2)": lambda v: v.min() >= 0 and norm(v) <= 1,
    "box(0, 1) + [0, -1]": lambda v: 0 <= v[0] <= 1 and -1 <= v[1] <= 0,
    "{u in reals(2): u in box(-1, 0.5)}": lambda v: v.min() >= -1 and v.max() <= 0.5,
    "ellipsoid(S)": lambda v: v @ S @ v <= 1,
    "ellitope([S, diag([0, 0.8])])": lambda v: v @ S @ v <= 1 and 0.8 * v[1] ** 2 <= 1,
    "spectratope([[eye(2), [[0, 1], [1, 0]]]])": lambda v: norm(v, 1) <= 1,
    "ball(2) + [1, 0]": lambda v: norm(v - [1, 0]) <= 1,
    "[1, 0] - 2 * box(0, [1, 1])": lambda v: -1 <= v[0] <= 1 and -2 <= v[1] <= 0,
    "ball(2) * [2, 1] / 2": lambda v: norm(v * [1, 2]) <= 1,
    "preimage(R, ball(2))": lambda v: norm(R @ v) <= 1,
    "preimage([1, 1], box(0, 1))": lambda v: 0 <= v.sum() <= 1,
    "product(box(0, 1), ball(1))": lambda v: 0 <= v[0] <= 1 and abs(v[1]) <= 1,
    "ball(2) & box(0, [2, 2]) | ball(2, p = inf) - 1": lambda v: (
        (norm(v) <= 1 and v.min() >= 0) or abs(v + 1).max() <= 1
    ),
    "{u in ball(2, 2): abs(u[0]) <= u[1] or u[1] <= -1}": lambda v: norm(v) <= 2 and (abs(v[0]) <= v[1] or v[1] <= -1),
    "{u in reals(2): u in {w in reals(2): norm(w - 1) <= u[0]}} - 1": lambda v: norm(v) <= v[0] + 1,
    "{u in reals(2): any(u[k] >= 1 for k in range(2))}": lambda v: v.max() >= 1,
}
SETS_WITH_AUXILIARIES = {
    "R @ box(0, [1, 1])": lambda v: np.linalg.solve(R, v).min() >= 0 and np.linalg.solve(R, v).max() <= 1,
    "box(0, [1, 1]) + box([-1, 0], 0.5)": lambda v: -1 <= v[0] <= 1.5 and 0 <= v[1] <= 1.5,
    "product(U, U)": lambda v: abs(v).max() <= 1,
}


def problem_of(text):
    preamble = "param S\nparam R\nlet U = {u in reals(): u in [1, -1] @ box(0, [1, 1])}\n"
    return model(f"{preamble}signal x in {text}", S=S, R=R)


@pytest.mark.parametrize("text", [*SETS, *SETS_WITH_AUXILIARIES])
def test_membership(text):
    problem, contains = problem_of(text), {**SETS, **SETS_WITH_AUXILIARIES}[text]
    points = np.random.default_rng(1).uniform(-1.7, 1.7, (40, 2))
    expected = [bool(contains(point)) for point in points]
    assert [holds(problem.known, {problem.signals[0].variable: point}) for point in points] == expected
    assert any(expected) and not all(expected)
    has_auxiliary = any(variable.role == "auxiliary" for variable in constraints.variables(problem.known))
    assert has_auxiliary == (text in SETS_WITH_AUXILIARIES)


def test_an_ellitope_with_a_set_of_bounds():
    problem = problem_of("ellitope([S, eye(2)], T = simplex(2))")
    [t] = [variable for variable in constraints.variables(problem.known) if variable.role == "auxiliary"]
    v = np.array([0.3, 0.2])
    for bounds in ([0.35, 0.65], [0.33, 0.67], [0.88, 0.12], [0.5, 0.6]):
        expected = v @ S @ v <= bounds[0] and v @ v <= bounds[1] and sum(bounds) == 1
        assert holds(problem.known, {problem.signals[0].variable: v, t: np.array(bounds)}) == expected


@pytest.mark.parametrize(
    ("text", "size"), [("symmetric(3)", 6), ("hermitian(3)", 9), ("density(2)", 4), ("complex(2)", 4)]
)
def test_structured_signals_have_orthonormal_coordinates(text, size):
    [signal] = (problem := problem_of(text)).signals
    basis = dense(Space([signal.variable]).matrix(signal.expression))
    np.testing.assert_allclose(basis.T @ basis, np.eye(size), atol=1e-15)
    value = signal.expression.at({signal.variable: np.arange(1.0, size + 1)})
    assert value.ndim == 1 or (value == value.conj().T).all()
    assert sum(leaf.expression.rows for leaf in constraints.leaves(problem.known) if isinstance(leaf, Equality)) == (
        text == "density(2)"
    )


def test_a_general_matrix_is_made_symmetric_but_rounding_adds_no_constraint():
    general = model("signal M in reals(3, 3)\nassume M in psd(3)").known
    assert [(type(part), part.expression.rows) for part in general.parts] == [(Equality, 3), (Semidefinite, 9)]
    congruent = model("let A = randn(4, 3)\nsignal M in symmetric(3)\nassume eye(4) - A @ M @ A.T in psd(4)").known
    assert isinstance(congruent, Semidefinite)


def test_infinite_bounds_are_dropped():
    known = model("signal x in box([0, -inf, -inf], inf)\nassume norm(x) <= inf").known
    assert isinstance(known, Inequality) and known.expression.shape == (1,)


def test_points_and_hulls():
    assert count_pieces(model("signal x in product(points([1, 2, 3]), points([[0, 1], [1, 0]]))").known) == 6
    first, second = model("let H = hull(ball(2) | ball(2) + 3)\nsignal x in H\nsignal y in H").known.parts
    assert isinstance(first, Hull) and count_pieces(first.formula) == 2
    assert first.element.terms.keys().isdisjoint(second.element.terms)


def forms(size):
    rng = np.random.default_rng(2)
    steps, thin = np.diff(np.eye(size), axis=0), rng.normal(size=(3, size))
    bends, units = np.diff(steps, axis=0), np.geomspace(1e-9, 1e9, size)
    yield steps.T @ steps, size - 1
    yield bends.T @ bends + np.eye(size), size
    yield bends.T @ bends, size - 2
    yield thin.T @ thin * np.outer(units, units), 3
    yield np.diag(np.arange(size) % 2.0), size // 2
    yield np.pad(S, (0, size - 2)), 2


@pytest.mark.parametrize("stored", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("form", "rank"), list(forms(12)))
def test_forms_are_factored_at_their_rank(form, rank, stored):
    problem = model("param S\nsignal x in ellipsoid(S)", S=stored(form))
    [variable] = problem.known.expression.terms
    factor = dense(variable.atom.argument.terms[problem.signals[0].variable].matrix())
    scales = np.sqrt(np.where(form.diagonal() > 0, form.diagonal(), 1))
    np.testing.assert_allclose((factor.T @ factor - form) / np.outer(scales, scales), 0, atol=1e-13)
    assert len(factor) == rank


def noise_of(keyword, value, mean="x"):
    text = f"param V\nsignal x in reals(2)\nobserve y ~ gaussian({mean}, {keyword} = V)"
    return model(text, V=np.array(value)).observations[0].scheme.noise


def test_noise_is_brought_to_one_form():
    assert noise_of("sigma", [0, 3]).value.tolist() == [0, 9]
    assert noise_of("cov", [[1, 0], [0, 0]]).value.tolist() == [1, 0]
    assert noise_of("precision", [[4, 0], [0, 2]]).value.tolist() == [0.25, 0.5]
    assert noise_of("sigma", 2, "1j * x").value.tolist() == [2, 2, 2, 2]
    assert noise_of("var", [1, 2], "x[0]").value.tolist() == [1, 2]
    np.testing.assert_allclose(noise_of("precision", S).value, np.linalg.inv(S))
    np.testing.assert_allclose(noise_of("cov", S, "1j * x").value, np.kron(np.eye(2), S) / 2)


@pytest.mark.parametrize("units", [(1, 1), (1e-9, 1e-9), (1e-9, 1e9)])
def test_covariances_are_judged_without_regard_to_units(units):
    scale = np.outer(units, units)
    nearly = noise_of("cov", scale * [[1, 0.5], [0.5 + 1e-9, 1]]).value
    assert (nearly == nearly.T).all() and nearly[0, 1] == pytest.approx(0.5 * scale[0, 1])
    np.testing.assert_allclose(noise_of("cov", scale).value, scale)
    text = "param V\nsignal x in reals(2)\nobserve y ~ gaussian(x, cov = V)"
    assert "not symmetric" in str(errors_of(text, params={"V": scale * [[1, 0.8], [0.1, 1]]}))
    assert "not positive semidefinite" in str(errors_of(text, params={"V": scale * [[1, -1.01], [-1.01, 1]]}))
