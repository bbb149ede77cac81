"""How to share measuring effort among the observed entries.

Effort q multiplies an entry's precision, exposure or draws, and so turns its moment bound into q Phi(f / q), which is
convex in (f, q) together. One program minimises the largest log-risk over all the pairs, which share q.

Two fixed members have a log-affinity that is linear in q. So, for any mixture of pairs of members, no effort does
better than the support function of the efforts at the mixture's affinities.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.linear import stack
from infsup.compiler.schemes.regions import Region, scaling_at
from infsup.compiler.schemes.whitening import known_noise
from infsup.compiler.schemes.worst import worst
from infsup.compiler.sets.conic import conic_set
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import Solve
from infsup.compiler.testing import proposals
from infsup.compiler.testing.pair import design_pair
from infsup.model.affine import Affine
from infsup.model.errors import ModelError, SolveError
from infsup.model.formulas import AllOf, Equality, Inequality, pieces
from infsup.model.problem import Problem
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, Noise, Observation, Poisson, Spread
from infsup.model.targets import Effort, HypothesisTest

_NO_EFFORT = 1e-7  # of an entry's typical effort: less is a solver's way of saying none
_ROUNDS = 3


class Shares(NamedTuple):
    """`affinity` is a log-affinity that some pair reaches under every allowed effort."""

    amounts: Array
    log_risk: float
    affinity: float
    gap: float = 0.0


def check(problem: Problem, target: HypothesisTest, is_lifted: bool) -> None:
    if is_lifted:
        raise ModelError("`effort` is designed for affine detectors only", target.span, "drop one of the two options")
    for observation in problem.observations:
        scheme, name = observation.scheme, observation.name
        if isinstance(scheme, Bounded):
            raise ModelError(f"`{name}` is `bounded`, so it has no precision or exposure for `effort` to multiply")
        if isinstance(scheme, Gaussian) and scheme.noise:
            noise = known_noise(observation)
            if scheme.noise.spread is not Spread.VARIANCES or (noise is not None and not noise.all()):
                remedy = "give it a positive `sigma` or `var`"
                raise ModelError(f"`effort` needs independent noise in every entry of `{name}`", target.span, remedy)
        if isinstance(scheme, Discrete | Bernoulli) and target.sequential:
            raise ModelError(
                f"`effort` gives each row of `{name}` its own repeats, which a sequential test cannot take"
            )


def with_effort(problem: Problem, amounts: Array) -> Problem:
    """The model as it is observed under this effort, which must make whole draws."""
    parts = np.split(amounts, np.cumsum([observation.draw.size for observation in problem.observations])[:-1])
    return replace(problem, observations=tuple(map(_with_effort, problem.observations, parts)))


def _with_effort(observation: Observation, amounts: Array) -> Observation:
    match scheme := observation.scheme:
        case Poisson(rates):
            return replace(observation, scheme=Poisson(rates.scaled(amounts)))
        case Gaussian(mean, Noise(spread, value)):
            # An entry with no effort shows nothing of the signals.
            factors = np.tile(1 / np.where(amounts > 0, amounts, 1.0), 1 + mean.is_complex)
            is_used = np.tile(amounts > 0, 1 + mean.is_complex)
            variances = (
                value.scaled(factors * is_used) + Affine.of(1.0 - is_used)
                if isinstance(value, Affine)
                else value * factors
            )
            return replace(
                observation,
                scheme=replace(scheme, mean=mean.scaled(1.0 * (amounts > 0)), noise=Noise(spread, variances)),
            )
    draws = amounts.reshape(observation.draw.shape) * (1 if observation.repeats is None else observation.repeats)
    whole = np.rint(draws).astype(np.int64)
    return replace(observation, repeats=whole if np.ndim(whole) else int(whole))


def design_effort(problem: Problem, effort: Effort, regions: Sequence[Region], places: Array, solve: Solve) -> Shares:
    formula = AllOf((effort.formula, Inequality(-effort.amounts)))
    views = [view for piece in pieces(formula) if (view := conic_set(piece, [effort.amounts]))]
    if not views:
        raise ModelError("the set of `effort` has no point whose entries are all 0 or more")
    sizes = [(each.draw.size, 1 + each.draw.is_complex) for each in problem.observations]
    starts = np.cumsum([0, *(size for size, _ in sizes)])
    entries = np.concatenate(
        [np.tile(start + np.arange(size), n) for start, (size, n) in zip(starts, sizes, strict=False)]
    )
    found = [_best_in(Image.of(view, effort.amounts), entries, regions, places, solve) for view in views]
    best = min(found, key=lambda shares: shares.log_risk)
    return best._replace(affinity=min(shares.affinity for shares in found))


def counts_draws(problem: Problem) -> bool:
    return any(isinstance(each.scheme, Discrete | Bernoulli) for each in problem.observations)


def in_whole_draws(problem: Problem, effort: Effort, amounts: Array) -> Array:
    """An effort near this one that makes whole draws: rounded to the same total if the set allows it, or else down."""
    repeats = np.concatenate(
        [
            np.broadcast_to(np.ravel(1 if each.repeats is None else each.repeats), each.draw.size)
            * isinstance(each.scheme, Discrete | Bernoulli)
            for each in problem.observations
        ]
    )
    draws = amounts * repeats
    down = np.floor(draws * (1 + 1e-6))
    level = down + (np.argsort(np.argsort(down - draws, kind="stable")) < round((draws - down).sum()))
    down, level = (np.where(repeats > 0, each / np.maximum(repeats, 1), amounts) for each in (down, level))
    fixed = Equality(effort.amounts - Affine.of(level))
    return level if any(conic_set((*piece, fixed), []) for piece in pieces(effort.formula)) else down


def _best_in(efforts: Image, entries: Array, regions: Sequence[Region], places: Array, solve: Solve) -> Shares:
    """`entries` gives the entry of effort behind each real coordinate that is observed."""
    inside = efforts.at(efforts.view.system.inside)
    typical = np.maximum(inside, 1e-3 * abs(efforts.matrix).max(axis=1).toarray().ravel())
    typical[typical <= 0] = typical.max() or 1.0
    if efforts.certify(1 / typical).value == np.inf:
        raise ModelError(
            "the set of `effort` is unbounded, so no effort is best", None, "bound its sum, as in `100 * simplex(n)`"
        )
    scaled = [replace(region, product=region.product.with_draws_times(typical[entries])) for region in regions]
    pairs = [design_pair(scaled[first], scaled[second], solve.detached()) for first, second in places]
    anchors, levels = [list(pair.points) for pair in pairs], np.array([-pair.log_risk for pair in pairs])
    if not levels.all():
        return Shares(np.maximum(inside, 0.0), 0.0, -np.inf)

    best: Shares | None = None
    for _ in range(_ROUNDS):
        program, level = ProgramBuilder(), float(levels.min())
        v, amounts = efforts.member(program)
        scale, largest, sides, values = (amounts / typical)[entries], program.variable(), [], []
        for place, points, own in zip(places, anchors, np.minimum(levels, 100 * level), strict=True):
            scaling = scaling_at([(scaled[index], point) for index, point in zip(place, points, strict=True)], own)
            weights = program.variable(scaling.units.size) * scaling.units
            both = zip(place, (-1.0, 1.0), points, strict=True)
            sides.append(
                [worst(program, scaled[index], sign, weights, scaling, scale, anchor=at) for index, sign, at in both]
            )
            values.append((sides[-1][0].value + sides[-1][1].value) * (own / level / 2))
        rows = program.nonnegative(largest - stack(*values))
        try:
            outcome = solve.point(program.minimise(largest))
        except SolveError:
            if best:
                break
            raise
        mixture = np.maximum(outcome.dual(rows), 0.0) + 1e-300
        for points, both_sides, share in zip(anchors, sides, mixture, strict=True):
            for index, side in enumerate(both_sides if share > 1e-6 else ()):
                point = side.hardest(outcome, share * side.level / level / 2)
                points[index] = points[index] if point is None else point
        shares = _mixed_affinities(regions, places, anchors, np.where(mixture > 1e-6 * mixture.max(), mixture, 0.0))
        slopes = -np.bincount(entries, shares)
        size = float(np.abs(slopes * typical).max()) or 1.0
        floor = -efforts.certify(slopes / size).value * size if np.isfinite(slopes).all() else -np.inf
        claim = float(outcome[largest][0]) * level
        gap = 1 - claim / floor if regions[0].product.is_simple and -np.inf < floor < 0 else 0.0
        gap = abs(gap) if proposals.is_solved(outcome) else 1.0
        if not best or gap < best.gap:
            best = Shares(_allowed(efforts, outcome[v], typical), claim, floor, gap)
        if gap <= solve.settings.gap / 10 or not claim < 0:
            break
        levels = levels * (-claim / level)
    assert best
    return best


def _mixed_affinities(regions: Sequence[Region], places: Array, points: list[list[Array]], mixture: Array) -> Array:
    total = 0.0
    for (first, second), (v, other_v), share in zip(places, points, mixture / mixture.sum(), strict=True):
        if share:
            members = regions[first].parameters(v), regions[second].parameters(other_v)
            total = total + share * regions[first].product.affinities(*members)
    return np.asarray(total)


def _allowed(efforts: Image, v: Array, typical: Array) -> Array:
    inside = efforts.view.system.pulled_inside(v)
    if inside is None:
        raise SolveError("the solver's effort is not in the set allowed")
    amounts = efforts.at(inside)
    return np.where(amounts > _NO_EFFORT * typical, amounts, 0.0)
