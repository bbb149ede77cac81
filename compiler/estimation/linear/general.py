"""The design as a conic program, for any loss, noise that depends on the signals, and products of constraints.

    minimise  tau + Tr(H' inverse(Omega) H)   subject to   F' inverse(Omega) F + variance <= tau on every piece

F is the bias, H the weights on the noise of known covariance, and Omega stands for the loss.
A variance that is concave in the weights is replaced by its tangent, and the program solved again from there;
over a hull, whose vertices bound only convex functions, that part is left out.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import ConicProgram, ConicSize
from infsup.backends.depth import ConeProduct
from infsup.backends.linear import Linear, side_by_side, stack
from infsup.backends.protocol import Outcome
from infsup.compiler.estimation import lower
from infsup.compiler.estimation.linear.certificate import bias_columns, certify
from infsup.compiler.estimation.linear.metric import Metric
from infsup.compiler.estimation.linear.result import Design, repeated
from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.estimation.linear.variances import times
from infsup.compiler.sets.ellitope.majorant import Worst
from infsup.compiler.solve import Solve
from infsup.model.errors import SolveError
from infsup.model.operators import Array, Explicit

_TANGENTS = 6
_WORTHWHILE = 1e-4  # the share of the value that another tangent must gain
_MOST_DRIFT_ENTRIES = 500_000


class Unknowns(NamedTuple):
    """Matrices with a row for each entry of the target, in units of the risk."""

    bias: Linear
    noise: Linear  # on white noise
    varying: Linear  # on the usable features of the observations whose noise varies
    estimate: Callable[[Outcome], tuple[Array, Array]]


class _Program(NamedTuple):
    """`on_bias` and `on_noise` multiply the two parts of the error."""

    setting: Setting
    loss: str
    solve: Solve
    pose: Callable[[ProgramBuilder, float], Unknowns]
    on_bias: float
    on_noise: float


def size(setting: Setting, loss: str) -> ConicSize:
    region, k, m = setting.region, setting.target.expression.rows, setting.features.mean.rows
    free = 0 if setting.target.weights is not None else (m if setting.varying else min(m, region.ones.size)) + 1
    white = sum(known.place.stop - known.place.start for known in setting.features.known)
    parts = [
        ConicSize(k * free + 1, (), 0),
        *Worst.sizes(region, k, min(free, region.ones.size)),
        Metric.size(k, loss, region.points.shape[1], free),
        Metric.size(k, loss, min(white, free or k) * (loss != "l2"), free if setting.varying else 1),
        *(part for term, _ in setting.varying for part in term.sizes(k, loss, free)),
    ]
    cones = tuple(run for part in parts for run in part.cones if run.rows)
    return ConicSize(sum(part.variables for part in parts), cones, sum(part.nonzeros for part in parts))


def design(setting: Setting, loss: str, solve: Solve, emphasis: float = 1.0) -> Design:
    guess = setting.pilot + float(np.sum(setting.reduced.forced**2))
    return _refined(_Program(setting, loss, solve, partial(_free, setting), 1.0, emphasis), guess)


def certify_given(
    setting: Setting,
    loss: str,
    solve: Solve,
    weights: Array,
    offset: Array,
    on_bias: float = 1.0,
    on_noise: float = 1.0,
) -> Design:
    """With an emphasis of zero on the bias or on the noise, it bounds the other alone."""
    errors = np.hstack([weights[:, :0], *(known.errors(weights) for known in setting.features.known)])
    parts = on_bias * bias_columns(setting, weights, offset)[2], _narrow(errors), _standardised(setting, weights)

    def fixed(_: ProgramBuilder, scale: float) -> Unknowns:
        bias, noise, varying = (Linear.of(part / scale) for part in parts)
        return Unknowns(bias, noise, varying, lambda _: (weights, offset))

    guess = np.sum((parts[0] * setting.region.deviations) ** 2) + on_noise * sum(np.sum(p**2) for p in parts[1:])
    return _refined(_Program(setting, loss, solve, fixed, on_bias, on_noise), float(guess))


def for_radius(setting: Setting, loss: str, solve: Solve, given: tuple[Array, Array] | None, emphasis: float) -> Design:
    """An estimate whose bias and whose noise are each bounded on their own, as a quantile needs."""
    gap = 0.0
    if given is None:
        first = design(setting, loss, solve, emphasis)
        gap, given = first.gap, (first.found.operator.matrix(), first.found.offset)
    bias, noise = (certify_given(setting, loss, solve, *given, *on).found for on in ((1.0, 0.0), (0.0, 1.0)))
    found = replace(
        bias, variance=noise.worst + noise.variance, jump=noise.jump, rounding=bias.rounding + noise.rounding
    )
    return Design(found, gap, np.nan, lower.Hints())


def _refined(program: _Program, guess: float) -> Design:
    best = repeated(partial(_attempt, program, None), guess, program.solve)
    density = program.setting.features.mean.rows
    if (
        program.loss != "l2"
        or program.solve.settings.is_cut_short
        or not 0 < best.drift.size * density < _MOST_DRIFT_ENTRIES
    ):
        return best
    for _ in range(_TANGENTS):
        value = best.found.value(program.on_noise)
        if np.sum((best.drift * program.setting.region.deviations) ** 2) <= _WORTHWHILE * value:
            break
        try:
            again, lowered = _attempt(program, best.drift, value)
        except SolveError:
            break
        if lowered < value and again.gap <= max(best.gap, program.solve.settings.gap):
            best = again
        if best is not again or lowered > (1 - _WORTHWHILE) * value:
            break
    return best


def _attempt(posed: _Program, drift: Array | None, value: float) -> tuple[Design, float]:
    setting, loss, solve, pose, on_bias, on_noise = posed
    program, scale, width = ProgramBuilder(), np.sqrt(value) or 1.0, setting.region.ones.size
    metric, unknowns = Metric(program, setting.target.expression, loss), pose(program, scale)
    ends = np.cumsum([0, *(used.size for _, used in setting.varying)])
    entries = np.arange(metric.side * ends[-1]).reshape(metric.side, -1)
    bounds = [
        (term.bound(program, unknowns.varying[entries[:, start:stop]] * on_noise, metric), slice(start, stop))
        for (term, _), (start, stop) in zip(setting.varying, pairwise(ends), strict=True)
        if stop > start
    ]
    variance = sum((each.bound for each, _ in bounds), Linear.of(np.zeros(width)))
    tangent = None if drift is None else (drift / scale, stack(*(each.drift() for each, _ in bounds)))
    worst, noise = Worst(program, setting.region, unknowns.bias, variance, metric, tangent), unknowns.noise * on_noise
    if not noise.size:
        conic = program.minimise(worst.bound)
    elif loss == "l2":
        conic = program.minimise(worst.bound, noise)
    else:
        conic = program.minimise(worst.bound + metric.squares(noise).sum())
    outcome = solve.point(conic)

    weights, offset = unknowns.estimate(outcome)
    factor, standardised = metric.factor(outcome), _standardised(setting, weights) * on_noise / scale
    variances = [each.proof(outcome, factor, standardised[:, place]) for each, place in bounds]
    linear = sum((each.bound for each in variances), np.zeros(width))
    drift, unit = np.vstack([np.zeros((0, width)), *(each.drift for each in variances)]), scale * metric.budget**0.5
    drift = drift if setting.region.is_union else drift[:0]
    found = certify(
        setting,
        Explicit(weights),
        offset,
        lambda columns: unit**2 * worst.proved(outcome, on_bias * columns / unit, linear, drift),
        factor * metric.budget**0.5,
        unit * max((each.jump for each in variances), default=0.0) if setting.varying else None,
    )
    gap, claim = found.gap(unit**2 * _dual_value(conic, outcome), on_noise), unit**2 * outcome.objective
    design = Design(found, gap, claim, lower.Hints(), drift * scale)
    return design, found.value(on_noise) / metric.budget


def _free(setting: Setting, program: ProgramBuilder, scale: float) -> Unknowns:
    """The weights are those of a white prior plus a step, measured so that no coefficient exceeds 1."""
    reduced, k = setting.reduced, setting.target.expression.rows
    m, count = len(reduced.noisy), sum(used.size for _, used in setting.varying)
    is_designed = np.concatenate([np.ones(m - count, bool), *(term.designed for term, _ in setting.varying)])
    if count:
        allowed = np.eye(m)[:, is_designed]
        allowed = allowed @ la.null_space(reduced.taken.T @ allowed) if reduced.taken.size else allowed
        left, values, _ = np.linalg.svd(allowed.T @ reduced.noisy)
        left, values = allowed @ left, np.pad(values, (0, len(left) - values.size))
    else:
        left, values, _ = np.linalg.svd(reduced.noisy, full_matrices=False)
        is_seen = values > 1e-15 * values.max(initial=0.0)
        left, values = left[:, is_seen], values[is_seen]
        left = left - reduced.taken @ (reduced.taken.T @ left)
    damping = 1 / np.hypot(1.0, values)
    basis = (left * damping).T
    seen = basis @ reduced.noisy
    start = reduced.wanted @ seen.T / scale
    steps, exact = program.variable(start.size), program.variable(k * len(reduced.exact))

    moved = partial(times, height=k)
    bias = (reduced.wanted / scale - start @ seen).ravel() - moved(steps, seen) - moved(exact, reduced.exact)
    first = reduced.forced / scale + start @ basis
    varying = moved(steps, basis[:, m - count :]) + first[:, m - count :].ravel()
    if count:
        noise = moved(steps, basis[:, : m - count]) + first[:, : m - count].ravel()
    else:  # the forced weights are orthogonal to the others, so each part may be rotated on its own
        noise = side_by_side(k, (steps + start.ravel()) * np.tile(damping, k), _narrow(reduced.forced / scale))

    def estimate(outcome: Outcome) -> tuple[Array, Array]:
        H = (start + outcome[steps].reshape(start.shape)) @ basis
        return setting.estimate(scale * H, scale * outcome[exact].reshape(k, len(reduced.exact)))

    return Unknowns(bias, noise, varying, estimate)


def _narrow(matrix: Array) -> Array:
    """A matrix with the same Gram matrix of rows, and no more columns than rows."""
    return np.asarray(np.linalg.qr(matrix.T, mode="r")).T if matrix.any() else matrix[:, :0]


def _standardised(setting: Setting, weights: Array) -> Array:
    return np.hstack([weights[:, :0], *(weights[:, used] * term.deviations for term, used in setting.varying)])


def _dual_value(conic: ConicProgram, outcome: Outcome) -> float:
    """The Lagrangian at multipliers in their cones, less what its remaining slope could take at the point's scale."""
    assert outcome.x is not None and outcome.z is not None
    x, z = outcome.x, ConeProduct(conic.cones).pushed_inside(outcome.z, dual=True)
    image = np.zeros(0) if conic.F is None else conic.F @ x
    slope = conic.c + conic.A.T @ z + (0.0 if conic.F is None else conic.F.T @ image)
    return float(conic.offset - image @ image / 2 - conic.b @ z - np.abs(slope) @ np.abs(x))
