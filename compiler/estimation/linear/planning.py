"""Choose the designs that suit a target, from the best guarantee to the worst."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from operator import attrgetter

from infsup.backends.ellitope.shapes import EllitopeShape, FormsShape
from infsup.compiler.estimation.linear import description, entrywise, general, separable, tails, together, white
from infsup.compiler.estimation.linear.given import given_estimate
from infsup.compiler.estimation.linear.noise import Features
from infsup.compiler.estimation.linear.result import Design, Finisher
from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.plan import Plan
from infsup.compiler.sets.allowed import emptiness
from infsup.compiler.sets.ellitope.cover import Coverer
from infsup.compiler.sets.ellitope.majorant import product_entries
from infsup.compiler.sets.ellitope.outer import around_slabs
from infsup.compiler.sets.ellitope.reading import Reading
from infsup.compiler.sets.ellitope.region import Region
from infsup.compiler.solve import Solve
from infsup.model.affine import Space
from infsup.model.errors import SolveError
from infsup.model.formulas import Piece, pieces
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.estimates import LinearEstimator
from infsup.runtime.procedure import Procedure

_LARGEST_VIEW = 2500  # real coordinates; a larger set is not factorised until its plan is chosen
_SMALL_POLYTOPE = 10
_FEW_ENTRIES = 12  # up to here, the Euclidean error can bound the largest entry better than each entry's own tail
_SEPARATE = (
    "a problem that separates needs no matrices: observe and bound each entry on its own, "
    'or use only `dft` and `convolve(..., mode = "wrap")`, also in place of `diff`'
)


def plans(problem: Problem, target: Estimate) -> list[Plan]:
    features, expression = Features.of(problem.observations), target.expression
    is_vector = expression.size in expression.shape
    loss = "l2" if expression.size == 1 or (target.loss == "nuclear" and is_vector) else target.loss
    finisher, parts = Finisher(problem, target, features), pieces(problem.known)
    space = Space(signal.variable for signal in problem.signals)
    is_large = space.size > _LARGEST_VIEW
    reading = Reading(parts[0], list(space.places)) if len(parts) == 1 and not features.varying else None
    diagonal = separable.plans(finisher, reading, space, loss, is_large) if reading else []
    if reading and is_large and not diagonal and (ball := around_slabs(reading)):
        diagonal = separable.plans(finisher, Reading((*parts[0], ball), list(space.places)), space, loss, is_large)

    found = (
        [entrywise.plan(problem, target, features.is_subgaussian)] if loss == "linf" and not features.varying else []
    )
    if diagonal and (loss in ("l2", "linf") or is_large):
        found += diagonal
    elif is_large:
        found.append(_postponed(finisher, parts, reading, loss))
    else:
        found += _dense(finisher, parts, reading, loss) + diagonal
    if loss == "linf" and not features.varying and max(space.size, expression.rows) <= _FEW_ENTRIES:
        found[0] = replace(found[0], design=partial(_better, found[0], found[1]))
    return [replace(plan, rank=rank) for rank, plan in enumerate(found)]


def _postponed(finisher: Finisher, parts: list[Piece], reading: Reading | None, loss: str) -> Plan:
    features, size = finisher.features, sum(signal.variable.size for signal in finisher.problem.signals)
    rows, groups = (max(reading.sources.size, size), max(reading.count, 1)) if reading else (size, size)
    forms = FormsShape(size, rows, groups)
    shape = EllitopeShape(features.mean.rows, finisher.target.expression.rows, (forms,) * len(parts))

    def design(solve: Solve) -> LinearEstimator:
        cheapest = _dense(finisher, parts, reading, loss)[-1]
        if cheapest.direct is None:
            raise SolveError(f"{size:,} unknowns are too many for this kind of noise", None, "use fewer unknowns")
        found = cheapest.design(solve)
        assert isinstance(found, LinearEstimator)
        return found

    structure = (f"the signals have {size:,} real coordinates, and the problem does not separate",)
    return Plan("linear", structure, design, shape.conic_size(), direct=shape.cost(), advice=(_SEPARATE,))


def _dense(finisher: Finisher, parts: list[Piece], reading: Reading | None, loss: str) -> list[Plan]:
    problem, target, features = finisher.problem, finisher.target, finisher.features
    coverer = Coverer([signal.variable for signal in problem.signals], lambda: features.roughly_whitened)
    implied = features.implied()
    views = [view for part in parts for view in coverer.ellitopes(part, implied, reading)]
    if not views:
        raise emptiness([(*part, *implied) for part in parts])
    has_vertices = any(view.vertices is not None for view in views)
    has_products = any(product_entries(view) for view in views if view.vertices is None)
    has_offsets = any(view.offsets is not None for view in views if view.vertices is None)

    found, is_given = [], target.weights is not None
    if features.varying or loss in ("l1", "nuclear") or has_products or has_offsets:
        # Products of a simplex's constraints are as good as its vertices, and they bound concave variances too.
        is_small = all(view.body.dimension <= _SMALL_POLYTOPE for view in views)
        region = Region.of(views, not (features.has_drift and is_small and loss in ("l2", "linf")), is_lifted=True)
        found.append(_general(finisher, Setting(problem, target, features, region), loss))
    for by_vertices in (True, False)[: 1 + has_vertices]:
        setting = Setting(problem, target, features, Region.of(views, by_vertices, is_given))
        if not features.varying:
            found.append(_white(finisher, setting, loss))
        elif fixed := features.at_worst(setting.space, setting.region):
            found.append(_white(finisher.noting(description.AT_WORST), replace(setting, features=fixed), loss))
    if target.confidence and found[0].direct is None and len(found) > 1:
        # A better mean square need not give a smaller radius, since the plainer design has sharper tail bounds.
        found[0] = replace(found[0], design=partial(_better, found[0], found[1]))
    return found


def _better(first: Plan, second: Plan, solve: Solve) -> Procedure:
    found = [first.design(solve)]
    with suppress(SolveError):
        found.append(second.design(solve))
    return min(found, key=attrgetter("risk"))


def _checked(setting: Setting) -> tuple[Array, Array] | None:
    """The user's own estimate, if any. Reducing the design shows at once whether any has a finite risk."""
    given = given_estimate(setting)
    if given is None:
        _ = setting.reduced
    return given


