"""Split a fit's error into optimisation, statistical and model parts, against the number of iterations."""

import numpy as np

import infsup

# The truth lies outside the assumed box, so even exact data would not recover it.
MODEL = """
param A
param steps
signal x in box(-1, ones(shape(A)[1]))
observe y ~ gaussian(A @ x, sigma = 0.3)
fit f: likelihood with iterations = steps
"""

rng = np.random.default_rng(0)
A = rng.standard_normal((60, 12)) * np.geomspace(1, 0.3, 12)
truth = np.linspace(-1.2, 1.2, 12)


def fits(steps):
    """One estimate a row. The seed is fixed, so every call sees the same data."""
    return infsup.compile(MODEL, A=A, steps=steps).simulate(20, "structured", truth={"x": truth})["f"].estimates["x"]


def size(errors):
    return np.sqrt(np.mean(np.sum(np.atleast_2d(errors) ** 2, axis=1)))


converged = fits(10_000)
noiseless = infsup.compile(MODEL, A=A, steps=10_000).solve(data={"y": A @ truth})["f"].value["x"]
statistical, model = size(converged - noiseless), size(noiseless - truth)

print("iterations   total   <=   optimisation + statistical + model")
for steps in (1, 2, 4, 8, 32):
    stopped = fits(steps)
    total, optimisation = size(stopped - truth), size(stopped - converged)
    print(f"{steps:10}   {total:.3f}        {optimisation:12.3f}   {statistical:11.3f}   {model:.3f}")
    assert total <= optimisation + statistical + model
assert optimisation < statistical
