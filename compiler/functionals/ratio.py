"""An interval for a ratio of affine functions on a finite union: by bisection, by bins, or by the shorter of them."""

import math
from functools import partial

import numpy as np

from infsup.compiler.functionals import bins, bisection
from infsup.compiler.functionals.bins import Binning
from infsup.compiler.functionals.bisection import Builder
from infsup.compiler.functionals.setting import Setting
from infsup.compiler.plan import Plan
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import Solve, precise
from infsup.compiler.testing.pairs import check_pair_count
from infsup.model.errors import ModelError, SolveError
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.estimates import Estimator
from infsup.runtime.intervals import BinsEstimator, BisectionEstimator
from infsup.runtime.procedure import Deferred, LowerBound
from infsup.runtime.wording import percent, rounded_up

_USUAL_RUNGS = 12
_USUAL_BINS = 20


def plans(problem: Problem, target: Estimate) -> list[Plan]:
    setting = Setting.of(problem, target)
    (bottom, top), count = setting.span, len(setting.parts)
    if not math.isfinite(top - bottom):
        remedy = "bound the signals" + ("" if target.denominator else ", or leave `method` out")
        raise ModelError("the target has no bounded range, which bins and bisection both need", target.span, remedy)
    structure, size = [setting.describe(), f"The target ranges from {bottom:.6g} to {top:.6g}."], setting.size
    if target.method == "bins":
        check_pair_count(math.comb((target.bins or 1) - 1, 2), setting.product.size, target.span)
        pairs = math.comb(count * (target.bins or _USUAL_BINS), 2)
        return [Plan("bins", tuple(structure), partial(_by_bins, setting), size, pairs)]
    check_pair_count(_USUAL_RUNGS * count**2, setting.product.size, target.span)
    if target.method is None:
        structure.append("Bins are used instead if they give a shorter interval.")
    return [Plan("bisection", tuple(structure), partial(_by_bisection, setting), size, _USUAL_RUNGS * count**2)]


def _by_bisection(setting: Setting, solve: Solve) -> Estimator:
    builders, count = bisection.design_ladders(setting, solve), len(setting.parts)
    ladders, (bottom, top) = [builder.ladder() for builder in builders], setting.span
    length = max(0.0, *(float(ladder.lengths().max()) for ladder in ladders))
    risk = length / 2 + 8 * EPSILON * max(abs(bottom), abs(top))
    contrasts = [rung.contrast for builder in builders for rung in builder.designed]
    searches = bisection.searches(builders)
    bound: Deferred[LowerBound] = Deferred(partial(setting.lower_bound, searches))
    if setting.target.method is None and searches and (least := int((top - bottom) / risk) + 1) >= 3:
        finer = bins.finest(setting, solve, least, bins.most_bins(setting), searches[0][0].cut)
        if finer and finer.risk < risk:
            return _binned(finer, bound)
    return BisectionEstimator(
        method="bisection",
        channels=setting.channels,
        shape=setting.target.expression.shape,
        confidence=setting.target.confidence,
        risk=risk,
        solver_gap=_gap(builders) if length > 1e-6 * (top - bottom) + 1e-12 * abs(top) else 0.0,
        leak=max((contrast.leak for contrast in contrasts), default=0.0),
        bound=bound,
        pieces=count,
        ladders=tuple(tuple(ladders[start : start + count]) for start in range(0, count**2, count)),
    )


def _gap(builders: list[Builder]) -> float:
    """Of the longest rung."""
    if any(builder.failures for builder in builders):
        return 1.0
    lengths = [
        np.minimum([contrast.ceiling, contrast.dual], builder.high.top) - comparison.cut
        for builder in builders
        for comparison, contrast in builder.designed
    ]
    proved, dual = np.max([np.zeros(2), *lengths], axis=0)
    return float(1 - dual / proved) if proved > 0 else 0.0


def _by_bins(setting: Setting, solve: Solve) -> Estimator:
    asked, most, middle = setting.target.bins, bins.most_bins(setting), float(np.mean(setting.span))
    bound: Deferred[LowerBound] = Deferred(partial(_lower_bound, setting))
    if setting.is_constant:
        return _binned(Binning(setting, 1, solve), bound)
    if asked is None:
        found = bins.finest(setting, solve, 3, most, middle) or Binning(setting, 1, solve)
        note = f"At most {most} bins are tried; set `bins`, or use bisection, for a shorter interval."
        return _binned(found, bound, (note,) * (found.count == most))
    if (found := Binning(setting, asked, solve)).shortfall(middle) <= 1 and found.is_valid:
        return _binned(found, bound)
    # Only a solver that ran to the end can show that the model is at fault.
    if (
        solve != precise()
        and (checked := Binning(setting, asked, precise())).shortfall(middle) <= 1
        and checked.is_valid
    ):
        raise SolveError(f"the answers of {solve.backend.name} do not prove the confidence with {asked} bins")
    raise ModelError(
        f"{asked} bins are too many to tell apart with confidence {percent(1 - setting.chance)}",
        setting.target.span,
        f"each is {rounded_up(found.risk)} wide; use fewer, or leave `bins` out to have the number chosen",
    )


def _binned(binning: Binning, bound: Deferred[LowerBound], notes: tuple[str, ...] = ()) -> BinsEstimator:
    setting, pairs = binning.setting, binning.pairs[0]
    return BinsEstimator(
        method="bins",
        channels=setting.channels,
        notes=notes,
        shape=setting.target.expression.shape,
        confidence=setting.target.confidence,
        risk=binning.risk,
        solver_gap=pairs.gap,
        leak=pairs.leak,
        bound=bound,
        edges=binning.edges,
        assembly=binning.assembly,
    )


def _lower_bound(setting: Setting) -> LowerBound:
    try:
        return setting.lower_bound(bisection.searches(bisection.design_ladders(setting, precise())))
    except (SolveError, np.linalg.LinAlgError):
        return LowerBound()
