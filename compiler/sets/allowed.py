"""The signals that a model allows, as nonempty convex pieces."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.linear import stack
from infsup.backends.protocol import Status
from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, Point
from infsup.model.errors import ModelError, SolveError, Span
from infsup.model.formulas import AllOf, Formula, Piece, pieces
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.schemes import domain

_SHOWN_ENTRIES = 6


def allowed(problem: Problem, *more: Formula) -> Formula:
    """What is known, what the observations need in order to be distributions, and `more`."""
    return AllOf((problem.known, *map(domain, problem.observations), *more))


def conic_sets(
    problem: Problem,
    formula: Formula,
    expressions: Sequence[Affine],
    whitened: Affine | None = None,
    subject: str = "the model",
) -> list[ConicSet]:
    """The nonempty pieces of the formula, each over all the signals. It is an error to have none."""
    asked = [*(Affine.over(signal.variable) for signal in problem.signals), *expressions]
    found = pieces(formula)
    views = [view for piece in found if (view := conic_set(piece, asked, whitened))]
    if not views:
        raise emptiness(found, subject)
    return views


def emptiness(empty: Sequence[Piece], subject: str = "the model") -> ModelError:
    """The error for a union of empty pieces, with a least set of lines that conflict in the first."""
    piece = empty[0] if empty else ()
    spans = {constraint.span.line: constraint.span for constraint in piece if constraint.span}
    for line in list(spans):
        rest = tuple(constraint for constraint in piece if not constraint.span or constraint.span.line != line)
        if conic_set(rest, []) is None:
            piece = rest
            del spans[line]
    lines = sorted(spans)
    notes = [f"it conflicts with line {line}: {_line(spans[line])}" for line in lines[:-1]]
    if len(empty) > 1:
        notes.append(f"the union's other {len(empty) - 1} piece(s) are empty too")
    span = spans[lines[-1]] if lines else None
    return ModelError(f"no signal satisfies {subject}", span, *notes, "loosen or remove a constraint")


def _line(span: Span) -> str:
    return span.source.text.split("\n")[span.line - 1].strip()


def unseen_direction(view: ConicSet, whitened: Affine, target: Affine, *others: ConicSet) -> Point | None:
    """A difference of two rays that moves the target and not the observations, if a solver finds one.

    The rays are those of the set, or with `others` those of the hull of them all.
    """
    program, views = ProgramBuilder(), (view, *others)
    rays = [(each.system.member(program, 0.0), each.system.member(program, 0.0)) for each in views]
    seen, wanted = (
        sp.hstack([Image.of(each, expression).matrix for each in views], "csr") for expression in (whitened, target)
    )
    mixture = np.cos(np.arange(wanted.shape[0]) ** 2.0) @ wanted  # without structure, so that no entries cancel
    if not mixture.any():
        return None
    moves = [forward - backward for forward, backward in rays]
    program.zero(seen @ stack(*moves))
    program.zero(mixture / np.abs(mixture).max() @ stack(*moves) - 1)
    outcome = precise()(program.minimise(0.0, stack(*(ray for pair in rays for ray in pair))))
    if outcome.status is not Status.SOLVED:
        return None
    _require_unseen(views, seen, outcome[stack(*moves)])
    points = [each.space.point(each.units * outcome[move]) for each, move in zip(views, moves, strict=True)]
    return {variable: np.sum([p[variable] for p in points if variable in p], axis=0) for variable in points[0]}


def _require_unseen(views: Sequence[ConicSet], seen: sp.csr_array, move: Array) -> None:
    """A solver takes what is seen faintly for unseen. A factorisation can tell the two apart, down to rounding."""
    systems = [view.system for view in views]
    equalities = [each.G[np.flatnonzero(each.product.is_zero[each.product.owners])] for each in systems]
    rows = sp.vstack([seen, sp.block_diag(equalities)], "csr")
    if np.linalg.norm(LeastNorm(rows.T)(rows @ move)) > 0.5 * np.linalg.norm(move):
        raise SolveError(
            "the signal is unbounded in a direction that is observed too faintly for the solver's precision",
            None,
            "bound the signal, or observe it better",
        )


def unidentified(problem: Problem, direction: Point, span: Span | None) -> ModelError:
    return ModelError(
        "no estimate has a finite risk: the target can change without limit while the observations stay the same",
        span,
        f"the direction that cannot be seen is {describe_direction(problem, direction)}",
        "bound the signal in that direction, or observe it; what shows only beyond double precision counts as unseen",
    )


def describe_direction(problem: Problem, direction: Point) -> str:
    """Such as `x[0] = 1, x[3] = -0.5`: the largest entries, with the largest of all scaled to 1."""
    entries = problem.named(direction)
    largest = max(np.abs(values).max(initial=0.0) for values in entries.values())
    moving = [
        (-round(abs(value) / largest, 4), order, name, index, value / largest)
        for order, (name, values) in enumerate(entries.items())
        for index, value in np.ndenumerate(values)
        if abs(value) > 1e-6 * largest
    ]
    shown = sorted(sorted(moving, key=lambda entry: entry[:4])[:_SHOWN_ENTRIES], key=lambda entry: entry[1:4])
    words = [f"{name}{list(index) if index else ''} = {value:.3g}" for _, _, name, index, value in shown]
    return ", ".join(words) + (f", and {len(moving) - len(shown)} more entries" if len(moving) > len(shown) else "")
