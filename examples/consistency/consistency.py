"""Simulate logistic regression as n grows: its error falls like 1 / sqrt(n)."""

import infsup

MODEL = """
param n
signal w in reals(3)
observe y ~ bernoulli(logit = randn(n, 3) @ w)
fit f: likelihood
"""

print("    n   RMSE    times sqrt(n)")
scaled = []
for n in (200, 800, 3200):
    error = infsup.compile(MODEL, n=n).simulate(60, truth={"w": [1, -1, 0.5]})["f"].empirical
    scaled.append(error * n**0.5)
    print(f"{n:5}   {error:.3f}   {scaled[-1]:.2f}")
assert max(scaled) < 1.4 * min(scaled)
