"""The design for Euclidean loss and noise of known covariance, which the `structured` backend solves directly.

    minimise  max over pieces of phi(lambda) + |H|^2   subject to   (B - H'A)'(B - H'A) <= S(lambda)

Noiseless rows, the offset's among them, enter as rows of very little noise.
"""

from functools import partial

import numpy as np

from infsup.backends.ellitope.design import Answer, Piece, dual_bound
from infsup.backends.ellitope.forms import Forms, Multipliers, Prior
from infsup.backends.ellitope.program import EllitopeProgram, shape_of
from infsup.backends.ellitope.shapes import EllitopeShape, FormsShape
from infsup.backends.protocol import Status
from infsup.compiler.estimation import lower
from infsup.compiler.estimation.linear.certificate import bias_columns, certify
from infsup.compiler.estimation.linear.result import Design, repeated
from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.solve import Solve
from infsup.model.operators import Array, Explicit, dense

_PRECISE = 1e4  # the length of a noiseless row for the solver
_EXACT = 1e11  # and for the bound on the program's value
_SEGMENT = Forms(np.ones((1, 1)), np.zeros(1, np.intp))


def shape(setting: Setting) -> EllitopeShape:
    region = setting.region
    pieces = [*(shape_of(body.forms) for body in region.bodies), *[FormsShape(1, 1, 1)] * region.points.shape[1]]
    return EllitopeShape(setting.features.mean.rows + region.is_lifted, setting.target.expression.rows, tuple(pieces))


def design(setting: Setting, solve: Solve, emphasis: float = 1.0) -> Design:
    """`emphasis` multiplies the noise that the program sees."""
    forced = emphasis**2 * float(np.sum(setting.reduced.forced**2))
    attempt = partial(_attempt, setting, solve, emphasis, forced)
    return repeated(attempt, max(setting.pilot, 1e-6 * forced), solve)


def certify_given(setting: Setting, solve: Solve, weights: Array, offset: Array) -> Design:
    """Only the multipliers are unknown, as in a design that observes nothing."""
    columns = bias_columns(setting, weights, offset)[2]

    def attempt(value: float) -> tuple[Design, float]:
        scale = np.sqrt(value) or 1.0
        pieces = _pieces(setting, np.zeros((1, columns.shape[1])), columns / scale)
        answer = _solved(pieces, solve, value)
        found = certify(setting, Explicit(weights), offset, partial(_worst, setting, answer, scale))
        gap = found.gap(scale**2 * dual_bound(pieces, _priors(setting, answer)) + found.variance)
        return Design(found, gap, scale**2 * answer.objective + found.variance, lower.Hints()), found.worst

    return repeated(attempt, float(np.sum((columns * setting.region.deviations) ** 2)), solve)


def _attempt(setting: Setting, solve: Solve, emphasis: float, forced: float, value: float) -> tuple[Design, float]:
    reduced, scale = setting.reduced, np.sqrt(value) or 1.0
    m, wanted = len(reduced.noisy), reduced.wanted / scale

    def pieces(precision: float) -> tuple[Piece, ...]:
        padding = np.zeros((int(m + len(reduced.exact) == 0), wanted.shape[1]))
        return _pieces(setting, np.vstack([reduced.noisy / emphasis, precision * reduced.exact, padding]), wanted)

    posed = pieces(_PRECISE)
    answer = _solved(posed, solve, value)
    H = scale * answer.H.T
    weights, offset = setting.estimate(H[:, :m] / emphasis, _PRECISE * H[:, m : m + len(reduced.exact)])
    found = certify(setting, Explicit(weights), offset, partial(_worst, setting, answer, scale))
    priors = _priors(setting, answer)
    dual = scale**2 * dual_bound(pieces(_EXACT) if reduced.exact.size else posed, priors) + forced
    design = Design(found, found.gap(dual, emphasis), scale**2 * answer.objective + forced, _hints(setting, priors))
    return design, found.value(emphasis) - forced


def _pieces(setting: Setting, A: Array, B: Array) -> tuple[Piece, ...]:
    region = setting.region
    bodies = [Piece(A[:, at], B[:, at], body.forms) for body, at in zip(region.bodies, region.places, strict=True)]
    return (*bodies, *(Piece(A[:, j, None], B[:, j, None], _SEGMENT) for j in range(region.first_point, A.shape[1])))


def _solved(pieces: tuple[Piece, ...], solve: Solve, value: float) -> Answer:
    if value > 0:
        return solve.structured(EllitopeProgram(pieces))
    # With no bias to fear, zero is best.
    forms = [piece.forms for piece in pieces]
    zeros = (Multipliers(np.zeros(f.count), tuple(np.zeros((b.height,) * 2) for b in f.blocks)) for f in forms)
    priors = (Prior(np.zeros((f.dimension, 1)), np.ones(f.count)) for f in forms)
    return Answer(Status.SOLVED, np.zeros((len(pieces[0].A), len(pieces[0].B))), tuple(zeros), tuple(priors), 0.0, 0)


def _worst(setting: Setting, answer: Answer, scale: float, columns: Array) -> float:
    region = setting.region
    provers = [
        partial(body.largest, proposed=multipliers, miss=view.miss)
        for view, body, multipliers in zip(region.views, region.bodies, answer.multipliers, strict=False)
    ]
    return scale**2 * region.largest(columns / scale, provers)


def _priors(setting: Setting, answer: Answer) -> list[Prior]:
    bodies = setting.region.bodies
    moved = [body.limits.feasible(prior) for body, prior in zip(bodies, answer.priors, strict=False)]
    return [*moved, *answer.priors[len(bodies) :]]


def _hints(setting: Setting, priors: list[Prior]) -> lower.Hints:
    return lower.Hints(
        tuple(
            lower.Prior(view.centre, dense(view.image @ prior.V[: view.body.dimension]) / prior.share**0.5, view.piece)
            for view, prior in zip(setting.region.views, priors, strict=False)
            if prior.share > 1e-3
        )
    )
