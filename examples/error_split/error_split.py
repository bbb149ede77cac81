"""Split a fit's error into optimisation, statistical and model parts, against the number of iterations."""

import numpy as np

import infsup

# The truth lies outside the assumed box, so even exact data would not recover it.
MODEL = """
param A
param steps
param draws = 200
signal x in box(-1, ones(shape(A)[1]))
observe y ~ bernoulli(logit = A @ x) repeat draws
fit f: likelihood with iterations = steps
"""

rng = np.random.default_rng(0)
A = rng.standard_normal((40, 6))
truth = np.linspace(-1.2, 1.2, 6)


def fits(steps):
    """One estimate a row. The seed is fixed, so every call sees the same data."""
    return infsup.compile(MODEL, A=A, steps=steps).simulate(10, "structured", truth={"x": truth})["f"].estimates["x"]


def size(errors):
    return np.sqrt(np.mean(np.sum(np.atleast_2d(errors) ** 2, axis=1)))


converged = fits(100)
exact = infsup.counts(np.round(1e9 / (1 + np.exp(-A @ truth))))
noiseless = infsup.compile(MODEL, A=A, steps=100, draws=10**9).solve(data={"y": exact})["f"].value["x"]
statistical, model = size(converged - noiseless), size(noiseless - truth)

print("iterations   total   <=   optimisation + statistical + model")
for steps in (1, 2, 3, 4):
    stopped = fits(steps)
    total, optimisation = size(stopped - truth), size(stopped - converged)
    print(f"{steps:10}   {total:.3f}        {optimisation:12.3f}   {statistical:11.3f}   {model:.3f}")
    assert total <= optimisation + statistical + model
assert optimisation < statistical
