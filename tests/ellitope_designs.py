"""Random ellitope designs, and a check of an answer that shares no code with the solver."""

from dataclasses import replace

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Kind, blocks, dense, unpack
from infsup.backends.ellitope.budgets import Ball, ConicBudget
from infsup.backends.ellitope.design import Piece
from infsup.backends.ellitope.forms import Block, Forms
from infsup.backends.ellitope.program import EllitopeProgram
from infsup.backends.ellitope.separable import SeparableProgram
from infsup.backends.linear import diagonal, stack

BUDGETS = ("box", "ball", "polytope", "off-centre", "semidefinite", "exponential", "equality", "mixed")


def random_budgets(rng, kind, count):
    groups = rng.permutation(count)
    if kind == "box":
        return ()
    if kind == "ball":
        return (Ball(groups, rng.choice([2.05, 2.5, 3, np.pi, 4, 6, 40])),)
    if kind == "mixed":
        parts = zip(np.array_split(groups, 4), ("ball", *rng.choice(BUDGETS[1:-1], 2)), strict=False)
        found = [(part, random_budgets(rng, own, part.size)[0]) for part, own in parts if part.size]
        return tuple(replace(budget, groups=part) for part, budget in found)
    program = ProgramBuilder()
    t = program.variable(count)
    if kind == "polytope":
        program.nonnegative(1 - rng.uniform(0.1, 2, (3, count)) @ t)
    elif kind == "off-centre":
        shifted = rng.standard_normal((2 * count, 3)) @ program.variable(3) + rng.uniform(-0.6, 0.6, 2 * count)
        program.rotated(1 - t, np.ones(count), shifted)
    elif kind == "semidefinite":
        factor = rng.standard_normal((count, count))
        program.semidefinite((factor @ factor.T / count + np.eye(count)).ravel() - diagonal(t, count))
    elif kind == "exponential":
        bounds = program.variable(count)
        program.exponential(t, 1.0, bounds)
        program.nonnegative(2 * count - bounds.sum())
    else:
        spare = program.variable(1, nonnegative=True)
        program.zero(stack(t.sum() + spare - 2, 2 * t.sum() + 2 * spare - 4))
        program.variable(1)  # which no constraint mentions
    return (ConicBudget.of(groups, program),)


def random_matrix(rng, height, width, condition=10.0):
    rank = rng.choice([min(height, width), rng.integers(min(height, width)) + 1])
    left, right = (np.linalg.qr(rng.standard_normal((side, rank)))[0] for side in (height, width))
    return left * np.geomspace(1, 1 / condition, rank) @ right.T


def random_forms(rng, n, budget, spectral=False):
    rows = rng.standard_normal((rng.integers(n, 3 * n + 1), n))
    count = rng.choice([1, rng.integers(len(rows)) + 1, len(rows)])
    groups = rng.permutation(np.arange(len(rows)) % count)
    sides = rng.integers(1, 4, (rng.integers(1, 3) * spectral, 2))
    matrices = tuple(Block(rng.standard_normal((p * q, n)), p) for p, q in sides)
    rows = sp.csr_array(rows) if rng.random() < 0.3 else rows
    return Forms(rows, groups, matrices, random_budgets(rng, budget, count + len(matrices)))


def random_program(rng, budget="box", spectral=False, pieces=1, largest=6, gain=3.0, condition=10.0):
    m, k = rng.integers(1, 2 * largest, 2)
    sides = rng.integers(1, largest + 1, pieces)
    A, B = gain * random_matrix(rng, m, sides.sum(), condition), random_matrix(rng, k, sides.sum())
    parts = zip(*(np.split(matrix, sides.cumsum()[:-1], axis=1) for matrix in (A, B)), sides, strict=True)
    return EllitopeProgram(tuple(Piece(a, b, random_forms(rng, n, budget, spectral)) for a, b, n in parts))


def random_separable(rng, budget="box", largest=8, gain=3.0, condition=10.0):
    n = rng.integers(1, largest + 1)
    count = rng.choice([1, n, n + 3])
    forms = rng.uniform(0.2, 2, (count, n)) * (rng.random((count, n)) < min(0.3, 3 / n))
    forms[np.arange(n) % count, np.arange(n)] += 1
    a = gain * rng.permutation(np.geomspace(1, 1 / condition, n)) * rng.choice([-1, 0, 1, 1], n)
    b = np.r_[1, rng.standard_normal(n - 1) * (rng.random(n - 1) < 0.8)]
    return SeparableProgram(a, b, sp.csr_array(forms), random_budgets(rng, budget, count))


