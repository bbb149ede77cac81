"""Fits from model text, beside scikit-learn and glum.

A peer gets the loosest tolerance at which its coefficients come within 1e-6 of the answer.
"""

import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from measure import Table, in_fresh_process, timed
from scipy.special import expit

import infsup

ACCURACY = 1e-6
SIDE = 256
TOTAL_VARIATION = "(sum(abs(diff(x, axis = 0))) + sum(abs(diff(x, axis = 1))))"


def fitted(text, **params):
    return infsup.compile(text, **params).solve()["best"]


def at_equal_accuracy(peer, answer):
    """The peer's seconds and its error. It is a function of its tolerance."""
    with warnings.catch_warnings(action="ignore"):
        for tolerance in 10.0 ** -np.arange(2, 13):
            if (error := np.abs(peer(tolerance) - answer).max()) <= ACCURACY:
                break
        return timed(partial(peer, tolerance))[0], error


def _regression(family, correlation, seed, rows=100_000, columns=100):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(rows, columns))
    for column in range(1, columns):
        A[:, column] = correlation * A[:, column - 1] + np.sqrt(1 - correlation**2) * A[:, column]
    eta = A @ rng.normal(size=columns) / np.sqrt(columns)
    is_binary = family == "binomial"
    text = f"""
        param A
        param b
        signal x in reals({columns})
        observe y ~ {"bernoulli(logit = A @ x)" if is_binary else "poisson(log = A @ x)"}
        data y = b
        fit best: likelihood
    """
    return text, A, 1.0 * (rng.binomial(1, expit(eta)) if is_binary else rng.poisson(np.exp(eta / 2)))


def _peers(family, A, b):
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    def scikit(solver, tolerance):
        model = partial(LogisticRegression, C=np.inf) if family == "binomial" else partial(PoissonRegressor, alpha=0)
        return model(fit_intercept=False, solver=solver, tol=tolerance, max_iter=1000).fit(A, b).coef_.ravel()

    def glum(solver, tolerance):
        options = {"family": family, "alpha": 0, "fit_intercept": False, "max_iter": 1000}
        return GeneralizedLinearRegressor(solver=solver, gradient_tol=tolerance, **options).fit(A, b).coef_

    solvers = ("lbfgs", "newton-cholesky", "newton-cg")[: 3 if family == "binomial" else 2]
    peers = {f"scikit-learn {solver}": partial(scikit, solver) for solver in solvers}
    return peers | {f"glum {solver}": partial(glum, solver) for solver in ("irls-ls", "lbfgs")}


def regressions(seed):
    header = ("family", "correlation", "infsup, s", "fastest peer", "its s", "ratio", "its error", "`stderr`, s")
    table = Table("Regressions, 100,000 x 100", *header)
    for family in ("binomial", "poisson"):
        for correlation in (0.0, 0.9):
            text, A, b = _regression(family, correlation, seed)
            ours, fit = timed(partial(fitted, text, A=A, b=b))
            peers = {name: at_equal_accuracy(peer, fit.value["x"]) for name, peer in _peers(family, A, b).items()}
            name = min(peers, key=peers.get)
            theirs, error = peers[name]
            table.row(family, correlation, ours, name, theirs, theirs / ours, error, timed(fit.errors.get, 1)[0])


def graphical_lasso(seed, side=200, count=400):
    from sklearn import covariance

    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((side, side)) < 0.02, 1) * rng.uniform(-0.5, 0.5, (side, side))
    precision = edges + edges.T + (0.3 - np.linalg.eigvalsh(edges + edges.T)[0]) * np.eye(side)
    draws = rng.multivariate_normal(np.zeros(side), np.linalg.inv(precision), count)
    text = f"""
        param b
        param weight
        signal K in symmetric({side})
        observe y ~ gaussian(zeros({side}), precision = K) repeat {count}
        data y = b
        fit best: likelihood with penalty = {count / 2} * weight * norm((1 - eye({side})) * K, 1)
    """

    def scikit(weight, tolerance):
        return covariance.graphical_lasso(draws.T @ draws / count, weight, tol=tolerance, enet_tol=tolerance / 100)[1]

    header = ("weight", "edges", "infsup, s", "scikit-learn, s", "ratio", "its error")
    table = Table(f"Graphical lasso, p = {side}", *header)
    for weight in (0.2, 0.1, 0.03):
        ours, fit = timed(partial(fitted, text, b=draws, weight=weight))
        theirs, error = at_equal_accuracy(partial(scikit, weight), fit.value["K"])
        table.row(weight, np.count_nonzero(np.triu(fit.value["K"], 1)), ours, theirs, theirs / ours, error)


