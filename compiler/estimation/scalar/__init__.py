"""One real number under Gaussian or sub-Gaussian noise of known covariance, over any convex set or union."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from infsup.compiler.estimation.scalar.criteria import Deviations, criterion_for
from infsup.compiler.estimation.scalar.design import Pair, ScalarDesign
from infsup.compiler.estimation.scalar.given import certify_weights
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.plan import Plan
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import Solve, precise
from infsup.model.errors import SolveError
from infsup.model.operators import Array, Explicit
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.data import Channel
from infsup.runtime.estimates import LinearEstimator
from infsup.runtime.procedure import Deferred, LowerBound


def plans(problem: Problem, target: Estimate) -> list[Plan]:
    scene = Scene.of(problem, target.expression)
    design = ScalarDesign.of(
        scene.images, scene.whitened.seen.rows, criterion_for(target.confidence, scene.is_gaussian)
    )
    program = design.program
    structure = [scene.describe()]
    if target.weights is not None:
        structure.append("the weights are given, so only their worst bias is sought")
        certify = partial(_given, scene, target, design)
        return [Plan("given weights", tuple(structure), certify, program.size, 2 * len(scene.images))]
    if program.box:
        structure.append(f"the set is a box of {program.box.widths.size} edges and {program.box.free} free directions")
    if program.is_symmetric:
        structure.append("the set is symmetric, which halves the program")
    direct = program.box.cost if program.box else None
    programs = 2 if target.confidence else 1
    return [Plan("linear", tuple(structure), partial(_designed, scene, target, design), program.size, programs, direct)]


def _designed(scene: Scene, target: Estimate, design: ScalarDesign, solve: Solve) -> LinearEstimator:
    try:
        rule, gap, claim, pair = design.solve(solve)
    except SolveError:
        scene.require_identified(target.span)
        raise
    # Moving the offset back from the reference point costs a few roundings.
    terms = scene.reference * np.concatenate([[1.0], -rule.weights])
    bias = rule.bias + 4 * EPSILON * float(np.abs(terms).sum())
    return LinearEstimator(
        method="linear",
        channels=tuple(map(Channel.of, scene.problem.observations)),
        shape=target.expression.shape,
        confidence=target.confidence,
        operator=Explicit(scene.on_observations(rule.weights)[None]),
        constant=np.array([rule.offset + terms.sum()]),
        bias=bias,
        stderr=rule.deviation,
        risk=design.criterion.value(bias, rule.deviation),
        leak=rule.leak,
        solver_gap=gap,
        solver_claim=claim,
        bound=Deferred(partial(_lower_bound, scene, target, pair)),
    )


def _given(scene: Scene, target: Estimate, design: ScalarDesign, solve: Solve) -> LinearEstimator:
    assert target.weights is not None
    given = certify_weights(scene, target, solve)
    risk = design.criterion.value(given.bias, given.deviation)
    reached = design.criterion.value(given.reached, given.deviation)
    return LinearEstimator(
        method="given weights",
        channels=tuple(map(Channel.of, scene.problem.observations)),
        shape=target.expression.shape,
        confidence=target.confidence,
        operator=Explicit(given.weights[None]),
        constant=np.array([given.offset]),
        bias=given.bias,
        stderr=given.deviation,
        risk=risk,
        leak=given.leak,
        solver_gap=max(risk - reached, 0.0) / max(risk, 1e-9 * design.program.unit),
        bound=Deferred(partial(_bound_for_given, scene, target, design, given.hardest)),
    )


def _bound_for_given(
    scene: Scene, target: Estimate, design: ScalarDesign, hardest: tuple[Mapping[str, Array], ...]
) -> LowerBound:
    """The bound on every estimate, beside the signal that is hardest for the user's."""
    bound = _lower_bound(scene, target, _hardest_pair(design))
    return replace(bound, hardest=hardest or bound.hardest)


def _lower_bound(scene: Scene, target: Estimate, pair: Pair) -> LowerBound:
    from infsup.compiler.estimation.lower.survey import from_ends  # most runs never read the bound

    pairs = [pair]
    if target.confidence and target.confidence > 0.5:
        # This criterion's pair is the furthest that no test at the interval's level tells apart.
        criterion = Deviations(float(ndtri(target.confidence)))
        pairs.append(_hardest_pair(ScalarDesign.of(scene.images, scene.whitened.seen.rows, criterion)))
    ends = [
        ((one.piece, one.v), (other.piece, other.v))
        for sides in filter(None, pairs)
        for one, other in itertools.product(*(sorted(side, key=lambda member: -member.share)[:3] for side in sides))
    ]
    return from_ends(scene, target, ends)


def _hardest_pair(design: ScalarDesign) -> Pair:
    with np.errstate(all="ignore"), suppress(SolveError, np.linalg.LinAlgError):
        return design.solve(replace(precise(), is_structured=True)).pair
    return ()
