"""What the exponential adds to its tangent, s (exp(x / s) - 1) - x, in second-order cones.

An exponential cone holds 1 + x + x^2 / 2, so a solver loses the last term once x is below about 1e-3. Here that term
has variables of its own. With n = 16 and the Gauss-Radau rule (t, w) for ln(1 + u) = u - integral t u^2 / (1 + t u),

    y >= x + sum w t y^2 / (n s + t y)   implies   y >= n s (exp(x / n s) - 1),

and four squarings, y <- y + y^2 / (2 n s) with n halved each time, end at s (exp(x / s) - 1).
The bound is always safe. Its error in the exponent is below 1e-7 for |x| <= 2 s, and 1e-5 for |x| <= 4 s.
"""

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.linear import Linear

CONES = 7  # for each entry, each of three rows and with one variable
_ROOTS = (16, 8, 4, 2)
_NODES = ((4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1.0)
_WEIGHTS = ((16 - 6**0.5) / 36, (16 + 6**0.5) / 36, 1 / 9)


def exp_minus_one(program: ProgramBuilder, exponents: Linear, scale: Linear, units: Array) -> Linear:
    """At least `scale * expm1(exponents / scale)`, where `scale` is near 1 and the exponents are near `units`."""
    size, squared = exponents.size, np.square(units)
    scale, root = Linear.of(scale, size), _ROOTS[0]
    shares = [program.variable(size) for _ in _NODES]
    bound = exponents
    for share, node, weight in zip(shares, _NODES, _WEIGHTS, strict=True):
        bound = bound + share * (squared * node * weight / root)
    for share, node in zip(shares, _NODES, strict=True):
        program.rotated(share, scale + bound * (node / root), bound / units)
    for root in _ROOTS:
        square = program.variable(size)
        program.rotated(square, scale, bound / units)
        bound = bound + square * (squared / (2 * root))
    return bound
