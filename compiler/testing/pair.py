"""The affine detector of least risk between two convex regions.

With P_j the worst log moment-generating bound over region j, minimise L = (P_1(-h) + P_2(h)) / 2. For any h, the
detector h't + (P_1(-h) - P_2(h)) / 2 has both risks at most exp(L).

Each round is scaled by the last one's answer, and magnified about it.
"""

from dataclasses import dataclass, replace

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.protocol import Settings
from infsup.compiler.schemes.family import Scaling
from infsup.compiler.schemes.regions import Region, Window, scaling_at
from infsup.compiler.schemes.worst import prove
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import Solve
from infsup.compiler.testing.proposals import WIDEST, Proposal, by_affinity, by_moments
from infsup.model.errors import SolveError

_ROUNDS = 7
_CERTAIN = -1e4  # a log-risk that stands for perfect separation
_AGREEING = 1e-9  # of a parameter's range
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
    propose = by_affinity if first.product.is_simple else by_moments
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
        if (attempt and has_stalled and not proposal.is_capped.any()) or (
            solve.settings.is_cut_short and not proposal.is_solved
        ):
            break
        if best.affinity == -np.inf and best.log_risk < _CERTAIN:
            break
        found = -shared if first.product.is_simple and np.isfinite(shared) else -proposal.claim
        # Weights at their cap that gain little work across a gap far narrower than their sets.
        growth = np.where(proposal.is_capped & (found < 30 * level), growth * WIDEST, growth)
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


def _improved(best: Pair, proposal: Proposal, scaling: Scaling, region: Region, settings: Settings) -> Pair:
    """Prove the guesses in turn until one is tight. The last try is the first guess with fresh multipliers."""
    guesses = list({guess.tobytes(): guess for guess in proposal.guesses}.values())
    for index, guess in enumerate([*guesses, guesses[0]]):
        sides = proposal.sides(guess)
        if index == len(guesses):
            sides = [side._replace(multipliers=None) for side in sides]
        weights, (first, second) = prove(guess, sides, scaling)
        offset, log_risk = map(float, balance(first.value, second.value))
        if log_risk < best.log_risk:
            coefficients, constant = region.product.on_features(weights)
            best = replace(best, coefficients=coefficients, offset=offset + float(constant), log_risk=log_risk)
            best = replace(best, claim=proposal.claim, leak=max(first.leak, second.leak))
        if best.log_risk < 0 and is_tight(best.log_risk, best.floor, settings):
            break
    return best
