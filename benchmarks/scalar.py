"""A jump at a cutoff from model text to proved risk, beside the same design reduced by hand and typed into CVXPY.

The regression function is within C x^2 / 2 of a line on each side: a box with four free directions.
"""

import numpy as np
from measure import Table, timed

import infsup

MODEL = """
param x
param C
let right = x >= 0
signal a in reals(2)
signal b in reals(2)
signal r in reals(len(x))
assume abs(r) <= C * x^2 / 2
observe y ~ gaussian((1 - right) * (a[0] + b[0] * x) + right * (a[1] + b[1] * x) + r, sigma = 1)
estimate jump: a[1] - a[0]
"""


def by_hand(x, C):
    import cvxpy as cp

    weights, lines = cp.Variable(x.size), np.array([x < 0, x >= 0, x * (x < 0), x * (x >= 0)])
    objective = cp.square(C * x**2 / 2 @ cp.abs(weights)) + cp.sum_squares(weights)
    return cp.Problem(cp.Minimize(objective), [lines @ weights == [-1, 1, 0, 0]]).solve("CLARABEL") ** 0.5


def box_with_free_directions(seed, sizes=(6000, 60_000)):
    header = ("observations", "infsup, s", "CVXPY, s", "ratio", "proved risk", "CVXPY's claim", "with an interval, s")
    table = Table("A scalar over a box with free directions", *header)
    by_hand(np.linspace(-1, 1, 10), 1.0)
    for n in sizes:
        x = np.random.default_rng(seed).uniform(-1, 1, n)
        ours, result = timed(lambda x=x: infsup.compile(MODEL, x=x, C=10).solve()["jump"])
        theirs, claim = timed(lambda x=x: by_hand(x, 10))
        interval, _ = timed(lambda x=x: infsup.compile(MODEL.rstrip() + " with confidence = 0.95", x=x, C=10).solve())
        table.row(n, ours, theirs, theirs / ours, f"{result.risk:.6g}", f"{claim:.6g}", interval)
