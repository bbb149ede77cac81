"""Programs from the builder, solved, against closed forms."""

import numpy as np
import pytest
from conic_programs import MIXTURES, planted
from scipy.special import logsumexp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, Kind, pack, unpack
from infsup.backends.linear import diagonal
from infsup.backends.protocol import Settings
from infsup.backends.registry import find


def solve(program):
    return find("clarabel").solve(program, Settings())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_norms_of_rows(rng):
    builder, M = ProgramBuilder(), rng.normal(size=(3, 4))
    norms, squares = builder.variable(3), builder.variable(3)
    builder.second_order(norms, M)
    builder.rotated(squares, 2.0, M)
    outcome = solve(builder.minimise(norms.sum() + squares.sum()))
    assert outcome[norms] == pytest.approx(np.linalg.norm(M, axis=1), rel=1e-6)
    assert outcome[squares] == pytest.approx((M**2).sum(axis=1) / 2, rel=1e-6)


def test_log_sum_exp(rng):
    builder, v = ProgramBuilder(), rng.normal(size=5)
    t, parts = builder.variable(), builder.variable(5)
    builder.exponential(v - t, 1.0, parts)
    builder.nonnegative(1 - parts.sum())
    assert solve(builder.minimise(t)).objective == pytest.approx(logsumexp(v), rel=1e-6)


def test_the_largest_eigenvalue_and_its_vector(rng):
    builder, M = ProgramBuilder(), unpack(rng.normal(size=10), 4)
    t = builder.variable()
    rows = builder.semidefinite(diagonal(t, 4) - M)
    outcome, (values, vectors) = solve(builder.minimise(t)), np.linalg.eigh(M)
    assert outcome[t] == pytest.approx(values[-1:], rel=1e-6)
    assert unpack(outcome.dual(rows), 4) == pytest.approx(np.outer(vectors[:, -1], vectors[:, -1]), abs=1e-4)


def test_projection_on_the_semidefinite_cone(rng):
    builder, M = ProgramBuilder(), unpack(rng.normal(size=10), 4)
    X = builder.symmetric(4, semidefinite=True)
    outcome, (values, vectors) = solve(builder.minimise(0.0, squares=X - M)), np.linalg.eigh(M)
    assert outcome[X].reshape(4, 4) == pytest.approx(vectors * values.clip(0) @ vectors.T, abs=1e-4)
    assert outcome.objective == pytest.approx((values.clip(max=0) ** 2).sum(), rel=1e-6)


@pytest.mark.parametrize("mixture", MIXTURES)
def test_dual_variables_give_strong_duality(mixture):
    program, value = planted(MIXTURES[mixture], variables=4)
    builder = ProgramBuilder()
    z = builder.dual_variable(program.cones)
    builder.zero(program.A.T @ z + program.c)
    assert program.offset - solve(builder.minimise(program.b @ z)).objective == pytest.approx(value, abs=1e-5)


def test_runs_merge_and_the_builder_goes_on():
    builder = ProgramBuilder()
    x = builder.variable(2, nonnegative=True)
    first = builder.minimise(x.sum())
    assert builder.nonnegative(x - 1) == slice(2, 4)
    assert (
        builder.zero(x[:0]) == builder.second_order(x[:0], x[:0]) == builder.exponential(x[:0], 1.0, 1.0) == slice(4, 4)
    )
    second = builder.minimise(x.sum())
    assert (first.cones, second.cones) == ((Cones(Kind.NONNEGATIVE, 1, 2),), (Cones(Kind.NONNEGATIVE, 1, 4),))
    assert (solve(first).objective, solve(second).objective) == pytest.approx((0, 2), abs=1e-6)


def test_packing_keeps_inner_products(rng):
    A, B = (M + M.T for M in rng.normal(size=(2, 4, 4)))
    assert pack(A) @ pack(B) == pytest.approx(np.trace(A @ B))
    assert unpack(pack(A), 4) == pytest.approx(A)
