"""The two programs that propose an affine detector for a pair of regions.

One minimises the two worst moment bounds directly. For simple families its dual, which finds the two members of
largest affinity, is several times smaller, and the dual's multipliers give both the detector and its proof.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.protocol import Outcome, Status
from infsup.compiler.schemes.family import Scaling
from infsup.compiler.schemes.regions import Window
from infsup.compiler.schemes.worst import Side, worst
from infsup.compiler.solve import Solve

WIDEST = 1e3  # units that a weight may reach in one program
_SIGNS = (-1.0, 1.0)
_LOG_RATIOS = (20.0, 10.0)  # caps on the weight of a count that is impossible under one side


class Proposal(NamedTuple):
    """`guesses` are weights, the most promising first, and `sides` gives what proves each."""

    points: list[Array]
    claim: float
    is_solved: bool
    is_capped: Array  # for each weight
    guesses: list[Array]
    sides: Callable[[Array], list[Side]]


def is_solved(outcome: Outcome) -> bool:
    return outcome.status in (Status.SOLVED, Status.INACCURATE)


def by_affinity(windows: list[Window], scaling: Scaling, solve: Solve) -> Proposal:
    program, product = ProgramBuilder(), windows[0].region.product
    (v, first), (other_v, second) = (window.image.member(program) for window in windows)
    separation = product.separation(program, first, second, scaling)
    outcome = solve.point(program.minimise(separation.cost / scaling.level))
    points, members = _members(windows, [windows[0].point(outcome[v]), windows[1].point(outcome[other_v])])
    multipliers = np.split(outcome.dual(slice(None)), np.cumsum([window.row_units.size for window in windows]))

    def sides(weights: Array) -> list[Side]:
        return [
            Side(each.region, sign, product.touching(sign * weights, at), each.multipliers(2 * scaling.level * z))
            for each, sign, at, z in zip(windows, _SIGNS, members, multipliers, strict=False)
        ]

    assert separation.weights
    plain = (separation.weights(outcome), product.best_weights(*members))
    guesses = [product.sharpened(guess, members[0], members[1], cap) for guess in plain for cap in _LOG_RATIOS]
    claim = -float(outcome[separation.cost][0])
    return Proposal(points, claim, is_solved(outcome), np.zeros(product.size, bool), guesses, sides)


def by_moments(windows: list[Window], scaling: Scaling, solve: Solve) -> Proposal:
    program, product = ProgramBuilder(), windows[0].region.product
    relative = program.variable(product.size)
    # Perfect separation has no best detector, and neither has a weight that changes nothing.
    program.nonnegative(1 - relative / WIDEST)
    program.nonnegative(1 + relative / WIDEST)
    weights = relative * scaling.units
    bounds = [
        worst(program, window.region, sign, weights, scaling, anchor=window.anchor)
        for window, sign in zip(windows, _SIGNS, strict=True)
    ]
    objective = (bounds[0].value + bounds[1].value) / 2
    outcome = solve.point(program.minimise(objective))
    points, members = _members(windows, [bound.hardest(outcome, 0.5) for bound in bounds])
    return Proposal(
        points,
        float(outcome[objective][0]) * scaling.level,
        is_solved(outcome),
        np.abs(outcome[relative]) > 0.9 * WIDEST,
        [product.sharpened(outcome[weights], members[0], members[1], _LOG_RATIOS[0]), outcome[weights]],
        lambda _: [bound.side(outcome) for bound in bounds],
    )


def _members(windows: list[Window], found: list[Array | None]) -> tuple[list[Array], list[Array]]:
    """The points, with the anchor for any that is not proved inside, and their parameters."""
    points = [window.anchor if v is None else v for window, v in zip(windows, found, strict=True)]
    return points, [window.region.parameters(v) for window, v in zip(windows, points, strict=True)]
