"""Each expression is evaluated on constants, on sparse constants and on signals, and compared with NumPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse as sp
from language_support import model

from infsup.dsl import evaluate
from infsup.dsl.checker import Checker
from infsup.dsl.inputs import Inputs
from infsup.model.affine import Affine
from infsup.model.errors import Source
from infsup.model.operators import dense, real_coordinates
from infsup.model.table import Table

rng = np.random.default_rng(0)
x, X, W = rng.normal(size=6), rng.normal(size=(4, 6)), rng.normal(size=(2, 3, 4))
z, Z = (rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in (6, (4, 6)))
A, B, k, K = (rng.normal(size=shape) for shape in ((3, 4), (6, 6), 4, (3, 2)))
C, G = A + 1j * A[::-1], rng.normal(size=(5000, 4))
t, S = np.array([0, 0.5, 2, 2.25, 4, 7]), B @ B.T
SIGNALS = {"x": x, "X": X, "W": W, "z": z, "Z": Z}
KNOWN = {"A": A, "B": B, "C": C, "G": G, "k": k, "K": K, "t": t, "S": S}


def simulated(step, entry, readout, inputs, state):
    outputs = []
    for row in inputs:
        state = step @ state + entry @ row
        outputs.append(readout @ state)
    return np.array(outputs)


def second_derivative(values, grid):
    return np.array([2 * np.polyfit(grid[i : i + 3], values[i : i + 3], 2)[0] for i in range(len(grid) - 2)])


SAME_AS_NUMPY = [
    *("x + 1", "2 - x", "-x / 4", "t * x - x", "X + x", "X * t", "X / (t + 1)", "x[:, None] - x[None, :]", "+X - -X"),
    *("A @ X", "X @ B", "X @ t", "k @ X", "t @ x", "x @ B", "B @ x", "X.T @ k", "W @ A.T", "K.T @ W", "W @ k", "G @ X"),
    *("C @ X", "C @ Z", "A @ Z", "Z @ B", "G @ Z", "(1j * G) @ Z", "2j * z + x", "z / (1 + 2j)", "Z.T", "W.T", "x.T"),
    *("x[2]", "x[-1]", "x[1:4]", "x[::-2]", "x[9:]", "x[[0, 3, 3, -1]]", "x[t > 1]", "x[None]", "z[[1, 2]]", "X[1]"),
    *("X[:, 2]", "X[1, 2]", "X[1:, ::2]", "X[[0, 2], [1, 5]]", "X[:, t < 2]", "X[k > 0]", "X[None, 1]", "W[..., 1]"),
    *("W[1, :, [0, 2]]", "X[(1, 2)]", "X[X0 > 0]", "X[[[0], [2]], [1, 3]]", "Z[1:3, 0]", "X[:, None, :]", "X[[2, 0]]"),
    *("2 ** 3 ** 2 * x", "-2 ** 2 * x", "2 ** -1 * x", "X[k > 0, 1]", "X[-1, [2, 3]]", "X[:0]", "X * X0 + X0"),
]
CASES = {
    **{text: eval(text, {**SIGNALS, **KNOWN, "X0": X}) for text in SAME_AS_NUMPY},
    "sum(X)": X.sum(),
    "sum(W, axis = 1)": W.sum(1),
    "sum(X, axis = 1)": X.sum(1),
    "sum(Z, axis = -2)": Z.sum(0),
    "sum(x[0])": x[0],
    "mean(X, axis = 0)": X.mean(0),
    "x - mean(x)": x - x.mean(),
    "sum(j * X[j] for j in range(4))": np.arange(4) @ X,
    "sum([X[j] for j in range(4)])": X.sum(),
    "[x[i] - x[j] for i in range(3) for j in range(i) if j != 1]": np.array([x[1] - x[0], x[2] - x[0]]),
    "[row @ t for row in X]": X @ t,
    "cumsum(X)": np.cumsum(X),
    "cumsum(Z, axis = 1)": np.cumsum(Z, 1),
    "diff(X)": np.diff(X),
    "diff(Z, order = 2, axis = 0)": np.diff(Z, 2, 0),
    "diff(W, axis = 1)": np.diff(W, axis=1),
    "diff(x, order = 7)": np.zeros(0),
    "diff(x, order = 0)": x,
    "diff(x, at = t)": np.diff(x) / np.diff(t),
    "diff(x, order = 2, at = t)": second_derivative(x, t),
    "trace(Z)": np.trace(Z),
    "diag(X)": np.diag(X),
    "diag(z)": np.diag(z),
    "x[0] * eye(3)": x[0] * np.eye(3),
    "concat(x, 0, z[:2], t)": np.concatenate([x, [0], z[:2], t]),
    "concat([x, x[:2]])": np.concatenate([x, x[:2]]),
    "concat(X, eye(4), axis = 1)": np.hstack([X, np.eye(4)]),
    "concat(X, B)": np.vstack([X, B]),
    "stack(x, t, axis = 1)": np.stack([x, t], 1),
    "stack([X, Z], axis = -1)": np.stack([X, Z], -1),
    "[[x[0], 1], [2, x[1]]]": np.array([[x[0], 1], [2, x[1]]]),
    "reshape(X, (3, -1))": X.reshape(3, -1),
    "reshape(Z, 2, 12)": Z.reshape(2, 12),
    "re(Z) - im(conj(Z)) + im(X)": Z.real + Z.imag,
    "dft(x)": np.fft.fft(x, norm="ortho"),
    "dft(x)[:0]": np.zeros(0, complex),
    "dft(Z)": np.fft.fft2(Z, norm="ortho"),
    **{
        f'convolve({a}, {b}, mode = "{mode}")': scipy.signal.convolve(eval(a), eval(b), mode)
        for a, b in (("x", "k"), ("k", "x"), ("X", "K"), ("Z", "C"))
        for mode in ("full", "same", "valid")
    },
    'convolve(x, k, mode = "wrap")': scipy.ndimage.convolve(x, k, mode="wrap"),
    'convolve(t, x, mode = "wrap")': scipy.ndimage.convolve(t, x, mode="wrap"),
    'convolve(Z, K, mode = "wrap")': scipy.ndimage.convolve(Z, K, mode="wrap"),
    "response(0.5, 1, 2, x)": scipy.signal.lfilter([2], [1, -0.5], x),
    "response(A[:, :3], K, A.T, X[:, :2], initial = x[:3])": simulated(A[:, :3], K, A.T, X[:, :2], x[:3]),
    "abs(Z)": abs(Z),
    "norm(X)": np.linalg.norm(X),
    "norm(z, 3)": np.linalg.norm(z, 3),
    "norm(X, inf)": abs(X).max(),
    "norm(Z, 1, axis = 0)": abs(Z).sum(0),
    "sum(norm(stack(X, 2 * X), axis = 0))": np.sqrt(5) * abs(X).sum(),
    "norm(concat(pos(x), x, -abs(x)))": np.linalg.norm(np.concatenate([np.maximum(x, 0), x, x])),
    "sum_squares(Z)": (abs(Z) ** 2).sum(),
    "X^2": X**2,
    "norm(z)^2 + abs(x)^2": np.vdot(z, z).real + x**2,
    "(norm(x, 1) + 1)^2": (abs(x).sum() + 1) ** 2,
    "quad_form(x, S)": x @ S @ x,
    "quad_form(z, S)": (z.conj() @ S @ z).real,
    "spectral_norm(Z)": np.linalg.norm(Z, 2),
    "nuclear_norm(Z)": np.linalg.norm(Z, "nuc"),
    "nuclear_norm(X)": np.linalg.norm(X, "nuc"),
    "max(X, axis = 0)": X.max(0),
    "min(W, axis = 1)": W.min(1),
    "max(abs(x) + x)": (abs(x) + x).max(),
    "min(1 - abs(X))": (1 - abs(X)).min(),
    "pos(X)": np.maximum(X, 0),
    "minimum(X, t)": np.minimum(X, t),
}


def value_of(text, declarations, params):
    source = Source("model.inf", "\n".join([*declarations, *(f"param {name}" for name in params), f"let e = {text}"]))
    checker = Checker(source, params, Inputs(None, 0), ())
    problem = checker.run()
    assert problem, checker.diagnostics[0]
    return problem, checker.names["e"].value


@pytest.mark.parametrize("text", CASES)
def test_constants_agree_with_numpy(text):
    for stored in (np.asarray, sp.csr_array):
        params = {name: stored(v) if v.ndim == 2 else v for name, v in {**SIGNALS, **KNOWN, "X0": X}.items()}
        found = dense(value_of(text, [], params)[1])
        np.testing.assert_allclose(found, CASES[text], atol=1e-11, strict=True)


@pytest.mark.parametrize("text", CASES)
def test_signals_agree_with_numpy(text):
    declarations = [
        f"signal {n} in {'complex' if np.iscomplexobj(v) else 'reals'}({v.shape})" for n, v in SIGNALS.items()
    ]
    problem, found = value_of(f"({text}) * 1", declarations, {**KNOWN, "X0": X, "B": sp.csr_array(B)})
    assert isinstance(found, Affine)
    point = {s.variable: real_coordinates(SIGNALS[s.name], s.expression.is_complex) for s in problem.signals}
    np.testing.assert_allclose(found.at(point), CASES[text], atol=1e-11, strict=True)
    for operator in found.terms.values():
        probe = np.sin(np.arange(operator.shape[0]))
        np.testing.assert_allclose(operator.adjoint(probe), operator.matrix().T @ probe, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range(3)", [0, 1, 2]),
        ("range(5, 0, -2)", [5, 3, 1]),
        ("range(1, 1.3, 0.1)", [1, 1.1, 1.2]),
        ("range(3)^40", [0, 1, 2.0**40]),
        ("linspace(0, 1, 3)", [0, 0.5, 1]),
        ("eye(2, 3) + ones(2, 3) - zeros((2, 3))", np.eye(2, 3) + 1),
        ("kron(eye(2), [1, 2])", [[1, 2, 0, 0], [0, 0, 1, 2]]),
        ("outer([1, 2], [3, 4])", [[3, 4], [6, 8]]),
        ("toeplitz([1, 2, 3], [1, 5])", scipy.linalg.toeplitz([1, 2, 3], [1, 5])),
        ("inv([[2, 1], [1, 1]])", [[1, -1], [-1, 2]]),
        ("inv([[2e-20, 1], [1, 1e20]])", [[1e20, -1], [-1, 2e-20]]),
        ("pinv([[1, 1]])", [[0.5], [0.5]]),
        ("where([0, 1] > 0, log([0, 1]), 7)", [7, 0]),
        ("unique([3, 1, 3])", [1, 3]),
        ("sort([3, 1, 2])", [1, 2, 3]),
        ("[5, 6][searchsorted([1, 2], [2, 1])]", [6, 5]),
        ("[5, 6][range(2)]", [5, 6]),
        ("sum(0 < range(5) <= 3) + (true + true)", 5),
        ("not [1, 2] == 2 or false", [True, False]),
        ("(range(3) > 0) & (range(3) < 2)", [False, True, False]),
        ("[k for k in range(4) if k > 0 and [1, 0, 1][k - 1] > 0]", [1, 3]),
        ("[k for k in range(4) if k in [1, 2]]", [1, 2]),
        ("round(sqrt(exp(log(16))) + sin(pi / 2) + cos(0) + sign(-2))", 5),
        ("mod(floor(7.5), ceil(2.5))", 1),
        ("shape(ones(2, 3))[1] + len(ones(2, 3))", 5),
        ("wasserstein([1, 0], [0.5, 0.5], [[0, 3], [3, 0]])", 1.5),
        ("any([1, 2] > 1) and all(k < 2 for k in range(2))", True),
        ("10^10^10", np.inf),
    ],
)
def test_functions_of_constants(text, expected):
    np.testing.assert_allclose(evaluate(Source("--set", text)), expected)


def test_tables_give_columns_and_serve_as_matrices():
    table = Table({"age": np.array([30, 40]), "group": np.array(["a", "b"], object), "T": np.array([1.0, 2.0])})
    problem = model(
        """param t
        let numbers = t[["age", "T"]]
        signal b in reals(2)
        observe y ~ gaussian(numbers @ b + (t.group == "b") + len(t) * t.T, sigma = 1)
        estimate e[g in unique(t.group)]: sum(b[t["group"] == g])""",
        t=table,
    )
    point = {problem.signals[0].variable: np.array([1.0, 10.0])}
    assert problem.observations[0].scheme.mean.at(point).tolist() == [42, 65]
    assert {target.name: target.expression.at(point) for target in problem.targets} == {"e[a]": 1, "e[b]": 10}


def test_a_fit_may_multiply_signals_by_data():
    from infsup.model.affine import substitute

    problem = model(
        """param A
        signal w in reals(4)
        observe y ~ bernoulli(logit = A @ w)
        let margin = (2 * y - 1) * (A @ w)
        fit f: minimize sum(pos(1 - margin)) + y @ (A @ w)""",
        A=A,
    )
    labels, [recorded] = np.array([1.0, 0, 1]), problem.observations[0].recorded.terms
    objective = substitute(problem.targets[0].objective, {recorded: Affine.of(labels)})
    expected = np.maximum(1 - (2 * labels - 1) * (A @ k), 0).sum() + labels @ A @ k
    assert objective.at({problem.signals[0].variable: k}) == pytest.approx(expected)
    assert {variable.name for variable in objective.terms} == {"Maximum", "w"}
