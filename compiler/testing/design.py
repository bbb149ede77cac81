"""From hypotheses to a rule: their pieces, the effort, a detector for each pair, and the detectors assembled."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from infsup.backends.conic import Array
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import Region, regions
from infsup.compiler.schemes.supports import channels_of
from infsup.compiler.solve import Solve
from infsup.compiler.testing import quadratic
from infsup.compiler.testing.effort import Shares, counts_draws, design_effort, in_whole_draws, with_effort
from infsup.compiler.testing.lifting import lifted_regions
from infsup.compiler.testing.lower import is_shift_family, least_error, needed_repeats
from infsup.compiler.testing.overlap import Trouble, diagnose
from infsup.compiler.testing.pairs import Pairs, design_pairs, rival_pairs
from infsup.model.errors import ModelError
from infsup.model.problem import Problem
from infsup.model.targets import Hypothesis, HypothesisTest
from infsup.runtime.procedure import Deferred, LowerBound
from infsup.runtime.testing.assembly import Detectors
from infsup.runtime.testing.detectors import Statistic, chance
from infsup.runtime.testing.rules import FixedRule, Rule
from infsup.runtime.testing.sequential import SequentialRule, horizon

_MOST_TRIES = 20


class _Pieces(NamedTuple):
    """The hypotheses' convex pieces, each one's hypothesis, and the pairs of them that need a detector."""

    regions: list[Region]
    owners: Array
    places: Array


class _Design(NamedTuple):
    """`detectors` read `multiple` times the declared observations."""

    pairs: Pairs
    detectors: Detectors
    multiple: int = 1
    effort: Shares | None = None


def design(problem: Problem, target: HypothesisTest, method: str, is_lifted: bool, solve: Solve) -> Rule:
    problem = _in_single_steps(problem) if target.sequential else problem
    product, groups = Product.of(problem.observations), []
    view = lifted_regions if is_lifted else regions
    for hypothesis in target.hypotheses:
        with placed_on(hypothesis):
            groups.append(view(problem, product, hypothesis.formula, subject=f"the hypothesis `{hypothesis.name}`"))
        solve.report("hypotheses", len(groups), len(target.hypotheses))
    owners = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    pieces = _Pieces([region for group in groups for region in group], owners, rival_pairs(owners, target.close))
    found = (
        _under_effort(problem, target, pieces, solve)
        if target.effort
        else _designed(problem, target, pieces, is_lifted, solve)
    )
    pairs, effort = found.pairs, found.effort

    trouble = diagnose(problem, target, pieces.regions, owners, pairs)
    if effort and effort.log_risk < -1e-9 and trouble.notes:
        trouble = Trouble(("In whole draws, the effort is too small to tell the hypotheses apart. Allow more.",))
    hardest = _hardest(problem, pieces, pairs)
    for name in trouble.overlap or ():
        place = found.detectors.names.index(name)
        hardest[place] = trouble.common_signal or hardest[place]
    affinity = max(effort.affinity if effort else float(pairs.affinities.max()), trouble.affinity)
    is_shift = is_shift_family(product)
    shared: dict[str, Any] = {
        "method": method,
        "notes": trouble.notes,
        "solver_gap": 0.0 if trouble.overlap else max(pairs.gap, effort.gap if effort else 0.0),
        "leak": pairs.leak,
        "wanted_risk": target.risk,
        "repeats_lower_bound": needed_repeats(affinity, target.risk, is_shift) if target.risk else None,
        "effort": effort.amounts if effort else None,
        "overlap": trouble.overlap,
        "common_signal": trouble.common_signal,
    }
    if target.risk and target.sequential:
        return _sequential(found.detectors, target.risk, LowerBound(hardest=tuple(hardest)), shared)

    more = found.detectors.least_repeats(target.risk) if target.risk else None
    if target.risk and not more and not trouble.notes:
        shared["notes"] = ("The hypotheses are so alike that the repeats needed are past counting.",)
    assembly, repeats = found.detectors.repeated(more or 1).assembled(), (more or 1) * found.multiple
    source = "two Gaussian members" if is_shift else "affinity of two members"
    least = LowerBound(least_error(affinity * repeats, is_shift), source) if affinity > -math.inf else LowerBound()
    claim = (
        float(pairs.claims[0]) * (more or 1)
        if len(pairs.claims) == 1 and not assembly.detectors.is_normal
        else math.nan
    )
    return FixedRule(
        channels=assembly.detectors.statistic.channels,
        detectors=assembly.detectors,
        shifts=assembly.shifts,
        risk=assembly.risk,
        log_risk=assembly.log_risk,
        log_detector_risk=assembly.log_detector_risk,
        repeats=repeats if more else None,
        bound=Deferred(replace(least, hardest=tuple(hardest))),
        solver_claim=chance(claim) if math.isfinite(claim) else None,
        **shared,
    )


def _designed(problem: Problem, target: HypothesisTest, pieces: _Pieces, is_lifted: bool, solve: Solve) -> _Design:
    statistic = Statistic(channels_of(problem, {region.product for region in pieces.regions}))
    if is_lifted:
        statistic, pairs = quadratic.design_lifted(problem, statistic, pieces.regions, pieces.places, solve)
    else:
        pairs = design_pairs(pieces.regions, pieces.places, solve)
    is_normal = pieces.regions[0].product.is_normal and not pairs.coefficients[:, statistic.linear_size :].any()
    return _Design(
        pairs, pairs.detectors(statistic, [each.name for each in target.hypotheses], pieces.owners, is_normal)
    )


def _under_effort(problem: Problem, target: HypothesisTest, pieces: _Pieces, solve: Solve) -> _Design:
    """Draws are whole, so where the repeats are to be found, they are found first and then shared out."""
    assert target.effort
    effort = design_effort(problem, target.effort, pieces.regions, pieces.places, solve)
    wanted = math.log(target.risk) if target.risk and counts_draws(problem) and effort.log_risk < 0 else 0.0
    multiple = max(math.ceil(wanted / effort.log_risk), 1) if wanted else 1
    for _ in range(_MOST_TRIES):
        counts = [(1 if each.repeats is None else each.repeats) * multiple for each in problem.observations]
        repeated = _with_repeats(problem, counts)
        amounts = in_whole_draws(repeated, target.effort, effort.amounts) if counts_draws(problem) else effort.amounts
        observed = with_effort(repeated, amounts)
        product = Product.of(observed.observations)
        seen = pieces._replace(regions=[Region.of(product, region.view) for region in pieces.regions])
        found = _designed(observed, target, seen, False, solve)._replace(
            multiple=multiple, effort=effort._replace(amounts=amounts)
        )
        if not wanted or (reached := found.detectors.assembled().log_risk) <= wanted:
            break
        multiple = max(multiple + 1, math.floor(multiple * min(wanted / min(reached, -1e-9), 2.0)))
    return found


def _sequential(detectors: Detectors, risk: float, bound: LowerBound, shared: dict[str, Any]) -> Rule:
    return SequentialRule(
        channels=tuple(replace(channel, is_stream=True) for channel in detectors.statistic.channels),
        detectors=detectors,
        risk=risk,
        log_risk=math.log(risk),
        log_detector_risk=math.log(risk),
        repeats=horizon(detectors, risk),
        bound=Deferred(bound),
        **shared,
    )


def _with_repeats(problem: Problem, counts: Sequence[int | Array]) -> Problem:
    observations = [replace(each, repeats=count) for each, count in zip(problem.observations, counts, strict=True)]
    return replace(problem, observations=tuple(observations))


@contextmanager
def placed_on(hypothesis: Hypothesis) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        error.locate(hypothesis.span)
        raise


def _in_single_steps(problem: Problem) -> Problem:
    """A step is the fewest draws that keep the declared proportions."""
    counts = [int(observation.repeats or 1) for observation in problem.observations]
    return _with_repeats(problem, [count // math.gcd(*counts) for count in counts])


def _hardest(problem: Problem, pieces: _Pieces, pairs: Pairs) -> list[Mapping[str, Array]]:
    """For each hypothesis, its point in the pair of largest risk that it is in."""
    found, owners = pieces.regions, pieces.owners
    order = np.lexsort((-pairs.affinities, -pairs.log_risks, np.isinf(pairs.affinities)))
    owned, firsts = np.unique(owners[pairs.places[order]].ravel(), return_index=True)
    points = {
        owner: region.point(region.inside) for owner, region in zip(owners, found, strict=True) if owner not in owned
    }
    for owner, place in zip(owned, firsts, strict=True):
        row, side = order[place // 2], place % 2
        points[owner] = found[pairs.places[row, side]].point(pairs.points[row][side])
    return [problem.named(points[owner]) for owner in sorted(points)]
