"""What no test can beat, from two distributions of log-affinity l that it must tell apart.

One of its two errors is at least (1 - sqrt(1 - exp(2 l))) / 2. For two Gaussians that differ only by a shift, the least
is exactly Q(sqrt(-2 l)).
"""

import math

from scipy.special import ndtr, ndtri

from infsup.compiler.schemes.gaussian import KnownNoise
from infsup.compiler.schemes.product import Product


def is_shift_family(product: Product) -> bool:
    return all(isinstance(family, KnownNoise) for family in product.families)


def least_error(log_affinity: float, is_shift: bool) -> float:
    twice = 2 * min(log_affinity, 0.0)
    return float(ndtr(-math.sqrt(-twice))) if is_shift else math.exp(twice) / (2 + 2 * math.sqrt(-math.expm1(twice)))


def needed_affinity(risk: float, is_shift: bool) -> float:
    """No test has this risk between distributions of a larger log-affinity."""
    if risk >= 0.5:
        return 0.0
    return -(float(ndtri(risk)) ** 2) / 2 if is_shift else (math.log(4 * risk) + math.log1p(-risk)) / 2


def needed_repeats(log_affinity: float, risk: float, is_shift: bool) -> int | None:
    """The repeats that every test needs, or `None` if no number is enough."""
    if (needed := needed_affinity(risk, is_shift)) == 0:
        return 1
    ratio = needed / log_affinity if log_affinity < 0 else math.inf
    return max(math.ceil(ratio * (1 - 1e-9)), 1) if ratio < math.inf else None
