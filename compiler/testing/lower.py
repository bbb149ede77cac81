"""What no test can beat, from two distributions of log-affinity l that it must tell apart.

Errors of at most e and b need exp(l) <= sqrt(e (1 - b)) + sqrt(b (1 - e)). Two Gaussians that differ only by a shift
need the whitened distance sqrt(-8 l) >= z(e) + z(b), which says more.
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


def budget_for(first: float, second: float, is_shift: bool) -> float:
    """Minus the log-affinity up to which no test has errors as small as these."""
    if first + second >= 1:
        return 0.0
    if is_shift:
        return float(ndtri(first) + ndtri(second)) ** 2 / 8
    return -math.log(math.sqrt(first * (1 - second)) + math.sqrt(second * (1 - first)))


def needed_repeats(log_affinity: float, risk: float, is_shift: bool) -> int | None:
    """The repeats that every test needs, or `None` if no number is enough."""
    if (needed := -budget_for(risk, risk, is_shift)) == 0:
        return 1
    ratio = needed / log_affinity if log_affinity < 0 else math.inf
    return max(math.ceil(ratio * (1 - 1e-9)), 1) if ratio < math.inf else None
