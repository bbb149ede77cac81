"""Simulate least squares on a random design, whose mean squared error is sigma^2 p / (n - p - 1)."""

import infsup

MODEL = """
param n
param p
signal x in reals(p)
observe y ~ gaussian(randn(n, p) @ x, sigma = 1)   # each trial draws a new design
fit f: likelihood
"""

print("  n   p   simulated RMSE   the law")
for n, p in [(20, 5), (40, 5), (40, 20)]:
    result = infsup.compile(MODEL, n=n, p=p).simulate(100, truth={"x": 1})["f"]
    law = (p / (n - p - 1)) ** 0.5
    print(f"{n:3} {p:3}   {result.empirical:.3f} +- {result.empirical_stderr:.3f}   {law:.3f}")
    assert abs(result.empirical - law) < 4 * result.empirical_stderr
