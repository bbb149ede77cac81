"""Embed the compiler in Python: design an estimate once, then apply it to many data sets."""

import numpy as np

import infsup

MODEL = """
param A
param sigma

signal x in reals(shape(A)[1])
assume abs(x) <= 1 and norm(diff(x)) <= 1

observe y ~ gaussian(A @ x, sigma = sigma)
estimate profile: x
"""

# Twelve sensors each see a random mixture of twenty unknowns.
rng = np.random.default_rng(0)
A, sigma = rng.standard_normal((12, 20)), 0.2

profile = infsup.compile(MODEL, A=A, sigma=sigma).solve()["profile"]
print(profile)

# The design used no data. A leading axis applies it to a thousand data sets at once.
x = 0.8 * np.sin(np.linspace(0, 3, 20))
y = A @ x + sigma * rng.standard_normal((1000, 12))
errors = profile.apply(y=y).value - x
rmse = np.sqrt(np.mean(np.sum(errors**2, axis=1)))
print(f"\nAt this signal the error is {rmse:.3f}; at no allowed signal does it exceed {profile.risk:.3f}.")
assert rmse <= profile.risk

# The estimate is plain numbers, which can go anywhere.
assert np.allclose(profile.weights @ y[0] + profile.offset, profile.apply(y=y[0]).value)
