"""Operators and affine expressions against dense matrices that NumPy builds."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

from infsup.model import operators as ops
from infsup.model.affine import Affine, Space, Variable, concatenate, substitute
from infsup.model.atoms import Maximum, Norm, Transport

SIZE = 12


def plain(rng):
    """A random square operator, and its matrix."""
    matrix, factor, kernel = rng.normal(size=(SIZE, SIZE)), rng.normal(size=(3, 3)), rng.normal(size=SIZE)
    sparse, fourier = (
        matrix * (rng.random(matrix.shape) < 0.2),
        np.kron(*(scipy.linalg.dft(n, "sqrtn") for n in (2, 3))),
    )
    choices = [
        (ops.Identity(SIZE), np.eye(SIZE)),
        (ops.Explicit(matrix), matrix),
        (ops.Explicit(sp.csr_array(sparse)), sparse),
        (ops.Explicit(sp.csc_array(sparse)), sparse),
        (ops.Circulant(kernel), scipy.linalg.circulant(kernel)),
        (
            ops.Circulant(np.outer(kernel[:3], kernel[:4])),
            np.kron(*(scipy.linalg.circulant(kernel[:n]) for n in (3, 4))),
        ),
        (ops.Fourier((2, 3)), np.block([[fourier.real, -fourier.imag], [fourier.imag, fourier.real]])),
        (ops.RunningSum((2, 3, 2), 1), np.kron(np.kron(np.eye(2), np.tri(3)), np.eye(2))),
        (ops.Kronecker(2, factor, 2), np.kron(np.kron(np.eye(2), factor), np.eye(2))),
        (ops.Kronecker(4, factor, 1), np.kron(np.eye(4), factor)),
    ]
    return choices[rng.integers(len(choices))]


def composite(rng, depth):
    if depth == 0:
        return plain(rng)
    (left, a), (right, b) = composite(rng, depth - 1), composite(rng, rng.integers(depth))
    rows, factors = rng.integers(SIZE, size=SIZE), rng.normal(size=SIZE)
    return [
        (ops.compose(left, right), a @ b),
        (ops.add([left, right]), a + b),
        (ops.rows_of(left, rows), a[rows]),
        (ops.rows_scaled(left, factors), factors[:, None] * a),
    ][rng.integers(4)]


@pytest.mark.parametrize("depth", range(4))
def test_operators_agree_with_their_matrices(depth):
    rng = np.random.default_rng(depth)
    for _ in range(40):
        operator, matrix = composite(rng, depth)
        np.testing.assert_allclose(ops.dense(operator.matrix()), matrix, atol=1e-9)
        np.testing.assert_allclose(ops.dense(ops.rows_of(operator, np.array([5])).matrix()), matrix[[5]], atol=1e-9)
        for x in (rng.normal(size=SIZE), rng.normal(size=(SIZE, 3))):
            np.testing.assert_allclose(operator.apply(x), matrix @ x, atol=1e-9)
            np.testing.assert_allclose(operator.adjoint(x), matrix.T @ x, atol=1e-9)


def test_a_thin_product_is_not_multiplied_out():
    product = ops.compose(ops.Explicit(np.ones((5000, 1))), ops.Explicit(np.ones((1, 5000))))
    assert isinstance(product, ops.Chain) and product.entries == 5000**2


def test_affine_expressions_in_a_space():
    rng = np.random.default_rng(0)
    u, unused, v = Variable("u", 3), Variable("unused", 2), Variable("v", 6)
    matrix, factors = rng.normal(size=(2, 3)) + 1j * rng.normal(size=(2, 3)), rng.normal(size=3) * 1j
    both = Affine.over(u).scaled(factors) - Affine.over(v, (3,), True) + Affine.of(np.arange(3.0))
    expression = concatenate([both.times(matrix), Affine.of(7.0), both.take(np.array([2, 2]))])
    space, vector = Space([u, unused, v]), rng.normal(size=11)
    value = factors * vector[:3] - (vector[5:8] + 1j * vector[8:]) + np.arange(3)
    image = matrix @ value
    expected = np.concatenate([image.real, image.imag, [7], value.real[[2, 2]], value.imag[[2, 2]]])
    np.testing.assert_allclose(expression.at(space.point(vector)), expected)
    np.testing.assert_allclose(space.matrix(expression) @ vector + expression.constant, expected)
    np.testing.assert_allclose(space.operator(expression).apply(vector) + expression.constant, expected)


def test_substitution_reaches_inside_atoms():
    u, v = Variable("u", 4), Variable("v", 4)
    expression = Maximum(Norm(Affine.over(u, (2, 2)), 1).expression((1, 2))).expression(())
    assert substitute(expression, {u: Affine.over(v).scaled(2)}).at({v: np.array([1.0, -2, 3, -4])}) == 14
    known = substitute(expression, {u: Affine.of(np.array([1.0, -2, 3, -4]))})
    assert not known.terms and known.at({}) == 7


def test_atoms_at_extreme_sizes():
    assert Norm(Affine.of(np.array([[3e200, 4e200]]))).at({}) == pytest.approx(5e200)
    masses = Affine.of(np.array([1, 0, 0.25, 0.75]) * 1e-12)
    assert Transport(masses, np.array([[0.0, 2], [2, 0]])).at({}) == pytest.approx(1.5e-12, abs=0)
