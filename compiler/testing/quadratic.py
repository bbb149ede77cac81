"""Quadratic detectors for Gaussian and sub-Gaussian observations.

A pair starts from its affine detector, and keeps whichever of that and the quadratic ones proves the least risk.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, ConicSize, Kind
from infsup.backends.linear import stack
from infsup.backends.protocol import Outcome
from infsup.compiler.schemes.exponential import CONES
from infsup.compiler.schemes.lifted import Bound
from infsup.compiler.schemes.regions import Region, scaling_at
from infsup.compiler.schemes.whitening import known_noise, whitening_maps
from infsup.compiler.solve import Solve, precise
from infsup.compiler.testing import proposals
from infsup.compiler.testing.lifted_program import Frame, LiftedSide, prove_sides
from infsup.compiler.testing.lifting import Block, LiftedRegion, blocks_of
from infsup.compiler.testing.pair import Pair, affinity, balance, design_pair
from infsup.compiler.testing.pairs import Pairs, design_pairs
from infsup.model.affine import Space, variables_in
from infsup.model.errors import ModelError, SolveError
from infsup.model.formulas import NormAtLeast, Piece
from infsup.model.problem import Problem
from infsup.model.schemes import Gaussian
from infsup.model.targets import HypothesisTest
from infsup.runtime.testing.detectors import Lift, Statistic

_ROUNDS = 5
_MARGIN = 1e-7
_DEEPEST = 1e3  # levels that one round may reach, since perfect separation has no best detector
_NARROW = 0.3  # the drift, a factor of 2 in variance, up to which a range that both sides share is left to NEAR
_FAR = 100.0  # deviations from zero, past which the observations are squared about their own centre


def is_needed(problem: Problem, target: HypothesisTest, pieces: list[list[Piece]]) -> bool:
    """Between convex hypotheses with known Gaussian noise, no detector beats the affine one."""
    if target.detector != "quadratic":
        return False
    for each in problem.observations:
        if not isinstance(each.scheme, Gaussian):
            message = (
                f"a quadratic detector needs `gaussian` or `subgaussian` observations, and `{each.name}` is neither"
            )
            raise ModelError(message, target.span, 'drop `detector = "quadratic"`')
    has_floors = any(isinstance(each, NormAtLeast) for group in pieces for piece in group for each in piece)
    return has_floors or any(known_noise(each) is None for each in problem.observations)


def size(problem: Problem, piece: ConicSize) -> ConicSize:
    blocks = blocks_of(problem)
    sides = [block.mean.rows for block in blocks]
    lifted = min(Space(variables_in([block.mean for block in blocks])).size, sum(sides) + 30) + 1
    cones = [*piece.cones, Cones(Kind.SEMIDEFINITE, lifted + sum(sides), 1)]
    for side in sides:
        cones += [Cones(Kind.SEMIDEFINITE, 2 * side, 1), Cones(Kind.SEMIDEFINITE, side, 2)]
        cones.append(Cones(Kind.SECOND_ORDER, 3, CONES * side))
    squares = sum(side * side for side in sides)
    return ConicSize(
        2 * (piece.variables + squares), (*cones, *cones), 2 * (piece.nonzeros + squares * (lifted**2 + 20))
    )


def design_lifted(
    problem: Problem, statistic: Statistic, regions: Sequence[Region], places: Array, solve: Solve
) -> tuple[Statistic, Pairs]:
    blocks, lifts, first = blocks_of(problem), [], regions[0]
    assert isinstance(first, LiftedRegion)
    for block, mean, covariance in zip(blocks, first.means, first.covariances, strict=True):
        centre, variances = mean.at(first.inside), covariance.at(first.inside)[:: block.mean.rows + 1]
        lifts.append(Lift(tuple(each.name for each in block.observations), centre * (centre**2 > _FAR**2 * variances)))
    statistic = replace(statistic, lifts=tuple(lifts))
    return statistic, design_pairs(regions, places, solve, partial(_design_pair, blocks, statistic))


def _design_pair(
    blocks: list[Block], statistic: Statistic, first: LiftedRegion, second: LiftedRegion, solve: Solve
) -> Pair:
    regions = (first, second)
    _refuse_redundant_entries(blocks, regions)
    affine = design_pair(Region(first.product, first.image), Region(second.product, second.image), solve)
    squares = np.zeros(sum(lift.centre.size**2 for lift in statistic.lifts))
    best = replace(affine, coefficients=np.concatenate([affine.coefficients, squares]), affinity=-np.inf)
    best = _hardest(best, regions, [[v, each.inside] for each, v in zip(regions, affine.points, strict=True)])
    anchors, level = list(affine.points), max(-affine.log_risk, -best.affinity if np.isfinite(best.affinity) else 1.0)
    if best.affinity == 0:
        return best
    frames = [
        Frame.of(block, index, list(zip(regions, anchors, strict=True)), 1.0) for index, block in enumerate(blocks)
    ]
    for kinds in _kinds(frames, regions):
        try:
            best = _refined(blocks, statistic, regions, kinds, best, anchors, level or 1.0, solve)
        except SolveError:
            if not best.log_risk < 0:
                raise
            best = replace(best, floor=min(best.floor, best.affinity))
    for start in (best.points, (first.inside, second.inside)) if first.floors or second.floors else (best.points,):
        best = _hardest(best, regions, [[v] for v in _drawn_together(regions, list(start), blocks[0].draws)])
    return best


def _refuse_redundant_entries(blocks: list[Block], regions: tuple[LiftedRegion, LiftedRegion]) -> None:
    """Bounds on an unknown covariance are too rough to keep a combination of entries exactly free of noise."""
    for index, block in enumerate(blocks):
        total = sum(region.covariances[index].at(region.inside) for region in regions)
        noise, start = np.reshape(total, (block.mean.rows, -1)), 0
        for each in block.observations:
            own, start = slice(start, start + each.draw.rows), start + each.draw.rows
            silent = np.count_nonzero(noise[own, own].diagonal() <= 0)
            if known_noise(each) is None and whitening_maps(noise[own, own])[1].shape[0] > silent:
                raise ModelError(
                    f"the covariance of `{each.name}` is unknown and singular, which rules out quadratic detectors",
                    each.span,
                    "leave out the entries that the others determine, or observe the noiseless part on its own",
                )


def _kinds(frames: list[Frame], regions: tuple[LiftedRegion, LiftedRegion]) -> list[tuple[Bound, Bound]]:
    """The bounds worth trying on the two sides. Those of one sign are opposite, as the detector is."""
    if not any(len(frame.active) for frame in frames):
        return []
    drifts, is_open = [], []
    for region in regions:
        noises = list(zip(frames, region.ranges, strict=True))
        if any(noise.highest is None and frame.block.is_subgaussian for frame, noise in noises):
            return []
        is_open.append(any(noise.highest is None for _, noise in noises))
        drifts += [frame.noise(noise, Bound.NEAR).drift for frame, noise in noises if not frame.block.is_subgaussian]
    signed = [(Bound.ABOVE, Bound.BELOW), (Bound.BELOW, Bound.ABOVE)]
    if any(is_open):
        return [] if all(is_open) else [signed[is_open[0]]]
    ends = (np.concatenate([np.asarray(noise).ravel() for noise in region.ranges]) for region in regions)
    is_shared = np.allclose(next(ends), next(ends), rtol=1e-6, atol=0.0)
    return [(Bound.NEAR, Bound.NEAR), *(signed if max(drifts, default=0.0) > _NARROW * is_shared else ())]


def _refined(
    blocks: list[Block],
    statistic: Statistic,
    regions: tuple[LiftedRegion, LiftedRegion],
    kinds: tuple[Bound, Bound],
    best: Pair,
    anchors: list[Array],
    level: float,
    solve: Solve,
) -> Pair:
    """Solve, and again at the scale of the answer or with a wider margin until it is proved."""
    margin = _MARGIN
    for _ in range(_ROUNDS):
        frames = [
            Frame.of(block, index, list(zip(regions, anchors, strict=True)), level)
            for index, block in enumerate(blocks)
        ]
        program = ProgramBuilder()
        slopes = [program.variable(len(frame.linear)) for frame in frames]
        cores = [program.symmetric(len(frame.active)) for frame in frames]
        sides = [
            LiftedSide(
                program,
                frames,
                region,
                anchor,
                kind,
                [sign * each for each in slopes],
                [sign * each for each in cores],
                level,
                margin,
            )
            for region, anchor, kind, sign in zip(regions, anchors, kinds, (-1.0, 1.0), strict=True)
        ]
        objective = (sides[0].value + sides[1].value) / 2
        program.nonnegative(1 + objective / _DEEPEST)
        outcome = solve.point(program.minimise(objective))
        claim, is_solved = float(outcome[objective][0]) * level, proposals.is_solved(outcome)

        settled, (first, second) = prove_sides(outcome, sides, outcome[stack(*slopes)])
        offset, log_risk = map(float, balance(first.value, second.value))
        if log_risk < best.log_risk and log_risk < -1e-9 * level:
            parts = np.split(settled, np.cumsum([each.size for each in slopes])[:-1])
            coefficients, constant = _on_statistic(statistic, frames, parts, [outcome[core] for core in cores])
            leak = max(first.leak, second.leak)
            best = replace(
                best, coefficients=coefficients, offset=offset + constant, log_risk=log_risk, claim=claim, leak=leak
            )
        middles = [
            side.window.point(outcome.dual(side.support.rows) * side.support.image.row_scales * 2) for side in sides
        ]
        anchors = [anchor if middle is None else middle for anchor, middle in zip(anchors, middles, strict=True)]
        is_scaled = 1e-2 < -claim / level < 1e2
        if (is_scaled and log_risk - claim <= solve.settings.gap / 10 * -claim) or (
            solve.settings.is_cut_short and not is_solved
        ):
            break
        if claim > -1e-6 * level and (level < 1e-8 or best.log_risk < -1e-3 * level):
            break
        margin *= 30 if log_risk == np.inf and is_scaled else 1
        level = float(np.clip(-claim, 1e-4 * level, _DEEPEST * level))
    points = [
        _near(outcome, side, region, anchor) for side, region, anchor in zip(sides, regions, anchors, strict=True)
    ]
    best = _hardest(best, regions, points)
    return replace(best, floor=min(best.floor, best.log_risk, claim if is_solved else best.affinity))


def _on_statistic(
    statistic: Statistic, frames: list[Frame], slopes: list[Array], cores: list[Array]
) -> tuple[Array, float]:
    """The detector in the observations' own coordinates: its coefficients, and a constant."""
    linear: dict[str, Array] = {}
    squares, constant = [], 0.0
    for frame, lift, slope, core in zip(frames, statistic.lifts, slopes, cores, strict=True):
        rows, move = frame.active @ frame.axes, lift.centre - frame.centre
        h = slope @ frame.linear @ frame.axes * frame.linear_unit
        H = rows.T @ core.reshape(len(rows), len(rows)) @ rows * frame.square_unit
        constant += frame.block.draws * (move @ H @ move / 2 - h @ frame.centre - move @ H @ lift.centre)
        ends = np.cumsum([each.draw.rows for each in frame.block.observations])[:-1]
        linear.update(zip(lift.names, np.split(h + H @ move, ends), strict=True))
        squares.append(H.ravel())
    return np.concatenate([*(linear[channel.name] for channel in statistic.channels), *squares]), constant


