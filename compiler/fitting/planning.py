"""The plan of a fit."""

from functools import partial

from infsup.backends.adapters.cost import sparse_interior_point
from infsup.backends.protocol import Cost
from infsup.compiler.fitting.criterion import Criterion
from infsup.compiler.fitting.design import Candidate, design
from infsup.compiler.fitting.scaled import require_plain_regression
from infsup.compiler.fitting.sizes import Method, conic_size, direct_cost, direct_method, is_tall_and_piecewise
from infsup.compiler.plan import Plan
from infsup.compiler.sets.allowed import allowed, emptiness
from infsup.model.formulas import AllOf, pieces
from infsup.model.problem import Problem
from infsup.model.targets import Fit


def plans(problem: Problem, target: Fit) -> list[Plan]:
    criterion = Criterion.of(problem, target)
    demanded = tuple(constraint for own in criterion.likelihoods.values() for constraint in own.constraints)
    members = [(member.name, member.formula) for member in target.given] or [("", AllOf())]
    candidates = [
        Candidate(name, piece) for name, formula in members for piece in pieces(allowed(problem, formula, *demanded))
    ]
    if not candidates:
        raise emptiness([])
    piece = max((candidate.piece for candidate in candidates), key=lambda piece: sum(c.expression.rows for c in piece))
    method = direct_method(criterion, piece)
    cost = direct_cost(criterion, piece, method)
    direct = Cost(len(candidates) * cost.seconds, cost.bytes)
    shape = "convex" if criterion.is_convex else "non-convex"
    structure: tuple[str, ...] = (
        f"a {'smooth, ' if criterion.is_smooth else ''}{shape} objective in {criterion.space.size:,} unknowns",
        f"{len(candidates):,} convex pieces, each fitted" if len(candidates) > 1 else f"constraints: {len(piece)}",
    )
    name = "M-estimate" if target.objective else "penalised likelihood" if target.penalty else "maximum likelihood"
    if target.method == "scaled_least_squares":
        require_plain_regression(criterion, bool(piece or target.given))
        name = "scaled least squares"
    run = partial(design, problem, target, criterion, candidates, name)
    # A count of iterations belongs to one method, so that it means the same on every backend.
    is_tall = not target.iterations and is_tall_and_piecewise(criterion, piece)
    has_own_steps = method is not Method.PROXIMAL_NEWTON or bool(criterion.terms) or is_tall
    if target.method or method is Method.SCORING or (target.iterations and has_own_steps):
        return [Plan(name, structure, run, direct=direct)]
    size, programs = conic_size(criterion, piece), len(candidates)
    if not has_own_steps:
        return [Plan(name, structure, run, size, programs)]
    structure = (*structure, f"`structured` would use this method: {'interior point' if is_tall else method}")
    # A conic solve ends in the same polish, so the direct method never costs more.
    direct = direct._replace(seconds=min(direct.seconds, programs * sparse_interior_point(size).seconds / 2))
    return [Plan(name, structure, run, size, programs, direct)]
