"""Scaled least squares: the least-squares coefficients times the least c > 0 with  c mean phi''(b + c u) = 1.

Here u is the least-squares fit to the centred data and phi the scheme's cumulant. If the design holds an intercept,
b solves  mean phi'(b + c u) = mean y.  Otherwise b is zero.
"""

from dataclasses import replace

import numpy as np

from infsup.backends.fitting.least_squares import least_squares
from infsup.backends.fitting.losses import Exponential, RowLoss, Softplus, Squares
from infsup.backends.fitting.newton import newton
from infsup.backends.protocol import Settings
from infsup.compiler.fitting.criterion import Criterion
from infsup.compiler.fitting.minimise import Minimum
from infsup.model.errors import ModelError
from infsup.model.operators import Array

_REMEDY = "remove `method` to fit the likelihood itself"


def require_plain_regression(criterion: Criterion, is_constrained: bool) -> None:
    terms = criterion.terms
    if len(terms) != 1 or not criterion.likelihoods or not isinstance(terms[0].function, Softplus | Exponential):
        needed = "the likelihood of one `bernoulli(logit = ...)` or `poisson(log = ...)` observation"
        raise ModelError(f"scaled least squares needs {needed}", None, _REMEDY)
    if is_constrained or criterion.stated.terms or terms[0].offset.any():
        raise ModelError("scaled least squares takes no constraint, penalty or offset", None, _REMEDY)


def scaled_least_squares(criterion: Criterion, settings: Settings) -> Minimum:
    from scipy.optimize import brentq

    (term,) = criterion.terms
    loss = term.function
    assert isinstance(loss, RowLoss)
    total = loss.weights.sum()
    mean = loss.weights @ loss.targets / total

    def regressed(targets: Array) -> tuple[Array, bool | None]:
        squares = replace(term, function=Squares(loss.weights, targets))
        found = least_squares(replace(criterion.smooth, terms=(squares,)), settings)
        return found.x, found.is_unique

    (slopes, is_unique), (level, _) = regressed(loss.targets - mean), regressed(np.ones(loss.targets.size))
    has_intercept = np.allclose(term.apply(level), 1.0, 0, 1e-8)
    fitted = term.apply(slopes)

    def intercept(c: float) -> float:
        if not has_intercept:
            return 0.0
        reach = c * np.abs(fitted).max() + 100
        return float(brentq(lambda b: np.arcsinh(min(loss.evaluate(b + c * fitted)[1].sum(), 1e300)), -reach, reach))

    def excess(c: float) -> float:
        return float(min(c * loss.bends(intercept(c) + c * fitted).sum() / total, 1e300) - 1)

    is_degenerate = has_intercept and (mean == 0 or (mean == 1 and isinstance(loss, Softplus)))
    trials = 1.3 ** np.arange(-2, -2 if is_degenerate else 60) / max(loss.targets.max(), 1.0)
    upper = next((c for c in trials if excess(c) >= 0), None)
    if upper is None:
        cause = "the outcomes are nearly separated, or the design is far from Gaussian"
        raise ModelError("no scale fits the least-squares coefficients to these data", None, cause, _REMEDY)
    c = brentq(excess, 0.0 if upper == trials[0] else upper / 1.3, upper, xtol=1e-14 * upper)
    x = c * slopes + intercept(c) * level
    return Minimum(x, newton(criterion.smooth, replace(settings, iterations=0), x).gap, 0, is_unique)
