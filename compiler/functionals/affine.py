"""An interval for an affine target under any scheme, on a convex set or a union of n pieces.

Each ordered pair of pieces gets a contrast of price 1, whose statistic S and ceiling v put the target below S + v on
the first piece and above S on the second. A signal is in 2 n such claims, and each may fail with an equal chance.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from infsup.compiler.functionals.contrast import Comparison, Contrast, Start, design_contrast, fraction, level_for
from infsup.compiler.functionals.given import certify_weights
from infsup.compiler.functionals.parts import Part
from infsup.compiler.functionals.setting import Setting
from infsup.compiler.plan import Plan
from infsup.compiler.schemes.gaussian import GaussianFamily
from infsup.compiler.sets.allowed import describe_direction, unidentified, unseen_direction
from infsup.compiler.solve import Solve, precise
from infsup.compiler.testing.pairs import check_pair_count
from infsup.model.affine import concatenate
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Explicit
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.estimates import Estimator, LinearEstimator
from infsup.runtime.intervals import UnionEstimator
from infsup.runtime.procedure import Deferred, LowerBound

_SEARCHED_PAIRS = 6


def plans(problem: Problem, target: Estimate) -> list[Plan]:
    setting = Setting.of(problem, target)
    count, size = len(setting.parts), setting.size
    if target.weights is not None:
        structure = (setting.describe(), "The weights are given, so only their worst error is sought.")
        return [Plan("given weights", structure, partial(_given, setting), size, 2 * count)]
    check_pair_count(count**2, setting.product.size, target.span)
    method = "linear" if count == 1 else "pairwise linear"
    return [Plan(method, (setting.describe(),), partial(_designed, setting, method), size, 2 * count**2)]


def _designed(setting: Setting, method: str, solve: Solve) -> Estimator:
    # Noise that grows slowly beside large counts could pass for rounding, so this cannot wait for a failure.
    _require_finite_risk(setting)
    designs = _pairs(setting, solve)
    contrasts, count = [contrast for _, contrast in designs], len(setting.parts)
    length = max(0.0, *(contrast.ceiling for contrast in contrasts))
    dual = max(0.0, *(contrast.dual for contrast in contrasts))
    nothing = max(1e-6 * min(each.scale for each in contrasts), 1e-12 * max(abs(each.offset) for each in contrasts))
    estimator: Callable[..., Estimator] = partial(
        LinearEstimator if count == 1 else UnionEstimator,
        method=method,
        channels=setting.channels,
        shape=setting.target.expression.shape,
        confidence=setting.target.confidence,
        risk=length / 2,
        solver_gap=(length - dual) / length if length > nothing else 0.0,
        solver_claim=max(contrast.claim for contrast in contrasts) / 2,
        leak=max(contrast.leak for contrast in contrasts),
        bound=Deferred(partial(_lower_bound, setting, designs)),
    )
    if count == 1:
        operator = Explicit((contrasts[0].coefficients * setting.repeats)[None])
        return estimator(operator=operator, constant=np.array([contrasts[0].offset + contrasts[0].ceiling / 2]))
    return estimator(
        pieces=count,
        coefficients=np.reshape([contrast.coefficients for contrast in contrasts], (count, count, -1)),
        offsets=np.reshape([contrast.offset for contrast in contrasts], (count, count)),
        lengths=np.reshape([contrast.ceiling for contrast in contrasts], (count, count)),
    )


def _pairs(setting: Setting, solve: Solve) -> list[tuple[Comparison, Contrast]]:
    """Every ordered pair, row by row."""
    parts = setting.parts
    level = level_for(setting.product, setting.chance / (2 * len(parts)))
    if len(parts) == 1:
        return [_pair(level, -math.inf, solve, (parts[0], parts[0]))]
    own = solve.each("pieces", partial(_pair, level, -math.inf, solve.detached()), [(part, part) for part in parts])
    # Any negative length rules a distant piece out, and one of the usual size keeps its program well scaled.
    middles = [fraction(part.region, part.middle)[0] for part in parts]
    floor = -max(1e-3 * float(np.ptp(middles)), *(contrast.ceiling for _, contrast in own)) or -1.0
    mixed = list(itertools.permutations(parts, 2))
    others = iter(solve.each("pairs of pieces", partial(_pair, level, floor, solve.detached()), mixed))
    return [own[i] if i == j else next(others) for i, j in itertools.product(range(len(parts)), repeat=2)]


def _pair(level: float, floor: float, solve: Solve, parts: tuple[Part, Part]) -> tuple[Comparison, Contrast]:
    high, low = parts
    comparison = Comparison(high.region, low.region, (level, level), 1.0, floor, shares_scale=True)
    with np.errstate(all="ignore"):
        contrast = design_contrast(comparison, solve, Start((high.middle, low.middle)))
        if (whole := high.top - low.bottom) > contrast.ceiling:
            return comparison, contrast
    nothing = np.zeros_like(contrast.coefficients)
    return comparison, replace(
        contrast, coefficients=nothing, offset=low.bottom, ceiling=whole, dual=min(contrast.dual, whole)
    )


def _lower_bound(setting: Setting, designs: list[tuple[Comparison, Contrast]]) -> LowerBound:
    ranked = sorted(designs, key=lambda design: -design[1].ceiling)
    within = [design for design in ranked if design[0].high is design[0].low]
    chosen = dict([*ranked[:_SEARCHED_PAIRS], *within[: _SEARCHED_PAIRS // 2]])
    return setting.lower_bound((comparison, contrast.hardest) for comparison, contrast in chosen.items())


def _given(setting: Setting, solve: Solve) -> LinearEstimator:
    given = certify_weights(setting, solve)
    return LinearEstimator(
        method="given weights",
        channels=setting.channels,
        shape=setting.target.expression.shape,
        confidence=setting.target.confidence,
        operator=Explicit(given.weights[None]),
        constant=np.array([given.offset]),
        risk=given.risk,
        solver_gap=given.gap,
        leak=given.leak,
        bound=Deferred(partial(_bound_by_design, setting, given.comparison, given.hardest)),
    )


def _bound_by_design(setting: Setting, comparison: Comparison, hardest: Start) -> LowerBound:
    """The bound on every estimate, beside the signals that are hardest for the user's."""
    try:
        designs = [_pair(comparison.level, -math.inf, precise(), (part, part)) for part in setting.parts]
        bound = _lower_bound(setting, designs)
    except (SolveError, np.linalg.LinAlgError):
        bound = LowerBound()
    return replace(bound, hardest=setting.named(comparison, hardest.points))


def _require_finite_risk(setting: Setting) -> None:
    problem, target, families = setting.problem, setting.target, setting.product.families
    means = [each.parameters.take(np.arange(each.size)) for each in families if isinstance(each, GaussianFamily)]
    for view in (part.overview.view for part in setting.parts if not math.isfinite(part.top - part.bottom)):
        if direction := unseen_direction(view, setting.product.parameters, target.expression):
            raise unidentified(problem, direction, target.span)
        if direction := unseen_direction(view, concatenate(means), target.expression):
            raise ModelError(
                "no interval of fixed length is valid: the noise grows without limit along with the target",
                target.span,
                f"it grows in the direction {describe_direction(problem, direction)}",
                "give the signal an upper bound",
            )