def as_matrices(program):
    entries = sp.coo_array(program.forms)
    rows = np.vstack([np.sqrt(entries.data)[:, None] * np.eye(program.a.size)[entries.col], 0 * entries.toarray()])
    forms = Forms(rows, np.r_[entries.row, np.arange(entries.shape[0])], (), program.budgets)
    return EllitopeProgram((Piece(np.diag(program.a), np.diag(program.b), forms),))


def solve_as_matrices(program, settings):
    answer = program.solve_directly(settings)
    return replace(answer, H=np.diag(answer.H), priors=(answer.priors[0]._replace(V=np.diag(answer.priors[0].V)),))


def assert_in_cones(point, cones, dual, tolerance):
    for run, rows in blocks(cones):
        part = point[rows].reshape(run.copies, -1)
        if run.kind is Kind.ZERO:
            depth = 0 * part if dual else -np.abs(part)
        elif run.kind is Kind.NONNEGATIVE:
            depth = part
        elif run.kind is Kind.SECOND_ORDER:
            depth = part[:, 0] - np.linalg.norm(part[:, 1:], axis=1)
        elif run.kind is Kind.SEMIDEFINITE:
            depth = np.linalg.eigvalsh(unpack(part, run.side))
        else:
            x, y, z = (part[:, 0] - part[:, 1], -part[:, 0], part[:, 2]) if dual else part.T
            depth = z - y * np.exp(x / y)
        assert depth.min() >= -tolerance


def proved_bracket(program, answer, tolerance=1e-7):
    """Checks that both points are feasible, and returns their objectives."""
    costs, observed, wanted = [], [], []
    for (A, B, forms), multipliers, prior in zip(program.pieces, answer.multipliers, answer.priors, strict=True):
        rows, scalars, V = dense(forms.rows), multipliers.scalars, prior.V
        S = rows.T @ (scalars[forms.groups, None] * rows)
        traces = list(np.bincount(forms.groups, ((rows @ V) ** 2).sum(axis=1)))
        for k, (block, matrix) in enumerate(zip(forms.blocks, multipliers.matrices, strict=True), len(traces)):
            images = dense(block.entries).T.reshape(-1, block.height, block.width)
            S += np.einsum("ab,iac,jbc->ij", matrix, images, images)
            traces.append(la.eigvalsh(np.einsum("ij,iac,jbc->ab", V @ V.T, images, images))[-1])
            assert la.eigvalsh(matrix)[0] >= -tolerance * answer.objective
            assert np.trace(matrix) <= scalars[k] + tolerance * answer.objective
        D = B - answer.H.T @ A
        assert scalars.min() >= -tolerance * answer.objective
        assert la.eigvalsh(D.T @ D - S)[-1] <= tolerance * max(answer.objective, np.abs(S).max())
        assert (np.array(traces) <= prior.share * prior.t + tolerance).all()

        cost, in_box = 0.0, np.ones(scalars.size, bool)
        for budget, z, u in zip(forms.budgets, multipliers.cones, prior.auxiliary, strict=True):
            in_box[budget.groups], t, own = False, prior.t[budget.groups], scalars[budget.groups]
            if isinstance(budget, Ball):
                cost += own.max() * np.linalg.norm(own / own.max(), budget.p / (budget.p - 2))
                assert prior.share * (np.linalg.norm(t, budget.p / 2) - 1) <= tolerance
            else:
                cost += budget.h @ z
                assert np.abs(budget.G.T @ z - np.r_[own, 0 * u]).max() <= tolerance * answer.objective
                assert_in_cones(z, budget.cones, True, tolerance * answer.objective)
                assert_in_cones(prior.share * (budget.h - budget.G @ np.r_[t, u]), budget.cones, False, tolerance)
        assert (prior.t[in_box] <= 1).all()
        costs.append(cost + scalars[in_box].sum())
        observed.append(A @ V)
        wanted.append(B @ V)
    assert sum(prior.share for prior in answer.priors) <= 1 + tolerance
    # The Bayes risk is the residual of a ridge regression.
    observed, wanted = np.hstack(observed), np.hstack(wanted)
    design, goal = np.vstack([observed.T, np.eye(len(observed))]), np.pad(wanted.T, [(0, len(observed)), (0, 0)])
    complement = np.linalg.qr(design, mode="complete")[0][:, len(observed) :]
    return ((complement.T @ goal) ** 2).sum(), max(costs) + (answer.H**2).sum()
