"""Chances of `discrete` that sum to one only up to rounding.

The sum is a constraint on the signals. Where a table was meant to meet it and was rounded, the constraint cuts the set
along a plane that only the rounding chose, and every risk over what is left is too small.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, Formula, NormAtLeast, pieces
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.schemes import Discrete, Observation
from infsup.model.targets import FaultDetection, Fit, HypothesisTest, Target

_EXACT = 1e-12  # a smaller miss, as a share of the terms summed, cuts nothing
_NEGLIGIBLE = 1e-9
_DELIBERATE = 0.03  # two decimals miss by less
_PROBES = 8


def with_checked_totals(problem: Problem, target: Target) -> Problem:
    """Marks the chances whose sum needs no constraint, and refuses those that nearly sum to one."""
    if not any(map(_has_chances, problem.observations)):
        return problem
    checked = [_checked(each, problem.known, target) if _has_chances(each) else each for each in problem.observations]
    return replace(problem, observations=tuple(checked))


def _has_chances(observation: Observation) -> bool:
    return isinstance(observation.scheme, Discrete) and not observation.scheme.is_natural


def _checked(observation: Observation, known: Formula, target: Target) -> Observation:
    assert isinstance(observation.scheme, Discrete)
    chances = observation.scheme.parameter
    misses = _misses(chances, [known])
    if misses.max(initial=0.0) >= _DELIBERATE and (claims := _claims(target)):
        misses = _misses(chances, [AllOf((known, claim)) for claim in claims])
    if misses.max(initial=0.0) <= _NEGLIGIBLE:
        return replace(observation, scheme=replace(observation.scheme, sums_to_one=True))
    if (near := misses[(misses > _EXACT) & (misses < _DELIBERATE)]).size:
        raise ModelError(
            f"the chances of `{observation.name}` nearly sum to 1, but miss by about {near.max():.1g}",
            observation.span,
            "if they come from rounded numbers, divide those by their sums, as in `P / sum(P, axis = 0)`",
            "if the sum is meant to constrain the signals, say so with `assume`",
        )
    return observation


def _claims(target: Target) -> list[Formula]:
    match target:
        case HypothesisTest():
            return [hypothesis.formula for hypothesis in target.hypotheses]
        case FaultDetection():
            return [hypothesis.formula for hypothesis in (target.nominal, *target.faults)]
        case Fit():
            return [hypothesis.formula for hypothesis in target.given]
    return []


def _misses(chances: Affine, formulas: list[Formula]) -> Array:
    """One number for each draw on each piece."""
    return np.concatenate([np.zeros(0), *(_miss(chances, view) for view in _views(chances, formulas))])


def _views(chances: Affine, formulas: list[Formula]) -> Iterator[ConicSet]:
    for formula in formulas:
        for piece in pieces(formula):
            if view := conic_set(tuple(each for each in piece if not isinstance(each, NormAtLeast)), [chances]):
                yield view


def _miss(chances: Affine, view: ConicSet) -> Array:
    """The larger of each sum's distance from 1, and its slope along the piece's equalities beside that of its terms."""
    categories, system = chances.shape[-1], view.system
    adding = sp.kron(sp.eye_array(chances.size // categories), np.ones((1, categories)), format="csr")
    matrix, origin = view.coordinates(chances)
    sums, terms, start = adding @ matrix, adding @ abs(matrix), system.on_equalities(np.zeros(system.size))
    probes = np.random.default_rng(0).normal(size=(_PROBES, system.size))
    moves = np.column_stack([system.on_equalities(start + probe) - start for probe in probes])
    moved, size = np.abs(sums @ moves).max(axis=1), np.sqrt(terms.power(2) @ (moves**2).mean(axis=1))
    rounding = _EXACT * (terms @ (1 + np.abs(start)))
    slopes = np.divide(moved, size, out=np.zeros(size.size), where=moved > rounding)
    # Far from the origin, a constant has lost digits before it gets here.
    lost = 1e-15 * (adding @ np.abs(chances.constant) + terms @ np.abs(view.centre / view.units))
    return np.asarray(np.maximum(slopes, np.abs(adding @ origin + sums @ start - 1) - lost))
