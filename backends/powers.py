"""The p-norm in the five cones.

norm_p(x) <= t  exactly when  |x_i| <= r_i^(1/p) t^(1 - 1/p)  for some r that sums to t.
"""

from fractions import Fraction

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.linear import Linear

_LARGEST_DENOMINATOR = 32  # the chain of second-order cones is at most this long


def p_norm(program: ProgramBuilder, bounds: Linear, vectors: Linear, p: float) -> None:
    """Row `i` of `vectors` has p-norm at most `bounds[i]`."""
    owners = np.repeat(np.arange(bounds.size), vectors.size // max(bounds.size, 1))
    if p == np.inf or vectors.size == bounds.size:
        _within(program, vectors, bounds[owners])
    elif p == 2:
        program.second_order(bounds, vectors)
    else:
        shares = program.variable(vectors.size)
        program.nonnegative(bounds - shares.scatter(owners, bounds.size))
        _within(program, vectors, shares if p == 1 else _geometric_mean(program, shares, bounds[owners], 1 / p))


def _within(program: ProgramBuilder, entries: Linear, bounds: Linear) -> None:
    program.nonnegative(bounds - entries)
    program.nonnegative(bounds + entries)


def _geometric_mean(program: ProgramBuilder, first: Linear, second: Linear, weight: float) -> Linear:
    """A variable that is at most `first^weight second^(1 - weight)`.

    A simple fraction needs only second-order cones, which every solver takes beside semidefinite ones.
    """
    fraction = Fraction(weight).limit_denominator(_LARGEST_DENOMINATOR)
    mean = program.variable(first.size)
    if abs(fraction - weight) > 1e-15 or not 0 < fraction < 1:
        # mean <= g (1 + ln(G / g)) <= G for every g > 0, where G is the geometric mean.
        guess, logs = program.variable(first.size), [program.variable(first.size) for _ in range(2)]
        program.exponential(logs[0], guess, first)
        program.exponential(logs[1], guess, second)
        program.nonnegative(guess + weight * logs[0] + (1 - weight) * logs[1] - mean)
        return mean
    # The mean at weight w, squared, is one of the two ends times the mean at the fractional part of 2 w.
    means = {Fraction(0): second, fraction: mean}
    while True:
        following = 2 * fraction % 1
        is_new = following not in means
        if is_new:
            means[following] = program.variable(first.size)
        program.rotated(means[following], first if 2 * fraction >= 1 else second, means[fraction])
        if not is_new:
            return mean
        fraction = following
