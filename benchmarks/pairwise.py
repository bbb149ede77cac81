"""Many pairwise Poisson tests: infsup from model text to proved risk, beside a parametrised CVXPY loop.

Each hypothesis is a box of signals, and the rates are a fixed nonnegative mixture of the signals. The peer compiles
the affinity program once and solves it for each pair; it proves nothing. Past 1,000 pairs its time is extrapolated.
"""

import itertools
from functools import partial

import numpy as np
from measure import Table, timed

import infsup

MODEL = """
param A
param lower
param upper
signal x in reals(shape(A)[1])
observe y ~ poisson(A @ x)
hypothesis H[k in range(len(lower))]: x in box(lower[k], upper[k])
test which: H
"""
PEER_PAIRS = 1000


def instance(hypotheses, dimension, seed):
    rng = np.random.default_rng(seed)
    lower = rng.uniform(5, 60, (hypotheses, dimension))
    A = np.eye(dimension) + rng.uniform(0, 1 / dimension, (dimension, dimension))
    return {"A": A, "lower": lower, "upper": lower + rng.uniform(1, 5, lower.shape)}


def with_infsup(params):
    return infsup.compile(MODEL, **params).solve()["which"].detectors.log_risks


def with_cvxpy(params):
    import cvxpy as cp

    A, lower, upper = params["A"], params["lower"], params["upper"]
    size = A.shape[1]
    x, other, roots = cp.Variable(size), cp.Variable(size), cp.Variable(len(A))
    bounds = [cp.Parameter(size) for _ in range(4)]
    mu, nu = A @ x, A @ other
    constraints = [bounds[0] <= x, x <= bounds[1], bounds[2] <= other, other <= bounds[3]]
    constraints.append(cp.SOC(mu + nu, cp.vstack([2 * roots, mu - nu]), axis=0))
    program = cp.Problem(cp.Maximize(cp.sum(roots - (mu + nu) / 2)), constraints)
    log_risks = []
    for i, j in itertools.islice(itertools.combinations(range(len(lower)), 2), PEER_PAIRS):
        for bound, value in zip(bounds, (lower[i], upper[i], lower[j], upper[j]), strict=True):
            bound.value = value
        log_risks.append(program.solve(solver="CLARABEL"))
    return np.array(log_risks)


def many_pairs(seed, sizes=(30, 200), dimension=12):
    table = Table("Many pairwise tests", "hypotheses", "pairs", "infsup, s", "CVXPY, s", "ratio", "largest difference")
    for work in (with_infsup, with_cvxpy):
        work(instance(4, dimension, seed))  # so that neither pays for imports
    for hypotheses in sizes:
        params = instance(hypotheses, dimension, seed)
        (ours, proved), (theirs, claimed) = (timed(partial(work, params), 3) for work in (with_infsup, with_cvxpy))
        theirs *= proved.size / claimed.size
        table.row(
            hypotheses, proved.size, ours, theirs, theirs / ours, np.abs(proved[: claimed.size] / claimed - 1).max()
        )
