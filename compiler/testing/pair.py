"""The affine detector of least risk between two convex regions.

With P_j the worst log moment-generating bound over region j, minimise L = (P_1(-h) + P_2(h)) / 2. For any h, the
detector h't + (P_1(-h) - P_2(h)) / 2 has both risks at most exp(L). For simple families the dual program, which finds
the two members of largest affinity, is smaller, and its multipliers give h and the proof.

Each round is scaled by the last one's answer, and magnified about it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.protocol import Outcome, Settings, Status
from infsup.compiler.schemes.family import Scaling
from infsup.compiler.schemes.regions import Region, Window, scaling_at
from infsup.compiler.schemes.worst import Side, prove, worst
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import Solve
from infsup.model.errors import SolveError

_ROUNDS = 7
_LOG_RATIOS = (20.0, 10.0)  # caps on the weight of a count that is impossible under one side
_WIDEST = 1e3  # units that a weight may reach in one round
_CERTAIN = -1e4  # a log-risk that stands for perfect separation
_AGREEING = 1e-9
_NEGLIGIBLE = 1e-7  # of the level: a solver cannot tell a smaller log-risk from none


@dataclass(frozen=True, eq=False)
class Pair:
    """A balanced detector `coefficients @ statistic + offset`, and the two hardest points found."""

    coefficients: Array
    offset: float
    log_risk: float
    points: tuple[Array, Array]  # each region's `v`
    affinity: float  # of those points, in logs: no detector of any kind has a lower log-risk
    floor: float  # the design program's dual bound
    claim: float = np.nan  # the solver's own
    leak: float = 0.0


class _Proposal(NamedTuple):
    """`attempts` gives weights with their proofs' ingredients, the most promising first."""

    points: list[Array]
    claim: float
    is_solved: bool
    is_capped: Array  # for each weight
    attempts: Callable[[], Iterator[tuple[Array, list[Side]]]]


def is_tight(log_risk: Array | float, floor: Array | float, settings: Settings) -> Array:
    """A log-risk is often multiplied by many repeats, so the aim is well inside the gap that was asked for."""
    return np.asarray(log_risk - floor <= max(settings.gap / 100, 1e-9) * -log_risk)


def balance(first: Array | float, second: Array | float) -> tuple[Array, Array]:
    """The offset and the log-risk, rounded up, from P_1(-h) and P_2(h)."""
    rounding = 4 * EPSILON * (np.abs(first) + np.abs(second))
    return np.subtract(first, second) / 2, np.add(first, second) / 2 + rounding


def affinity(first: Region, v: Array, second: Region, other_v: Array) -> float:
    """The log-affinity of two points of two regions."""
    values, other_values = first.parameters(v), second.parameters(other_v)
    if not first.product.is_simple:
        # Noiseless values must agree, and a solver makes them agree only so far.
        spread = np.minimum(first.spread[: values.size], second.spread[: values.size])
        other_values = np.where(np.abs(values - other_values) <= _AGREEING * spread, values, other_values)
    shares = first.product.affinities(values, other_values, second.product)
    return float(np.nan_to_num(shares.sum(), nan=-np.inf, neginf=-np.inf))


def design_pair(first: Region, second: Region, solve: Solve) -> Pair:
    """Where nothing is proved, the detector is zero and its log-risk is 0."""
    regions, points = (first, second), [first.inside, second.inside]
    shared = affinity(first, points[0], second, points[1])
    best = Pair(
        first.product.on_features(np.zeros(first.product.size))[0], 0.0, 0.0, (points[0], points[1]), shared, shared
    )
    level = -shared if -np.inf < shared < 0 else 1.0
    propose = _by_affinity if first.product.is_simple else _by_moments
    is_cut_short = solve.settings.iterations is not None or solve.settings.seconds is not None
    growth = np.ones(first.product.size)
    for attempt in range(_ROUNDS):
        if best.log_risk == 0 and _coincide(regions, best):
            return replace(best, affinity=0.0, floor=0.0)
        scaling = scaling_at(list(zip(regions, points, strict=True)), level)
        if scaling.units.size == scaling.sensitivities.size:
            scaling = scaling._replace(units=scaling.units * growth, sensitivities=scaling.sensitivities * growth)
        try:
            proposal = propose(
                [Window.of(each, scaling, v) for each, v in zip(regions, points, strict=True)], scaling, solve
            )
        except SolveError:
            if attempt:
                break
            raise
        before, points = best, proposal.points
        shared = affinity(first, points[0], second, points[1])
        if shared >= best.affinity:
            best = replace(best, points=(points[0], points[1]), affinity=shared)
        is_resolved = proposal.claim < -_NEGLIGIBLE * level
        is_dual_bound = proposal.is_solved and not proposal.is_capped.any() and not first.product.is_simple
        best = replace(best, floor=max(best.affinity, min(proposal.claim, 0.0)) if is_dual_bound else best.affinity)
        if is_resolved or not proposal.is_solved:
            best = _improved(best, proposal, scaling, first, solve.settings)
        if best.log_risk < 1.001 * best.affinity:
            # The proof shows that these points were taken to agree where they do not.
            best = replace(best, affinity=-np.inf, floor=-np.inf)
        is_scaled = proposal.claim < -1e-3 * level or first.product.is_simple
        if is_scaled and best.log_risk < 0 and is_tight(best.log_risk, best.floor, solve.settings):
            break
        has_stalled = best.log_risk >= before.log_risk * (1 + 1e-9) and 0.1 < -proposal.claim / level < 10
        if (attempt and has_stalled and not proposal.is_capped.any()) or (is_cut_short and not proposal.is_solved):
            break
        if best.affinity == -np.inf and best.log_risk < _CERTAIN:
            break
        found = -shared if first.product.is_simple and np.isfinite(shared) else -proposal.claim
        # Weights at their cap that gain little work across a gap far narrower than their sets.
        growth = np.where(proposal.is_capped & (found < 30 * level), growth * _WIDEST, growth)
        level = float(np.clip(found, 1e-9 * level, 1e6 * level))
    return best


