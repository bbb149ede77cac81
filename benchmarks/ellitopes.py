"""Linear estimates from model text to proved risk, beside the design inequality typed into CVXPY and sent to SCS."""

import statistics

import numpy as np
import scipy.sparse as sp
from families import FAMILIES, make, model_text
from measure import Table, in_fresh_process, timed

import infsup


def designed(text, params):
    return infsup.compile(text, **params).solve()["best"]


def form(rows):
    """The matrix rows'rows, as a sparse column."""
    rows = sp.csr_array(rows)
    return (rows.T @ rows).reshape((-1, 1))


def by_hand(A, rows, groups):
    """The root of the optimal value, as SCS reports it at CVXPY's default accuracy. It proves nothing."""
    import cvxpy as cp

    n = A.shape[1]
    forms = sp.hstack([form(rows[groups == k]) for k in range(groups.max() + 1)], format="csc")
    weights, multipliers = cp.Variable(A.shape), cp.Variable(forms.shape[1], nonneg=True)
    bias = np.eye(n) - weights.T @ A
    matrix = cp.bmat([[cp.reshape(forms @ multipliers, (n, n), order="C"), bias.T], [bias, np.eye(n)]])
    return cp.Problem(cp.Minimize(cp.sum(multipliers) + cp.sum_squares(weights)), [matrix >> 0]).solve("SCS") ** 0.5


def against_scs(seed, n=64):
    table = Table(f"Six families, n = {n}", "family", "infsup, s", "SCS, s", "ratio", "proved risk", "SCS's claim")
    by_hand(*make("box", 8, seed)[:3])
    ratios = []
    for family in FAMILIES:
        instance = make(family, n, seed)
        ours, result = timed(lambda instance=instance: designed(instance.text, instance.params))
        theirs, claim = timed(lambda instance=instance: by_hand(*instance[:3]), 3)
        ratios.append(theirs / ours)
        table.row(family, ours, theirs, ratios[-1], f"{result.risk:.6g}", f"{claim:.6g}")
    table.row("geometric mean", "", "", statistics.geometric_mean(ratios), "", "")


def eigh_seconds(n):
    matrix = np.random.default_rng(0).standard_normal((n, n))
    return timed(lambda: np.linalg.eigh(matrix + matrix.T), 9)[0]


def _large(family, n, seed):
    instance = make(family, n, seed)
    seconds, result = timed(lambda: designed(instance.text, instance.params), 1)
    return seconds, seconds / eigh_seconds(n), result.solver_gap


def large(seed, sizes=((512, FAMILIES), (1024, ("blocks",)))):
    table = Table("Large designs", "family", "n", "seconds", "in `eigh` calls", "gap", "peak MB")
    for n, families in sizes:
        for family in families:
            figures, megabytes = in_fresh_process(_large, family, n, seed)
            table.row(family, n, *figures, megabytes)


def lower_bounds(seed):
    table = Table("Lower bounds", "family", "n", "risk / lower bound", "design, s", "lower bound, s")
    for n in (48, 256):
        for family in FAMILIES:
            instance = make(family, n, seed)
            design, result = timed(lambda instance=instance: designed(instance.text, instance.params), 2)
            seconds, bound = timed(lambda result=result: result.lower_bound, 1)
            table.row(family, n, result.risk / bound, design, seconds)


def separable(seed, n=100_000):
    table = Table(f"Separable, n = {n:,}", "set", "seconds", "gap")
    rng = np.random.default_rng(seed)
    params = {"n": n, "A": sp.diags_array(rng.uniform(1, 100, n)), "w": np.arange(1.0, n + 1) ** 0.6}
    for assumption in ("norm(w * x) <= 1", "abs(w * x) <= 1", "abs(x) <= 0.01 and norm(w * x) <= 10"):
        seconds, result = timed(lambda assumption=assumption: designed(model_text(assumption), params), 3)
        table.row(f"`{assumption}`", seconds, result.solver_gap)
