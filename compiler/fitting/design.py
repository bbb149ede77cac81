"""Fit each convex piece, keep the best, and say what can be said of it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from infsup.backends.fitting.curvature import is_factorable
from infsup.compiler.fitting.covariances import KernelLoss
from infsup.compiler.fitting.criterion import Criterion
from infsup.compiler.fitting.errors import standard_errors
from infsup.compiler.fitting.minimise import Minimum, minimise
from infsup.compiler.fitting.scaled import scaled_least_squares
from infsup.compiler.sets.allowed import describe_direction, emptiness
from infsup.compiler.sets.conic import conic_set
from infsup.compiler.solve import Solve
from infsup.model.errors import ModelError, SolveError
from infsup.model.formulas import Piece
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Fit
from infsup.runtime.data import Channel
from infsup.runtime.fits import Fitted
from infsup.runtime.procedure import Deferred

_NOISE_ROUNDS = 200
_TIE = 1e-10  # objectives this close, as a share, are equal
_USABLE = 100  # times the gap asked for; a fit that is further off is an error
_QUICK_ERRORS = 1e8  # rows times columns squared, up to which standard errors are not deferred


class Candidate(NamedTuple):
    """A piece of the allowed signals, with the name of the member of `given` that it belongs to."""

    member: str
    piece: Piece


class _Result(NamedTuple):
    member: str
    minimum: Minimum
    objective: float


def design(
    problem: Problem, target: Fit, criterion: Criterion, candidates: list[Candidate], method: str, solve: Solve
) -> Fitted:
    if target.iterations is not None:
        solve = replace(solve, settings=replace(solve.settings, iterations=target.iterations))
    if target.method:
        found: list[Minimum | None] = [scaled_least_squares(criterion, solve.settings)]
    elif len(candidates) == 1:
        found = [_profiled(criterion, solve, candidates[0].piece)]
    else:
        found = solve.each("fitting", partial(_profiled, criterion, solve.detached()), [c.piece for c in candidates])
    results = [
        _Result(c.member, m, criterion.objective(m.x, m.value)) for c, m in zip(candidates, found, strict=True) if m
    ]
    if not results:
        raise _impossible(criterion, candidates)
    best, is_tied = _best(results)
    minimum = best.minimum
    if minimum.ray is not None:
        raise _unbounded(problem, criterion, best)

    notes = []
    gap = max(result.minimum.gap for result in results if result.minimum.ray is None)
    usable = (
        np.inf
        if solve.settings.is_cut_short or target.method
        else solve.settings.gap * (_USABLE if criterion.is_convex else 1)
    )
    if not gap < usable or np.isnan(best.objective):
        raise _not_converged(criterion, gap)
    if target.method:
        notes.append("Scaled least squares is close to the likelihood's fit only where the design is nearly Gaussian.")
    elif gap > solve.settings.gap:
        notes.append("The search stopped before it reached the minimum.")
    is_local = not criterion.is_convex or _alternates(criterion)
    if is_local:
        notes.append("The objective is not convex, so this optimum is local: another may be better.")
    if is_tied or minimum.is_unique is False:
        notes.append("The fit is not unique. This is the least-norm solution.")
    elif (
        minimum.is_unique is None
        and gap <= solve.settings.gap
        and not (is_local or solve.settings.is_cut_short or target.method)
    ):
        notes.append("The fit is too large to test for ties: other points may be as good, and some may be shorter.")
    is_rescued = any(result.minimum.is_rescued for result in results)
    if is_rescued:
        notes.append(f"{solve.backend.name} gave no sound point, so the structured method took over.")
    if best.objective == -np.inf:
        notes.append("The data are fitted exactly, so the estimated noise is zero and the likelihood has no bound.")

    sigma, freedom, unbiased = _noise(criterion, minimum)
    obstacle = _obstacle(target, criterion, minimum, len(results), freedom)
    if obstacle and target.confidence:
        notes.append(f"There are no standard errors or intervals, because {obstacle}.")
    errors: Deferred[Mapping[str, Array] | None] = Deferred(
        None if obstacle else partial(standard_errors, problem.signals, unbiased.smooth, minimum.x, minimum.basis)
    )
    if sum(term.offset.size for term in criterion.terms) * minimum.x.size**2 <= _QUICK_ERRORS:
        errors.get()
    least = {result.member: result.objective for result in sorted(results, key=lambda result: -result.objective)}
    return Fitted(
        method=method,
        channels=tuple(map(Channel.of, problem.observations)),
        notes=tuple(notes),
        is_direct=is_rescued,
        value=problem.named(criterion.space.point(minimum.x)),
        objective=_finite(best.objective),
        solver_gap=gap,
        iterations=minimum.iterations,
        errors=errors,
        confidence=target.confidence,
        freedom=freedom,
        sigma=sigma,
        objectives={member.name: _finite(least.get(member.name, np.inf)) for member in target.given},
        accepted=(best.member,) if target.given else None,
        is_local=is_local,
    )


def _finite(value: float) -> float | None:
    return value if np.isfinite(value) else None


def _alternates(criterion: Criterion) -> bool:
    """Whether the fit depends on a noise level that is estimated with it."""
    return bool(criterion.variances) and (len(criterion.likelihoods) > 1 or bool(criterion.stated.terms))


def _profiled(criterion: Criterion, solve: Solve, piece: Piece) -> Minimum | None:
    """Alternate between the signals and the unknown noise levels. Each round lowers the objective."""
    for _ in range(_NOISE_ROUNDS):
        found = minimise(criterion, piece, solve)
        if not found or found.ray is not None or not criterion.variances:
            return found
        variances = criterion.residual_variances(found.x)
        ratios = np.array([variances[name] / criterion.variances[name] for name in variances])
        if not ratios.all():
            return found
        if not _alternates(criterion):
            # The gap was measured against a floor in the wrong unit.
            count = next(own.unknown.count for own in criterion.likelihoods.values() if own.unknown)
            return replace(found, gap=found.gap * max(1.0, 2 / (count * ratios[0])))
        change = float(np.abs(np.log(ratios)).max())
        if change <= max(1e-9, found.gap):
            break
        criterion = replace(criterion, variances=variances)
    assert found
    return replace(found, gap=max(found.gap, change**2))


def _best(results: list[_Result]) -> tuple[_Result, bool]:
    """The shortest of the best, and whether another point is as good."""
    least = min(results, key=lambda result: (np.isnan(result.objective), result.objective))
    bar = least.objective + (_TIE * abs(least.objective) if np.isfinite(least.objective) else 0.0)
    tied = [result for result in results if result.objective <= bar and result.minimum.ray is None] or [least]
    best = min(tied, key=lambda result: float(np.float32(np.linalg.norm(result.minimum.x))))
    distance = max(np.linalg.norm(result.minimum.x - best.minimum.x) for result in tied)
    return best, bool(distance > 1e-4 * np.linalg.norm(best.minimum.x))


def _noise(criterion: Criterion, minimum: Minimum) -> tuple[dict[str, float], int | None, Criterion]:
    """The estimated noise levels, their degrees of freedom if these are known, and the criterion at those levels."""
    variances, freedom = criterion.residual_variances(minimum.x), None
    unknowns = {name: own.unknown for name, own in criterion.likelihoods.items() if own.unknown}
    if variances and not _alternates(criterion) and minimum.is_interior and minimum.rank is not None:
        ((name, unknown),) = unknowns.items()
        freedom = unknown.count - minimum.rank
        variances[name] *= unknown.count / max(freedom, 1)
    sigma = {name: float(np.sqrt(variance * (1 + unknowns[name].is_complex))) for name, variance in variances.items()}
    tiny = {name: 1e-60 * first for name, first in criterion.variances.items()}
    return sigma, freedom, replace(criterion, variances={name: variances[name] or tiny[name] for name in variances})


def _obstacle(target: Fit, criterion: Criterion, minimum: Minimum, choices: int, freedom: int | None) -> str | None:
    """Why the Fisher information does not give this fit's errors."""
    is_process = any(isinstance(own.loss, KernelLoss) for own in criterion.likelihoods.values())
    reasons = {
        "the objective is not a likelihood": target.objective is not None or bool(target.method),
        "a penalty biases the fit": bool(criterion.stated.terms),
        "the same data chose among several sets": choices > 1,
        "one path of a Gaussian process does not determine its parameters": is_process,
        "the search stopped early": minimum.gap > 1e-6,
        "the fit is not unique": minimum.is_unique is False,
        "there are too many unknowns to invert the information": not is_factorable(criterion.smooth),
        "the mean was fitted apart": any(own.pin for own in criterion.likelihoods.values()),
        "a constraint holds with equality at the fit": not minimum.is_interior,
        "no data are left to estimate the noise": freedom is not None and freedom < 1,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _impossible(criterion: Criterion, candidates: list[Candidate]) -> ModelError:
    if all(conic_set(candidate.piece, []) is None for candidate in candidates):
        return emptiness([candidate.piece for candidate in candidates])
    if criterion.is_finite_everywhere:
        cause = "`wasserstein` needs two nonnegative arrays with the same sum"
        return ModelError("the objective is infinite for every signal that the model allows", None, cause)
    cause = "something was observed whose rate or chance is zero for all of them"
    return ModelError("the data are impossible for every signal that the model allows", None, cause)


def _unbounded(problem: Problem, criterion: Criterion, result: _Result) -> ModelError:
    assert result.minimum.ray is not None
    causes = {
        "Softplus": "the outcomes are separated: along it, every prediction improves or stays the same",
        "LogSumExp": "the categories are separated: along it, every prediction improves or stays the same",
        "Exponential": "along it, only the rates of counts that are zero change, and they fall",
        "LogDeterminant": "the sample covariance is singular: along it, the precision grows where the data do not vary",
    }
    kinds = dict.fromkeys(type(term.function).__name__ for term in criterion.terms)
    return ModelError(
        f"no finite fit exists{f' under `{result.member}`' if result.member else ''}: the objective falls for ever",
        None,
        f"the direction is {describe_direction(problem, criterion.space.point(result.minimum.ray))}",
        *(causes[kind] for kind in kinds if kind in causes),
        "bound the signal in that direction, or add a `penalty`",
    )


def _not_converged(criterion: Criterion, gap: float) -> SolveError:
    remedy = "try another backend, or set `iterations` to see how far the search gets"
    if not criterion.is_convex:
        remedy = "the likelihood may have no bound as a variance falls to zero; keep the variances above some level"
    return SolveError(f"the fit did not converge: its gap is {gap:.2g}", None, remedy)