def _phantom(rng):
    """Overlapping ellipses, with values from 0 to 1."""
    down, across = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    image = 0.3 * ((down / 0.9) ** 2 + (across / 0.7) ** 2 < 1)
    for _ in range(12):
        (a, b), (height, width) = rng.uniform(-0.45, 0.45, 2), rng.uniform(0.03, 0.25, 2)
        image += rng.uniform(0.1, 0.4) * (((down - a) / height) ** 2 + ((across - b) / width) ** 2 < 1)
    return image / image.max()


def _mri(penalty, rng):
    image = _phantom(rng) * np.exp(1j * np.linspace(0, 1, SIDE))
    if "diff" not in penalty:
        image *= rng.random(image.shape) < 0.1
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2))
    mask = rng.random(image.shape) < 0.15 + np.exp(-((radius / 0.12) ** 2))
    noise = 0.02 / np.sqrt(2) * (rng.normal(size=(mask.sum(), 2)) @ [1, 1j])
    text = f"""
        param mask
        param b
        signal x in complex({SIDE}, {SIDE})
        observe y ~ gaussian(dft(x)[mask], sigma = 0.02)
        data y = b
        fit best: likelihood {penalty}
    """
    return text, {"mask": mask, "b": np.fft.fft2(image, norm="ortho")[mask] + noise}, image


def _poisson_imaging(penalty, rng):
    from scipy.signal import convolve2d

    image, profile = 100 * _phantom(rng), np.exp(-(np.arange(-4, 5) ** 2) / 4)
    kernel = np.outer(profile, profile) / profile.sum() ** 2
    text = f"""
        param kernel
        param b
        signal x in reals({SIDE}, {SIDE})
        assume x >= 0
        observe y ~ poisson(convolve(x, kernel, mode = "same") + 1)
        data y = b
        fit best: likelihood {penalty}
    """
    return text, {"kernel": kernel, "b": rng.poisson(convolve2d(image, kernel, "same") + 1)}, image


def _pagerank(rng, nodes=1_000_000, links=8):
    sources = np.repeat(np.arange(nodes, dtype=np.int32), links)
    targets = (nodes * rng.random(sources.size) ** 3).astype(np.int32)  # a few pages get most links
    P = sp.csr_array((np.full(sources.size, 1 / links), (targets, sources)), shape=(nodes, nodes))
    text = f"""
        param P
        signal x in reals({nodes})
        fit best: minimize sum_squares(0.85 * (P @ x) + 0.15 * mean(x) - x) + (sum(x) - 1)^2
    """
    ranks = np.full(nodes, 1 / nodes)
    for _ in range(40):
        ranks = 0.85 * (P @ ranks) + 0.15 / nodes
    return text, {"P": P}, ranks


# Each gives a model, its params, and the true image or the power method's ranks.
LARGE = {
    "MRI": partial(_mri, ""),
    "MRI, total variation": partial(_mri, f"with penalty = 20 * {TOTAL_VARIATION}"),
    "MRI, l1": partial(_mri, "with penalty = 40 * sum(abs(x))"),
    "Poisson imaging": partial(_poisson_imaging, ""),
    "Poisson imaging, total variation": partial(_poisson_imaging, f"with penalty = 0.05 * {TOTAL_VARIATION}"),
    "PageRank": _pagerank,
}


def _large(name, seed):
    text, params, truth = LARGE[name](np.random.default_rng(seed))
    seconds, fit = timed(partial(fitted, text, **params), 1)
    return seconds, fit.iterations, fit.solver_gap, np.linalg.norm(fit.value["x"] - truth) / np.linalg.norm(truth)


def large_fits(seed):
    header = ("fit", "seconds", "iterations", "gap", "relative error", "peak MB")
    table = Table(f"Images of {SIDE} x {SIDE}, and a graph of a million nodes", *header)
    for name in LARGE:
        figures, megabytes = in_fresh_process(_large, name, seed)
        table.row(name, *figures, megabytes)
