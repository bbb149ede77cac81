"""The largest entry of the error, from one scalar estimate for each entry.

With biases b_i and standard errors s_i, every level t has  E max |e_i|^2 <= t^2 + sum of E (|e_i|^2 - t^2)_+.
A radius gives each entry an equal share of the chance of a miss.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtr

from infsup.compiler import methods
from infsup.compiler.estimation import lower
from infsup.compiler.plan import Plan
from infsup.compiler.solve import Solve
from infsup.model.operators import Array, Explicit, dense
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.estimates import LinearEstimator
from infsup.runtime.procedure import Deferred, LowerBound

_LEVELS = 200


def plan(problem: Problem, target: Estimate, is_subgaussian: bool) -> Plan:
    count, first = target.expression.rows, methods.plans(problem, _entry(target, 0))[0]
    structure = (f"each of the target's {count} real entries is estimated on its own", *first.structure)
    design = partial(_design, problem, target, is_subgaussian)
    return Plan("linear", structure, design, first.size, count * first.programs)


def _entry(target: Estimate, row: int) -> Estimate:
    count = target.expression.rows
    return replace(
        target,
        expression=target.expression.flat().take(np.array(row)),
        loss="l2",
        method="linear",
        confidence=1 - (1 - (target.confidence or 0.5)) / count,
        weights=None if target.weights is None else dense(target.weights[[row]]),
        offset=None if target.offset is None else np.broadcast_to(np.ravel(target.offset), count)[[row]],
    )


def _designed(problem: Problem, target: Estimate, solve: Solve, row: int) -> LinearEstimator:
    found = methods.plans(problem, _entry(target, row))[0].design(solve)
    assert isinstance(found, LinearEstimator)
    return replace(found, bound=Deferred(LowerBound()))


def _design(problem: Problem, target: Estimate, is_subgaussian: bool, solve: Solve) -> LinearEstimator:
    expression = target.expression
    rows = solve.each("entries", partial(_designed, problem, target, solve.detached()), range(expression.rows))
    if target.confidence:
        risk = float(np.linalg.norm(np.reshape([row.risk for row in rows], (-1, expression.size)), axis=0).max())
    else:
        biases, deviations = np.array([(row.bias, row.stderr) for row in rows], float).T
        risk = _largest_entry(biases, deviations, is_subgaussian) * (2**0.5 if expression.is_complex else 1.0)
    weights = sp.vstack([sp.csr_array(row.operator.matrix()) for row in rows], format="csr")
    return replace(
        rows[0],
        risk=risk * (1 + 1e-12),
        solver_claim=None,
        solver_gap=max(row.solver_gap or 0.0 for row in rows),
        leak=max(row.leak for row in rows) * (2**0.5 if expression.is_complex else 1.0),
        bound=Deferred(partial(lower.lower_bound, problem, target, lower.Hints())),
        shape=expression.shape,
        is_complex=expression.is_complex,
        loss="linf",
        confidence=target.confidence,
        bias=None,
        stderr=None,
        operator=Explicit(weights if 3 * weights.nnz < np.prod(weights.shape) else weights.toarray()),
        constant=np.concatenate([row.constant for row in rows]),
    )


def _largest_entry(biases: Array, deviations: Array, is_subgaussian: bool) -> float:
    """The excess over t^2 is the integral, from t on, of 2 u P(|e| > u)."""
    least = float(np.sum(biases**2 + deviations**2))
    deviations = np.maximum(deviations, 1e-150 + 1e-15 * np.sqrt(least))
    for t in np.linspace(biases.max() if is_subgaussian else 0.0, (biases + 8 * deviations).max(), _LEVELS):
        excess = 0.0
        for mean in (biases, -biases):
            z = np.minimum((t - mean) / deviations, 1e3)
            tail, bell = ndtr(-z), np.exp(-(z**2) / 2)
            if is_subgaussian:
                excess += np.sum(2 * deviations**2 * bell + 2 * mean * deviations * np.sqrt(2 * np.pi) * tail)
            else:
                terms = (mean**2 + deviations**2 - t**2) * tail + deviations * (mean + t) * bell / np.sqrt(2 * np.pi)
                excess += np.sum(terms)
        least = min(least, t**2 + max(excess, 0.0))
    return float(np.sqrt(least))
