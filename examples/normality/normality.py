"""Simulate Poisson regression: J^(1/2) (estimate - truth) is nearly standard normal, J being the Fisher information."""

import numpy as np
from scipy import stats

import infsup

MODEL = """
param A
signal w in reals(2)
observe y ~ poisson(log = A @ w)
fit f: likelihood with confidence = 0.95
"""

A = np.column_stack([np.ones(300), np.linspace(0, 1, 300)])
truth = np.array([0.5, 1.0])
result = infsup.compile(MODEL, A=A).simulate(300, truth={"w": truth})["f"]

information = A.T @ (np.exp(A @ truth)[:, None] * A)
standardised = (result.estimates["w"] - truth) @ np.linalg.cholesky(information)
agreement = stats.kstest(standardised.ravel(), "norm").pvalue

print("covariance, which should be near the identity:", np.cov(standardised.T).round(2), sep="\n")
print(f"Kolmogorov-Smirnov p-value against the standard normal: {agreement:.2f}")
print(f"coverage of the 95% Wald intervals: {result.coverage:.3f}")
assert agreement > 0.001 and abs(result.coverage - 0.95) < 0.04