def _noted(finisher: Finisher, setting: Setting, with_products: bool, is_euclidean: bool) -> Finisher:
    outer = [description.OUTER] * description.is_outer(setting.region, with_products)
    return finisher.noting(*outer, *[description.THROUGH_EUCLIDEAN] * is_euclidean)


def _general(finisher: Finisher, setting: Setting, loss: str) -> Plan:
    finisher, posed = _noted(finisher, setting, True, loss == "linf"), "l2" if loss == "linf" else loss
    given = _checked(setting)

    def attempt(solve: Solve, emphasis: float = 1.0) -> Design:
        if given:
            return general.certify_given(setting, posed, solve, *given)
        return general.design(setting, posed, solve, emphasis)

    def design(solve: Solve) -> LinearEstimator:
        if posed == "l2" and not setting.varying:
            return finisher.euclidean(attempt, solve)
        if setting.varying and (confidence := setting.target.confidence):
            emphasis = tails.emphasis_for_counts(confidence)
            apart, whole = general.for_radius(setting, posed, solve, given, emphasis), attempt(solve)
            # Where counts are few, Markov's inequality for the whole error beats any bound on its parts.
            whole = replace(whole, found=replace(whole.found, worst=0.0, variance=whole.found.value(), jump=inf))
            return min(map(finisher.procedure, (apart, whole)), key=lambda procedure: procedure.risk)
        return finisher.procedure(attempt(solve))

    return Plan("linear", tuple(description.structure(setting, True)), design, general.size(setting, posed))


def _white(finisher: Finisher, setting: Setting, loss: str) -> Plan:
    finisher, given, shape = _noted(finisher, setting, False, loss != "l2"), _checked(setting), white.shape(setting)

    def attempt(solve: Solve, emphasis: float) -> Design:
        if given:
            return white.certify_given(setting, solve, *given)
        if solve.is_structured or solve.settings.is_cut_short:
            return white.design(setting, solve, emphasis)
        # The general program is slower to write down, but it stays well scaled at any level of noise.
        lifted = replace(setting, region=replace(setting.region, is_lifted=True))
        try:
            first = white.design(setting, solve, emphasis)
        except SolveError:
            return general.design(lifted, "l2", solve, emphasis)
        if first.gap <= solve.settings.gap:
            return first
        second = replace(general.design(lifted, "l2", solve, emphasis), hints=first.hints)
        return min(first, second, key=lambda each: (each.gap > solve.settings.gap, each.found.risk))

    structure = description.structure(setting, False)
    if finisher.features.varying:
        structure.append("each variance is taken at its largest")
    if loss == "l2" and not (given or finisher.target.confidence or finisher.notes):
        structure += description.near_optimality(setting)
    design = partial(together.design, setting, attempt) if finisher.features.varying else attempt
    return Plan(
        "linear", tuple(structure), partial(finisher.euclidean, design), shape.conic_size(), direct=shape.cost()
    )