def _near(outcome: Outcome, side: LiftedSide, region: LiftedRegion, middle: Array) -> list[Array]:
    """Points of the piece near those that the program's multipliers mix."""
    lifting, system, found = side.lifting, region.view.system, []
    for wanted in side.hard_coordinates(outcome):
        guess = middle + lifting.basis @ (wanted * lifting.units - (middle - lifting.anchor) @ lifting.basis)
        program = ProgramBuilder()
        v, distance = system.member(program), program.variable()
        region.beyond_floors(program, v, guess)
        program.second_order(distance, v - guess)
        nearest = precise()(program.minimise(distance))
        if nearest.x is not None and (inside := system.pulled_inside(nearest[v])) is not None:
            found.append(inside)
    return found


def _drawn_together(regions: tuple[LiftedRegion, LiftedRegion], points: list[Array], level: float) -> list[Array]:
    """Points with closer distributions, found with each floor replaced by its tangent plane."""
    for _ in range(3 if regions[0].floors or regions[1].floors else 1):
        program, scaling = ProgramBuilder(), scaling_at(list(zip(regions, points, strict=True)), level)
        members = [region.image.member(program) for region in regions]
        for region, (v, _), guess in zip(regions, members, points, strict=True):
            region.beyond_floors(program, v, guess)
        first, second = (values[: scaling.near.size] for _, values in members)
        outcome = precise()(
            program.minimise(regions[0].product.separation(program, first, second, scaling).cost / level)
        )
        if outcome.x is None:
            break
        found = [region.view.system.pulled_inside(outcome[v]) for region, (v, _) in zip(regions, members, strict=True)]
        points = [old if new is None else new for old, new in zip(points, found, strict=True)]
    return points


def _hardest(pair: Pair, regions: tuple[LiftedRegion, LiftedRegion], points: list[list[Array]]) -> Pair:
    """The pair with whichever points, its own or these, have the largest affinity."""
    held = [[v for v in found if region.holds(v)] for region, found in zip(regions, points, strict=True)]
    for v, other_v in itertools.product(*held):
        # A floor is met only to a solver's accuracy.
        shared = affinity(regions[0], v, regions[1], other_v) * (1 + 1e-6)
        if shared >= pair.affinity:
            pair = replace(pair, points=(v, other_v), affinity=shared)
    return pair
