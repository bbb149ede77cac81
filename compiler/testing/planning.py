"""The one plan of a test: its pairs counted, and the largest pair's program sized."""

import math
from functools import partial

import numpy as np

from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.compiler.plan import Plan
from infsup.compiler.schemes.product import Product
from infsup.compiler.sets.allowed import allowed
from infsup.compiler.sets.lowering import Lowering
from infsup.compiler.testing import direct, effort, quadratic
from infsup.compiler.testing.design import design, placed_on
from infsup.compiler.testing.pairs import check_pair_count
from infsup.model.affine import Affine, Space, variables_in
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, Formula, NormAtLeast, Piece, conjuncts, count_pieces, pieces, variables_of
from infsup.model.limits import UNION_PIECES
from infsup.model.problem import Problem
from infsup.model.targets import HypothesisTest


def plans(problem: Problem, target: HypothesisTest) -> list[Plan]:
    product, known = Product.of(problem.observations), allowed(problem)
    formulas = [AllOf((known, _of_signals(hypothesis.formula))) for hypothesis in target.hypotheses]
    counts = [count_pieces(formula) for formula in formulas]
    pairs = (sum(counts) ** 2 - sum(n * n for n in counts)) // 2 - sum(counts[i] * counts[j] for i, j in target.close)
    if max(counts) <= UNION_PIECES:
        check_pair_count(pairs, product.size, target.span)
    found: list[list[Piece]] = []
    for hypothesis, formula in sorted(
        zip(target.hypotheses, formulas, strict=True), key=lambda each: -count_pieces(each[1])
    ):
        with placed_on(hypothesis):
            found.append(pieces(formula))
    if is_lifted := quadratic.is_needed(problem, target, found):
        check_pair_count(pairs, product.size + product.size**2, target.span)
    if target.sequential and any(isinstance(observation.repeats, np.ndarray) for observation in problem.observations):
        raise ModelError(
            "a sequential test needs one count of repeats for each observation, not one a row", target.span
        )
    if target.effort:
        effort.check(problem, target, is_lifted)

    largest = max((piece for each in found for piece in each), key=_rows, default=())
    piece = _piece_size(largest, product.parameters)
    size = _pair_size(product, piece)
    if is_lifted:
        size = quadratic.size(problem, piece)
    elif target.effort:
        copies = max(pairs, 1)
        cones = tuple(run._replace(copies=run.copies * copies) for run in size.cones)
        size = ConicSize(size.variables * copies, cones, size.nonzeros * copies)
    method = ("sequential " if target.sequential else "") + ("quadratic" if is_lifted else "affine") + " detectors"
    structure = (
        f"{len(counts):,} hypotheses in {sum(counts):,} convex pieces, with {pairs:,} pair(s) to tell apart",
        "each pair's detector comes from " + _source(product, is_lifted),
    )
    return [
        Plan(
            method,
            structure,
            partial(design, problem, target, method, is_lifted),
            size,
            1 if target.effort else max(pairs, 1),
            None if is_lifted or target.effort else direct.cost(product, piece, sum(counts), pairs),
        )
    ]


def _of_signals(formula: Formula) -> Formula:
    """Without what narrows a bounded draw, where a union makes no pieces."""
    roles = {part: {variable.role for variable in variables_of(part)} for part in conjuncts(formula)}
    return AllOf(tuple(part for part, used in roles.items() if "signal" in used or "draw" not in used))


def _source(product: Product, is_lifted: bool) -> str:
    if is_lifted:
        return "a semidefinite program on the observations and their products"
    return "its two closest distributions" if product.is_simple else "a bound on the moment-generating function"


def _rows(piece: Piece) -> int:
    return sum(constraint.expression.rows for constraint in piece) + sum(
        variable.atom.argument.rows for each in piece for variable in each.expression.terms if variable.atom
    )


def _piece_size(piece: Piece, parameters: Affine) -> ConicSize:
    """With the parameters' nonzeros. A hull is counted as its points, since opening it takes solves."""
    space = Space(variables_in([parameters, *(constraint.expression for constraint in piece)]))
    lowering = Lowering(space, lambda program, hull: program.variable(hull.element.rows, nonnegative=True))
    for constraint in piece:
        if not isinstance(constraint, NormAtLeast):
            lowering.add(constraint)
    size = lowering.program.minimise(0.0).size
    return ConicSize(
        size.variables, size.cones, size.nonzeros + sum(each.entries for each in parameters.terms.values())
    )


def _pair_size(product: Product, piece: ConicSize) -> ConicSize:
    own = (Cones(Kind.SECOND_ORDER, 3, product.size),) if product.is_simple else 2 * product.cones()
    rows = sum(run.rows for run in own)
    variables = 2 * piece.variables + math.ceil(rows / 3)
    return ConicSize(variables, (*piece.cones, *piece.cones, *own), 4 * piece.nonzeros + 2 * rows)