def _coincide(regions: tuple[Region, Region], pair: Pair) -> bool:
    """Whether the two points' parameters differ by no more than rounding."""
    points = pair.points
    values = [region.parameters(v) for region, v in zip(regions, points, strict=True)]
    terms = sum(
        (np.abs(region.image.origin) + abs(region.image.matrix) @ np.abs(v) + 0.1 * region.spread)[: values[0].size]
        for region, v in zip(regions, points, strict=True)
    )
    is_same = np.abs(values[0] - values[1]) <= 64 * EPSILON * terms
    return bool(is_same.all()) and (regions[0].product.is_simple or pair.affinity == 0)


def _improved(best: Pair, proposal: _Proposal, scaling: Scaling, region: Region, settings: Settings) -> Pair:
    for proposed, sides in proposal.attempts():
        weights, (first, second) = prove(proposed, sides, scaling)
        offset, log_risk = map(float, balance(first.value, second.value))
        if log_risk < best.log_risk:
            coefficients, constant = region.product.on_features(weights)
            best = replace(best, coefficients=coefficients, offset=offset + float(constant), log_risk=log_risk)
            best = replace(best, claim=proposal.claim, leak=max(first.leak, second.leak))
        if best.log_risk < 0 and is_tight(best.log_risk, best.floor, settings):
            break
    return best


def _inside(window: Window, v: Array | None) -> Array:
    return window.anchor if v is None else v


def _by_affinity(windows: list[Window], scaling: Scaling, solve: Solve) -> _Proposal:
    program, product = ProgramBuilder(), windows[0].region.product
    members = [window.image.member(program) for window in windows]
    separation = product.separation(program, members[0][1], members[1][1], scaling)
    outcome = solve.point(program.minimise(separation.cost / scaling.level))
    points = [_inside(window, window.point(outcome[v])) for window, (v, _) in zip(windows, members, strict=True)]
    multipliers = np.split(outcome.dual(slice(None)), np.cumsum([window.row_units.size for window in windows]))

    def attempts() -> Iterator[tuple[Array, list[Side]]]:
        assert separation.weights
        read = separation.weights(outcome)
        first, second = (window.region.parameters(v) for window, v in zip(windows, points, strict=True))
        tried: list[Array] = []
        guesses = (read, product.best_weights(first, second))
        for weights in (product.sharpened(guess, first, second, cap) for guess in guesses for cap in _LOG_RATIOS):
            if not any(np.array_equal(weights, other) for other in tried):
                tried.append(weights)
                yield (
                    weights,
                    [
                        Side(
                            window.region,
                            sign,
                            product.touching(sign * weights, at),
                            window.multipliers(2 * scaling.level * z),
                        )
                        for window, sign, at, z in zip(windows, (-1.0, 1.0), (first, second), multipliers, strict=False)
                    ],
                )

    return _Proposal(
        points, -float(outcome[separation.cost][0]), _is_solved(outcome), np.zeros(product.size, bool), attempts
    )


def _by_moments(windows: list[Window], scaling: Scaling, solve: Solve) -> _Proposal:
    program = ProgramBuilder()
    relative = program.variable(scaling.units.size)
    # Perfect separation has no best detector, and neither has a weight that changes nothing.
    program.nonnegative(1 - relative / _WIDEST)
    program.nonnegative(1 + relative / _WIDEST)
    weights = relative * scaling.units
    sides = [
        worst(program, window.region, sign, weights, scaling, anchor=window.anchor)
        for window, sign in zip(windows, (-1.0, 1.0), strict=True)
    ]
    objective = (sides[0].value + sides[1].value) / 2
    outcome = solve.point(program.minimise(objective))
    return _Proposal(
        [_inside(side.window, side.hardest(outcome, 0.5)) for side in sides],
        float(outcome[objective][0]) * scaling.level,
        _is_solved(outcome),
        np.abs(outcome[relative]) > 0.9 * _WIDEST,
        lambda: iter([(outcome[weights], [side.side(outcome) for side in sides])]),
    )


def _is_solved(outcome: Outcome) -> bool:
    return outcome.status in (Status.SOLVED, Status.INACCURATE)
