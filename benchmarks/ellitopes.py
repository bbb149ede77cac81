"""Linear estimates from model text to proved risk, beside the design inequality typed into CVXPY and sent to SCS."""

import statistics
from functools import partial

import numpy as np
import scipy.sparse as sp
from families import FAMILIES, make, model_text
from measure import Table, in_fresh_process, timed

import infsup

SCS = {"solver": "SCS", "time_limit_secs": 60}  # where it stops at the limit, the true ratio is larger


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
    return cp.Problem(cp.Minimize(cp.sum(multipliers) + cp.sum_squares(weights)), [matrix >> 0]).solve(**SCS) ** 0.5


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


def _other_sets(n, seed):
    """For each kind of set, the model, and the peer's constraints on the bias matrix with their cost."""
    import cvxpy as cp

    A, w, side = make("box", n, seed).A, np.arange(1.0, n + 1), round(n**0.5)
    second = np.diff(np.eye(n), 2, axis=0)

    def bounded(bias, matrix):
        return cp.bmat([[matrix, bias.T], [bias, np.eye(n)]]) >> 0

    def spectratope(bias):
        left, right = cp.Variable((side, side), PSD=True), cp.Variable((side, side), PSD=True)
        matrix = cp.kron(left, np.eye(side)) + cp.kron(np.eye(side), right)
        return cp.trace(left) + cp.trace(right), [bounded(bias, 100 * matrix)]

    def union(bias):
        costs = [cp.Variable(n, nonneg=True) for _ in range(2)]
        constraints = [
            bounded(bias, cp.diag(cp.multiply(v**2, each))) for v, each in zip((w, w[::-1]), costs, strict=True)
        ]
        return cp.maximum(*map(cp.sum, costs)), constraints

    def cylinder(bias):
        costs, lines = cp.Variable(n - 2, nonneg=True), np.linalg.svd(second)[2][-2:].T
        return cp.sum(costs), [bounded(bias @ np.linalg.pinv(second) / n, cp.diag(costs)), bias @ lines == 0]

    def peer(constrain):
        weights = cp.Variable((n, n))
        cost, constraints = constrain(np.eye(n) - weights.T @ A)
        return cp.Problem(cp.Minimize(cost + cp.sum_squares(weights)), constraints).solve(**SCS) ** 0.5

    sets = {
        "spectratope": (f"spectral_norm(reshape(x, {side}, {side})) <= 0.1", spectratope),
        "union": ("abs(w * x) <= 1 or abs(w[::-1] * x) <= 1", union),
        "unbounded": ("abs(diff(x, order = 2)) <= 1 / n", cylinder),
    }
    params = {"n": n, "A": A, "w": w}
    return {
        name: (partial(designed, model_text(assumption), params), partial(peer, constrain))
        for name, (assumption, constrain) in sets.items()
    }


def other_sets(seed):
    header = ("set", "n = 64, s", "SCS, s", "ratio", "proved risk", "SCS's claim", "n = 256, s")
    table, large = Table("Other sets", *header), _other_sets(256, seed)
    for name, (ours, theirs) in _other_sets(64, seed).items():
        (seconds, result), (peer, claim) = timed(ours), timed(theirs, 1)
        table.row(
            name, seconds, peer, peer / seconds, f"{result.risk:.6g}", f"{claim:.6g}", timed(large[name][0], 1)[0]
        )


PERIODIC = """
param blur
let laplacian = [[0, 1, 0], [1, -4, 1], [0, 1, 0]]
signal x in reals(256, 256)
assume norm(convolve(x, laplacian, mode = "wrap")) <= 5
observe y ~ gaussian(convolve(x, blur, mode = "wrap"), sigma = 0.01)
estimate best: x
"""


def periodic(seed):
    blur = np.random.default_rng(seed).uniform(size=(9, 9))
    seconds, result = timed(lambda: designed(PERIODIC, {"blur": blur / blur.sum()}))
    Table("Periodic deblurring, 256 x 256", "seconds", "gap", "weights").row(
        seconds, result.solver_gap, type(result.weights).__name__
    )
