"""From a mean squared error to a radius that holds with probability 1 - epsilon.

For Gaussian or sub-Gaussian noise of variances s_i along its axes, a bias b and any 0 < t < 1 / (2 max s),

    ln E exp(t |error|^2) <= t b^2 / (1 - 2 t max s) - sum of ln(1 - 2 t s_i) / 2.

Counts and bounded draws have Pinelis's form of Bernstein's inequality for vectors. Chebyshev's holds for any noise.
"""

import math

import numpy as np
from scipy.special import chdtri

from infsup.compiler.estimation.linear.certificate import Certified
from infsup.model.operators import Array

_GRID = 1 / (1 + np.exp(-np.linspace(-14, 14, 113)))  # 2 t max s
_FAINT = 1e-10  # of the largest variance


def radius(found: Certified, confidence: float, is_subgaussian: bool) -> float:
    """`found.worst` must bound the squared bias, and `found.variance` all the noise."""
    miss, bias = 1 - confidence, math.sqrt(found.worst)
    radii = [bias + math.sqrt(found.variance / miss), math.sqrt(found.value() / miss)]
    if found.jump is None:
        radii.append(gaussian_radius(bias, found.spectrum(), miss, is_subgaussian))
    elif not is_subgaussian:
        level = math.log(2 / miss)
        third = level * found.jump / 3
        radii.append(bias + third + math.sqrt(third**2 + 2 * level * found.variance))
    return min(radii) * (1 + 1e-12) + found.rounding / math.sqrt(miss)


def emphasis_for_counts(confidence: float) -> float:
    """How many standard deviations a radius will take, if there are many counts."""
    return math.sqrt(min(1 / (1 - confidence), 2 * math.log(2 / (1 - confidence))))


def gaussian_radius(bias: float, variances: Array, miss: float, is_subgaussian: bool) -> float:
    largest = float(variances.max(initial=0.0))
    if largest == 0:
        return bias
    shares = variances[variances > 0] / largest
    logs = np.array([np.log1p(-point * shares).sum() for point in _GRID])
    noise = largest * (-2 * math.log(miss) - logs) / _GRID
    radii = [math.sqrt((noise + bias**2 / (1 - _GRID)).min()), bias + math.sqrt(noise.min())]
    if not is_subgaussian:
        # With every variance raised to the largest, the noise has a chi-squared law.
        radii.append(bias + math.sqrt(largest * chdtri(shares.size, miss)) * (1 + 1e-9))
        # Axes that only rounding gave a variance take a sliver of the misses, and no degree of freedom.
        is_faint, sliver = shares < _FAINT, 1e-9 * miss
        faint = math.sqrt(shares[is_faint].sum()) * (1 + math.sqrt(-2 * math.log(sliver)))
        rest = math.sqrt(chdtri(np.count_nonzero(~is_faint), miss - sliver)) * (1 + 1e-9)
        radii.append(bias + math.sqrt(largest) * (rest + faint))
    return min(radii)
