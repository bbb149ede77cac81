"""Each operation on `Linear` commutes with evaluation, where NumPy gives the answer."""

import numpy as np
import pytest
import scipy.sparse as sp

from infsup.backends.linear import Linear, diagonal, side_by_side, stack, symmetric_blocks, transpose

VARIABLES = 5


@pytest.fixture(params=range(25))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def x(rng):
    return rng.normal(size=VARIABLES)


@pytest.fixture
def draw(rng, x):
    """Draws a vector of affine functions, with its value at `x`. Triplets may repeat, or be one a row, or be none."""

    def vector(size):
        count = rng.integers(0, 3 * size + 1)
        rows = np.arange(size) if rng.random() < 0.3 else rng.integers(max(size, 1), size=count)
        columns, values = rng.integers(VARIABLES, size=rows.size), rng.normal(size=rows.size)
        constant, dense = rng.normal(size=size), np.zeros((size, VARIABLES))
        np.add.at(dense, (rows, columns), values)
        return Linear(rows, columns, values, constant), dense @ x + constant

    return vector


@pytest.fixture
def check(x):
    def same(entries, expected):
        expected = np.ravel(expected)
        assert entries.size == expected.size
        assert entries.constant.dtype == float
        np.testing.assert_allclose(entries.at(x), expected, atol=1e-12)
        np.testing.assert_allclose(entries.matrix(VARIABLES) @ x + entries.constant, expected, atol=1e-12)

    return same


def test_arithmetic(rng, draw, check):
    size = rng.integers(0, 5)
    (a, u), (b, v), (one, w), k = draw(size), draw(size), draw(1), rng.normal(size=size)
    check(a + b - one, u + v - w)
    check(one - a, w - u)
    check(k + a + 2, k + u + 2)
    check(k - (1 - a), k - 1 + u)
    check(k * a / 4, k * u / 4)
    check(np.float64(3) * -a / k, -3 * u / k)
    check(one * k, w * k)
    check(a.sum(), u.sum())


def test_products(rng, draw, check):
    height, width = rng.integers(0, 5, 2)
    (a, u), M = draw(width), rng.normal(size=(height, width)) * (rng.random((height, width)) < 0.7)
    for left in (M, sp.csr_array(M), sp.csc_array(M), sp.coo_array(M)):
        check(left @ a, M @ u)
    check(np.ones(width) @ a, u.sum())


def test_sizes_that_differ_are_refused(draw):
    (a, _), (b, _) = draw(3), draw(2)
    for wrong in (lambda: a + b, lambda: a * np.ones(2), lambda: np.ones((2, 2)) @ a, lambda: np.ones(1) @ a):
        with pytest.raises(ValueError, match=r"entries|mismatch"):
            wrong()


def test_indexing_and_scattering(rng, draw, check):
    a, u = draw(6)
    for index in (2, -1, slice(1, None, 2), slice(None, None, -1), slice(0), rng.integers(6, size=(2, 4)), u > 0):
        check(a[index], u[index])
    places = rng.integers(4, size=6)
    check(a.scatter(places, 4), np.eye(4)[:, places] @ u)
    check(a[:0].scatter(places[:0], 2), np.zeros(2))


def test_layouts(rng, draw, check):
    height, left, right = rng.integers(0, 4, 3)
    (a, u), (b, v) = draw(height * left), draw(height * right)
    check(stack(a, 1.0, b, np.ones(2)), np.r_[u, 1, v, 1, 1])
    check(stack(), [])
    check(side_by_side(height, a, b), np.hstack([u.reshape(height, left), v.reshape(height, right)]))
    check(transpose(a, height), u.reshape(height, left).T)
    check(diagonal(a, a.size), np.diag(u))
    check(diagonal(2.0, height), 2 * np.eye(height))
    (top, T), (bottom, B), below = draw(left * left), draw(height * height), u.reshape(height, left)
    check(
        symmetric_blocks(top, a, bottom),
        np.block([[T.reshape(left, left), below.T], [below, B.reshape(height, height)]]),
    )
