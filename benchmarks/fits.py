"""Time fits from model text, beside scikit-learn and glum.

    python benchmarks/fits.py [--seed S] [--repeats N] [CASE ...]

Each case runs in a process of its own, so that its peak memory is its own. A peer gets the loosest tolerance at which
its coefficients come within 1e-6 of the answer, and its fastest solver is the one to compare with.
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

import infsup

ACCURACY = 1e-6
SIDE = 256


def timed(work, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def fitted(text, repeats=1, **params):
    seconds, fit = timed(lambda: infsup.compile(text, **params).solve()["best"], repeats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(
        f"  {'infsup':30} {seconds:8.3f} s  gap {fit.solver_gap:.1e}, {fit.iterations} iterations, peak {peak:.2f} GB"
    )
    return seconds, fit


def beside(peers, answer, seconds, repeats):
    for name, run in peers.items():
        for tolerance in 10.0 ** -np.arange(2, 13):
            if (error := np.abs(run(tolerance) - answer).max()) <= ACCURACY:
                break
        own, _ = timed(partial(run, tolerance), repeats)
        print(f"  {name:30} {own:8.3f} s  {own / seconds:.2f} times as long; tol {tolerance:.0e}, error {error:.0e}")


def regression(family, correlation, random, repeats):
    from glum import GeneralizedLinearRegressor
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    rows, columns = 100_000, 100
    A = random.normal(size=(rows, columns))
    for column in range(1, columns):
        A[:, column] = correlation * A[:, column - 1] + np.sqrt(1 - correlation**2) * A[:, column]
    eta = A @ random.normal(size=columns) / np.sqrt(columns)
    is_binary = family == "binomial"
    b = 1.0 * (random.binomial(1, expit(eta)) if is_binary else random.poisson(np.exp(eta / 2)))
    text = f"""
        param A
        param b
        signal x in reals({columns})
        observe y ~ {"bernoulli(logit = A @ x)" if is_binary else "poisson(log = A @ x)"}
        data y = b
        fit best: likelihood
    """
    seconds, fit = fitted(text, repeats, A=A, b=b)
    print(f"  {'its standard errors, when read':30} {timed(lambda: fit.stderr, 1)[0]:8.3f} s")

    def scikit(solver, tolerance):
        model = partial(LogisticRegression, C=np.inf) if is_binary else partial(PoissonRegressor, alpha=0)
        return model(fit_intercept=False, solver=solver, tol=tolerance, max_iter=1000).fit(A, b).coef_.ravel()

    def glum(solver, tolerance):
        options = {"family": family, "alpha": 0, "fit_intercept": False, "max_iter": 1000}
        return GeneralizedLinearRegressor(solver=solver, gradient_tol=tolerance, **options).fit(A, b).coef_

    solvers = ("lbfgs", "newton-cholesky", "newton-cg")[: 3 if is_binary else 2]
    peers = {f"scikit-learn {solver}": partial(scikit, solver) for solver in solvers}
    peers |= {f"glum {solver}": partial(glum, solver) for solver in ("irls-ls", "lbfgs")}
    beside(peers, fit.value["x"], seconds, repeats)


def phantom(random):
    """Overlapping ellipses, with values from 0 to 1."""
    down, across = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    image = 0.3 * ((down / 0.9) ** 2 + (across / 0.7) ** 2 < 1)
    for _ in range(12):
        (a, b), (height, width) = random.uniform(-0.45, 0.45, 2), random.uniform(0.03, 0.25, 2)
        image += random.uniform(0.1, 0.4) * (((down - a) / height) ** 2 + ((across - b) / width) ** 2 < 1)
    return image / image.max()


TOTAL_VARIATION = "(sum(abs(diff(x, axis = 0))) + sum(abs(diff(x, axis = 1))))"


def mri(penalty, random, repeats):
    image = phantom(random) * np.exp(1j * np.linspace(0, 1, SIDE))
    if "diff" not in penalty:
        image *= random.random(image.shape) < 0.1
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2))
    mask = random.random(image.shape) < 0.15 + np.exp(-((radius / 0.12) ** 2))
    noise = 0.02 / np.sqrt(2) * (random.normal(size=(mask.sum(), 2)) @ [1, 1j])
    text = f"""
        param mask
        param b
        signal x in complex({SIDE}, {SIDE})
        observe y ~ gaussian(dft(x)[mask], sigma = 0.02)
        data y = b
        fit best: likelihood {penalty}
    """
    _, fit = fitted(text, mask=mask, b=np.fft.fft2(image, norm="ortho")[mask] + noise)
    print(f"  relative error of the image: {np.linalg.norm(fit.value['x'] - image) / np.linalg.norm(image):.3f}")


def poisson_imaging(penalty, random, repeats):
    from scipy.signal import convolve2d

    image, profile = 100 * phantom(random), np.exp(-(np.arange(-4, 5) ** 2) / 4)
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
    _, fit = fitted(text, kernel=kernel, b=random.poisson(convolve2d(image, kernel, "same") + 1))
    print(f"  relative error of the image: {np.linalg.norm(fit.value['x'] - image) / np.linalg.norm(image):.3f}")


def pagerank(random, repeats):
    nodes, links = 1_000_000, 8
    sources = np.repeat(np.arange(nodes, dtype=np.int32), links)
    targets = (nodes * random.random(sources.size) ** 3).astype(np.int32)  # a few pages get most links
    P = sp.csr_array((np.full(sources.size, 1 / links), (targets, sources)), shape=(nodes, nodes))
    text = f"""
        param P
        signal x in reals({nodes})
        fit best: minimize sum_squares(0.85 * (P @ x) + 0.15 * mean(x) - x) + (sum(x) - 1)^2
    """
    _, fit = fitted(text, P=P)
    ranks = np.full(nodes, 1 / nodes)
    for _ in range(40):
        ranks = 0.85 * (P @ ranks) + 0.15 / nodes
    print(f"  l1 distance from the power method's ranks: {np.abs(fit.value['x'] - ranks).sum():.1e}")


def graphical(random, repeats):
    from sklearn.covariance import graphical_lasso

    side, count, weight = 200, 400, 0.1
    edges = np.triu(random.random((side, side)) < 0.02, 1) * random.uniform(-0.5, 0.5, (side, side))
    precision = edges + edges.T + (0.3 - np.linalg.eigvalsh(edges + edges.T)[0]) * np.eye(side)
    draws = random.multivariate_normal(np.zeros(side), np.linalg.inv(precision), count)
    text = f"""
        param b
        signal K in symmetric({side})
        observe y ~ gaussian(zeros({side}), precision = K) repeat {count}
        data y = b
        fit best: likelihood with penalty = {count * weight / 2} * norm((1 - eye({side})) * K, 1)
    """
    seconds, fit = fitted(text, repeats, b=draws)

    def scikit(tolerance):
        return graphical_lasso(draws.T @ draws / count, weight, tol=tolerance, enet_tol=tolerance / 100)[1]

    beside({"scikit-learn": scikit}, fit.value["K"], seconds, repeats)


CASES = {
    "logistic": partial(regression, "binomial", 0.0),
    "logistic-correlated": partial(regression, "binomial", 0.9),
    "poisson": partial(regression, "poisson", 0.0),
    "poisson-correlated": partial(regression, "poisson", 0.9),
    "mri": partial(mri, ""),
    "mri-tv": partial(mri, f"with penalty = 20 * {TOTAL_VARIATION}"),
    "mri-l1": partial(mri, "with penalty = 40 * sum(abs(x))"),
    "poisson-imaging": partial(poisson_imaging, ""),
    "poisson-imaging-tv": partial(poisson_imaging, f"with penalty = 0.05 * {TOTAL_VARIATION}"),
    "pagerank": pagerank,
    "graphical": graphical,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if len(options.cases) != 1:
        for case in options.cases or CASES:
            subprocess.run([sys.executable, __file__, case, f"--seed={options.seed}", f"--repeats={options.repeats}"])
        return
    warnings.simplefilter("ignore")
    print(options.cases[0], flush=True)
    CASES[options.cases[0]](np.random.default_rng(options.seed), options.repeats)


if __name__ == "__main__":
    main()
