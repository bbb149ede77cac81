"""Many pairwise Poisson tests: infsup from model text to proved risk, beside a parametrised CVXPY loop.

    python benchmarks/pairwise.py [--hypotheses 30 200] [--dimension 12] [--seed 0]

Each hypothesis is a box of signals, and the rates are a fixed nonnegative mixture of the signals. The peer compiles
the affinity program once and solves it for each pair; it proves nothing. Past 1,000 pairs its time is extrapolated.
"""

import argparse
import itertools
import time

import cvxpy as cp
import numpy as np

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


def timed(work, params, runs):
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        log_risks = work(params)
        seconds.append(time.perf_counter() - start)
    return min(seconds), log_risks


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hypotheses", type=int, nargs="+", default=[30, 200])
    parser.add_argument("--dimension", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for work in (with_infsup, with_cvxpy):
        work(instance(4, options.dimension, options.seed))  # so that neither pays for imports
    print(f"{'hypotheses':>10} {'pairs':>7} {'infsup s':>9} {'CVXPY s':>9} {'ratio':>6} {'largest difference':>19}")
    for hypotheses in options.hypotheses:
        params, runs = instance(hypotheses, options.dimension, options.seed), 3 if hypotheses < 100 else 1
        (ours, proved), (theirs, claimed) = (timed(work, params, runs) for work in (with_infsup, with_cvxpy))
        theirs *= proved.size / claimed.size
        difference = np.abs(proved[: claimed.size] / claimed - 1).max()
        print(
            f"{hypotheses:>10} {proved.size:>7} {ours:>9.3f} {theirs:>9.3f} {theirs / ours:>6.1f} {difference:>19.1e}"
        )


if __name__ == "__main__":
    main()
