"""Choose the designs that suit a target, from the best guarantee to the worst."""

from dataclasses import replace
from functools import partial

import numpy as np

from infsup.backends.ellitope.shapes import EllitopeShape, FormsShape
from infsup.compiler.estimation.linear import bases, description, entrywise, general, tails, white
from infsup.compiler.estimation.linear.certificate import bias_columns, rounding_sizes
from infsup.compiler.estimation.linear.noise import Features
from infsup.compiler.estimation.linear.result import Design, Finisher, is_cut_short
from infsup.compiler.estimation.linear.separable import Separable
from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.plan import Plan
from infsup.compiler.sets.allowed import describe_direction, emptiness, unidentified
from infsup.compiler.sets.ellitope.cover import Coverer
from infsup.compiler.sets.ellitope.majorant import product_entries
from infsup.compiler.sets.ellitope.reading import Reading
from infsup.compiler.sets.ellitope.region import Region
from infsup.compiler.solve import Solve
from infsup.model.affine import Space
from infsup.model.errors import ModelError, SolveError
from infsup.model.formulas import Piece, pieces
from infsup.model.operators import Array, Identity, dense
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.estimates import LinearEstimator

_LARGEST_VIEW = 2500  # real coordinates; a larger set is not factorised until its plan is chosen


def plans(problem: Problem, target: Estimate) -> list[Plan]:
    features, expression = Features.of(problem.observations), target.expression
    loss = "l2" if expression.size == 1 or (target.loss == "nuclear" and _is_thin(expression.shape)) else target.loss
    found = []
    if loss == "linf" and not features.varying:
        found.append(entrywise.plan(problem, target, features.is_subgaussian))
    finisher, parts = Finisher(problem, target, features), pieces(problem.known)
    signals = [signal.variable for signal in problem.signals]
    space, reading = Space(signals), None
    if len(parts) == 1 and not features.varying:
        reading = Reading(parts[0], signals)
    separable = reading and target.weights is None and _separable(finisher, reading, space, loss)
    if separable and (loss in ("l2", "linf") or space.size > _LARGEST_VIEW):
        found.append(separable)
    elif space.size > _LARGEST_VIEW:
        found.append(_postponed(finisher, parts, reading, loss))
    else:
        found += [*_dense(finisher, parts, reading, loss), *([separable] if separable else [])]
    return [replace(plan, rank=rank) for rank, plan in enumerate(found)]


