"""The same program through each adapter, and typed straight into that library with the same solver."""

import numpy as np
import scipy.sparse as sp
from measure import Table, timed

from infsup.backends.conic import Cones, ConicProgram, Kind, unpack
from infsup.backends.protocol import Settings
from infsup.backends.registry import find


def programs(rng):
    """Minimise c'x with b - A x in one run of cones. Both x = 0 and z = b are inside, so there is a solution."""
    shapes = {
        "1,500 inequalities": (Cones(Kind.NONNEGATIVE, 1, 1500), 200, 1.0),
        "500 second-order cones": (Cones(Kind.SECOND_ORDER, 4, 500), 300, 0.02),
        "a semidefinite cone of side 40": (Cones(Kind.SEMIDEFINITE, 40, 1), 100, 1.0),
    }
    for name, (cones, variables, density) in shapes.items():
        A = sp.random_array((cones.rows, variables), density=density, rng=rng, data_sampler=rng.standard_normal)
        is_matrix = cones.kind is Kind.SEMIDEFINITE
        b = (
            np.eye(cones.side)[np.tril_indices(cones.side)]
            if is_matrix
            else np.tile(np.eye(cones.side)[0], cones.copies)
        )
        yield name, ConicProgram(-A.T @ b, A.tocsc(), b, (cones,))


def full(program):
    """A and b of a semidefinite cone, for the whole matrix in place of its triangle."""
    side = program.cones[0].side
    return unpack(program.A.toarray().T, side).reshape(-1, side**2).T, unpack(program.b, side).ravel()


def with_clarabel(program):
    import clarabel

    ((kind, side, copies),) = program.cones
    cones = {
        Kind.NONNEGATIVE: [clarabel.NonnegativeConeT(copies)],
        Kind.SECOND_ORDER: [clarabel.SecondOrderConeT(side)] * copies,
        Kind.SEMIDEFINITE: [clarabel.PSDTriangleConeT(side)],
    }
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    nothing = sp.csc_array((program.c.size,) * 2)
    return clarabel.DefaultSolver(nothing, program.c, program.A, program.b, cones[kind], settings).solve().obj_val


def with_cvxpy(program):
    import cvxpy as cp

    ((kind, side, copies),), x = program.cones, cp.Variable(program.c.size)
    A, b = full(program) if kind is Kind.SEMIDEFINITE else (program.A, program.b)
    slack = cp.reshape(b - A @ x, (side, -1), order="F")
    constraint = slack >> 0 if copies == 1 else slack >= 0
    if kind is Kind.SECOND_ORDER:
        constraint = cp.SOC(slack[0], slack[1:])
    return cp.Problem(cp.Minimize(program.c @ x), [constraint]).solve("CLARABEL")


def with_picos(program):
    import cvxopt
    import picos

    ((kind, side, _),), x, problem = program.cones, picos.RealVariable("x", program.c.size), picos.Problem()
    problem.minimize = picos.Constant(program.c) | x
    if kind is Kind.SEMIDEFINITE:
        A, b = full(program)
        problem.add_constraint((b - picos.Constant(A) * x).reshaped((side, side)) >> 0)
    elif kind is Kind.NONNEGATIVE:
        problem.add_constraint(picos.Constant(program.A.toarray()) * x <= program.b)
    else:
        for rows, b in zip(program.A.toarray().reshape(-1, side, x.dim), program.b.reshape(-1, side), strict=True):
            problem.add_constraint(b - picos.Constant(cvxopt.sparse(cvxopt.matrix(rows))) * x << picos.soc())
    problem.solve(solver="cvxopt" if kind is Kind.SEMIDEFINITE else "ecos")
    return problem.value


def overhead(seed):
    table = Table("Adapters", "program", "library", "adapter, s", "direct, s", "overhead")
    for name, program in programs(np.random.default_rng(seed)):
        for library, direct in (("clarabel", with_clarabel), ("cvxpy", with_cvxpy), ("picos", with_picos)):
            backend = find(library)
            ours, outcome = timed(lambda backend=backend, program=program: backend.solve(program, Settings()))
            theirs, value = timed(lambda direct=direct, program=program: direct(program))
            assert np.isclose(outcome.objective, value, rtol=1e-4)
            table.row(name, library, ours, theirs, f"{ours / theirs - 1:+.0%}")
