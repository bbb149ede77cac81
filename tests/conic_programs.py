"""Conic programs whose answers are planted, and the optimality conditions checked in NumPy."""

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Cones, ConicProgram, Kind, blocks, pack, unpack

ZERO = Cones(Kind.ZERO, 1, 2)
NONNEGATIVE = Cones(Kind.NONNEGATIVE, 1, 5)
SECOND_ORDER = Cones(Kind.SECOND_ORDER, 4, 3)
SEMIDEFINITE = Cones(Kind.SEMIDEFINITE, 3, 2)
EXPONENTIAL = Cones(Kind.EXPONENTIAL, 3, 3)
MIXTURES = {
    "zero": (ZERO,),
    "nonnegative": (NONNEGATIVE,),
    "second-order": (SECOND_ORDER,),
    "semidefinite": (SEMIDEFINITE,),
    "exponential": (EXPONENTIAL,),
    "symmetric": (SEMIDEFINITE, ZERO, SECOND_ORDER, NONNEGATIVE, Cones(Kind.SECOND_ORDER, 2, 2), ZERO, SECOND_ORDER),
    "no matrices": (EXPONENTIAL, NONNEGATIVE, SECOND_ORDER, ZERO, EXPONENTIAL),
    "all": (EXPONENTIAL, SEMIDEFINITE, SECOND_ORDER, NONNEGATIVE, ZERO, Cones(Kind.SEMIDEFINITE, 4, 1)),
    "half-lines": (Cones(Kind.SECOND_ORDER, 1, 3), Cones(Kind.SEMIDEFINITE, 1, 2), Cones(Kind.EXPONENTIAL, 3, 0)),
}


def complementary(run, rng):
    """A point of one cone and a point of its dual, orthogonal to each other."""
    if run.kind is Kind.ZERO:
        return np.zeros(1), rng.normal(size=1)
    if run.side == 1:
        return rng.permutation([[0.0], [rng.uniform(0.5, 2)]])
    if run.kind is Kind.SECOND_ORDER:
        u = rng.normal(size=run.side - 1)
        return np.r_[np.linalg.norm(u), u], np.r_[np.linalg.norm(u), -u] * rng.uniform(0.5, 2)
    if run.kind is Kind.SEMIDEFINITE:
        Q = np.linalg.qr(rng.normal(size=(run.side, run.side)))[0]
        first, rest = np.split(Q * rng.uniform(0.7, 1.5, run.side), [rng.integers(1, run.side)], axis=1)
        return pack(first @ first.T), pack(rest @ rest.T)
    r = rng.uniform(-1, 1)
    return np.array([r, 1, np.exp(r)]), np.array([-1, r - 1, np.exp(-r)]) * rng.uniform(0.5, 2)


def pair(cones, rng):
    points = [complementary(run, rng) for run in cones for _ in range(run.copies)]
    return (np.concatenate([[], *(point[side] for point in points)]) for side in (0, 1))


def interior(cones):
    """A point inside each cone and inside its dual."""
    centres = {
        Kind.ZERO: lambda side: [0.0],
        Kind.NONNEGATIVE: lambda side: [1.0],
        Kind.SECOND_ORDER: lambda side: np.eye(side)[0],
        Kind.SEMIDEFINITE: lambda side: pack(np.eye(side)),
        Kind.EXPONENTIAL: lambda side: [-1.0, 0.5, 1.3],
    }
    return np.concatenate([[], *(np.tile(centres[run.kind](run.side), run.copies) for run in cones)])


def planted(cones, seed=0, variables=6, squares=0, shape=lambda A: A):
    """A program and its optimal value. `shape` may spoil the matrix before the answer is planted."""
    rng = np.random.default_rng(seed)
    s, z = pair(cones, rng)
    A, F = shape(rng.normal(size=(s.size, variables))), rng.normal(size=(squares, variables))
    x = rng.normal(size=variables)
    c = -A.T @ z - F.T @ (F @ x)
    program = ConicProgram(c, sp.csc_array(A), A @ x + s, cones, sp.csc_array(F) if squares else None, 1.5)
    return program, objective(program, x)


def infeasible(cones, seed=0, variables=6):
    rng = np.random.default_rng(seed)
    z, other = (list(pair(cones, rng))[1] + interior(cones) for _ in range(2))
    A, b = rng.normal(size=(z.size, variables)), rng.normal(size=z.size)
    A -= np.outer(z, z @ A) / (z @ z)
    return ConicProgram(-A.T @ other, sp.csc_array(A), b - z * (b @ z / (z @ z) + 1), cones)


def unbounded(cones, seed=0, variables=6):
    rng = np.random.default_rng(seed)
    inside = interior(cones)
    A = np.column_stack([-inside, rng.normal(size=(inside.size, variables - 1))])
    return ConicProgram(np.r_[-1, rng.normal(size=variables - 1)], sp.csc_array(A), inside, cones)


def objective(program, x):
    return program.c @ x + program.offset + (0 if program.F is None else np.sum((program.F @ x) ** 2) / 2)


def outside(cones, point, dual=False):
    """How far a point is from the cones, or from their duals."""
    worst = [0.0]
    for run, rows in blocks(cones):
        for v in point[rows].reshape(run.copies, run.width):
            if run.kind is Kind.ZERO:
                worst.append(0 if dual else abs(v[0]))
            elif run.kind is Kind.SEMIDEFINITE:
                worst.append(-np.linalg.eigvalsh(unpack(v, run.side))[0])
            elif run.kind is Kind.EXPONENTIAL:
                x, y, z = (v[0] - v[1], -v[0], v[2]) if dual else v
                worst += [-y, -z, x - max(y, 1e-12) * np.log(max(z, 1e-12) / max(y, 1e-12))]
            else:
                worst.append(np.linalg.norm(v[1:]) - v[0])
    return max(worst)


def residuals(program, outcome):
    x, z = outcome.x, outcome.z
    s = program.b - program.A @ x
    gradient = program.c + program.A.T @ z + (0 if program.F is None else program.F.T @ (program.F @ x))
    return {
        "primal": outside(program.cones, s),
        "dual": outside(program.cones, z, dual=True),
        "stationary": np.abs(gradient).max(initial=0),
        "complementary": abs(s @ z),
    }