def _is_thin(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and min(shape) == 1


def _separable(finisher: Finisher, reading: Reading, space: Space, loss: str) -> Plan | None:
    problem, wanted, is_large = finisher.problem, finisher.target.expression, space.size > _LARGEST_VIEW
    if not bases.may_separate(finisher.features, reading) or not (whitened := bases.whitened(finisher.features)):
        return None
    seen, factors = whitened
    diagonal = bases.in_frequencies(problem, reading, space, seen, wanted)
    diagonal = diagonal or bases.in_coordinates(reading, space, seen, wanted, may_drop=is_large)
    if diagonal is None:
        return None
    separable, is_plain = Separable(diagonal, space, seen, factors, wanted), isinstance(diagonal.basis, Identity)
    # In coordinates, a diagonal design cannot tell a lone thin ball from the Euclidean one around it.
    is_exact = diagonal.is_exact or (is_plain and reading.count == 1 and not (len(reading.linear) or reading.is_loose))
    totals = diagonal.forms.sum(axis=0)
    is_blurred = totals[totals > 0].min(initial=np.inf) < 1e5 * diagonal.doubts[2] or (
        separable.unseen.size and not is_plain
    )
    if not is_large and (is_blurred or not is_exact or separable.free.size > 1 > is_plain):
        return None
    if separable.unseen.size:
        direction = diagonal.basis.apply(np.eye(1, space.size, separable.unseen[0])[0])
        raise unidentified(problem, space.point(direction), finisher.target.span)
    constraints = description.counted(diagonal.limits.count, "constraint")
    structure = [
        f"the signals lie in an ellitope of dimension {space.size:,} with {constraints}",
        f"the problem separates by {'coordinate' if is_plain else 'frequency'}, so it needs no matrices",
    ]
    if separable.free.size:
        structure.append(f"the estimate is unbiased along {description.counted(separable.free.size, 'free direction')}")
    if not is_exact:
        structure, finisher = [*structure, "this is an outer set"], finisher.noting(description.OUTER)
    if loss != "l2":
        finisher = finisher.noting(description.THROUGH_EUCLIDEAN)
    shape = separable.program.shape
    design = partial(finisher.euclidean, separable.design)
    return Plan("linear", tuple(structure), design, shape.conic_size(), direct=shape.cost())


def _postponed(finisher: Finisher, parts: list[Piece], reading: Reading | None, loss: str) -> Plan:
    features, size = finisher.features, sum(signal.variable.size for signal in finisher.problem.signals)
    forms = (
        FormsShape(size, max(reading.sources.size, size), max(reading.count, 1))
        if reading
        else FormsShape(size, size, size)
    )
    shape = EllitopeShape(features.mean.rows, finisher.target.expression.rows, (forms,) * len(parts))

    def design(solve: Solve) -> LinearEstimator:
        found = _dense(finisher, parts, reading, loss)[-1].design(solve)
        assert isinstance(found, LinearEstimator)
        return found

    structure = (f"the signals have {size:,} real coordinates, and the problem does not separate",)
    return Plan("linear", structure, design, shape.conic_size(), direct=None if features.varying else shape.cost())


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

    def setting(by_vertices: bool, is_lifted: bool) -> Setting:
        return Setting(
            problem, target, features, Region.of(views, by_vertices, is_lifted or target.weights is not None)
        )

    found = []
    if features.varying or loss in ("l1", "nuclear") or has_products or has_offsets:
        found.append(_general(finisher, setting(True, True), loss))
    if not features.varying:
        found.append(_white(finisher, setting(True, False), loss))
        if has_vertices:
            found.append(_white(finisher, setting(False, False), loss))
    return found


def _noted(finisher: Finisher, setting: Setting, is_euclidean: bool) -> Finisher:
    notes = [description.OUTER] * description.is_outer(setting.region) + [description.THROUGH_EUCLIDEAN] * is_euclidean
    return finisher.noting(*notes)


def _general(finisher: Finisher, setting: Setting, loss: str) -> Plan:
    finisher, posed = _noted(finisher, setting, loss == "linf"), "l2" if loss == "linf" else loss
    given = _given(setting)

    def attempt(solve: Solve, emphasis: float = 1.0) -> Design:
        if given:
            return general.certify_given(setting, posed, solve, *given)
        return general.design(setting, posed, solve, emphasis)

    def design(solve: Solve) -> LinearEstimator:
        if posed == "l2" and not setting.varying:
            return finisher.euclidean(attempt, solve)
        if setting.varying and (confidence := setting.target.confidence):
            emphasis = tails.emphasis_for_counts(confidence)
            return finisher.procedure(general.for_radius(setting, posed, solve, given, emphasis))
        return finisher.procedure(attempt(solve))

    return Plan("linear", tuple(description.structure(setting, True)), design, general.size(setting, posed))


def _white(finisher: Finisher, setting: Setting, loss: str) -> Plan:
    finisher, given, shape = _noted(finisher, setting, loss != "l2"), _given(setting), white.shape(setting)

    def attempt(solve: Solve, emphasis: float) -> Design:
        if given:
            return white.certify_given(setting, solve, *given)
        if solve.is_structured or is_cut_short(solve):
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
    if loss == "l2" and not given and not finisher.target.confidence:
        structure += description.near_optimality(setting)
    return Plan(
        "linear", tuple(structure), partial(finisher.euclidean, attempt), shape.conic_size(), direct=shape.cost()
    )


def _given(setting: Setting) -> tuple[Array, Array] | None:
    """The user's own weights and offset, if their risk is finite. Otherwise, check that some estimate's is."""
    target, region = setting.target, setting.region
    if target.weights is None:
        _ = setting.reduced
        return None
    weights = np.array(dense(target.weights), float).reshape(target.expression.rows, -1)
    offset = np.zeros(len(weights)) + (0.0 if target.offset is None else np.ravel(target.offset))
    slopes = np.abs(bias_columns(setting, weights, offset)[0] @ region.lines)
    if (is_biased := (slopes > 1e-11 * rounding_sizes(setting, weights, region.line_sizes)).any(axis=0)).any():
        direction = describe_direction(setting.problem, setting.space.point(region.lines[:, is_biased.argmax()]))
        notes = (
            f"the direction is {direction}",
            "bound the signal in that direction, or make the weights exact along it",
        )
        raise ModelError("these weights have no finite risk: their bias grows without limit", target.span, *notes)
    for (observation, place), (term, _) in zip(setting.features.varying, setting.varying, strict=True):
        if np.delete(weights[:, place], term.usable, axis=1).any():
            message = f"these weights have no finite risk: the variance of `{observation.name}` has no bound"
            raise ModelError(message, target.span, "bound the signal")
    return weights, offset
