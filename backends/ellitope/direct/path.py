"""Mehrotra's predictor-corrector method, following the central path of the design.

    H = A Q D',    Z = S(lambda) - D'D,    Q Z = mu I,    D = B - H'A,    and the limits on Q

Any iterate gives a bracket on the design's value, and only the bracket decides when to stop.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.ellitope.design import Answer
from infsup.backends.ellitope.direct.limits import Limits, LimitsMove, Reply
from infsup.backends.ellitope.direct.steps import longest, safe
from infsup.backends.ellitope.forms import Multipliers, Prior
from infsup.backends.protocol import Progress, Settings, Status

_MOST_ITERATIONS = 200
_PATIENCE = 8  # brackets in a row that are hardly narrower
_ROOM = 0.9  # the part of the gap that is used; the rest is left to an independent certificate

FILL = 0.9  # the part of its tightest limit that the first prior takes

Move = TypeVar("Move")


class Upper(NamedTuple):
    value: float
    H: Array
    multipliers: tuple[Multipliers, ...]


class Lower(NamedTuple):
    value: float
    priors: tuple[Prior, ...]


class Estimate(Protocol[Move]):
    """The half of the interior point that holds Q, Z and H."""

    @property
    def degree(self) -> int: ...

    @property
    def risk(self) -> float:
        """The Bayes risk of Q."""

    @property
    def traces(self) -> Array: ...

    def product(self, move: Move | None = None, step: float = 0.0) -> float:
        """Tr(Q Z), after the step."""

    def newton(self, limits: Limits, mu: float) -> Callable[[Array, float, Move | None], tuple[Move, Reply]]:
        """Factor the Newton system. The result solves it for a room, a target and a predicted move."""

    def tests(self, move: Move) -> Sequence[Callable[[float], bool]]:
        """Whether a step keeps Q and Z positive definite."""

    def moved(self, move: Move, step: float) -> Estimate[Move]: ...

    def bracket(self, limits: Limits) -> tuple[Lower, Upper]: ...


def opening(limits: Limits, estimate: Estimate[Move], excess: float) -> tuple[float, Limits]:
    """The first mu, and the limits to go with the first prior, whose bias needs `excess` times their multipliers.

    Multipliers far too small for the bias would allow only tiny steps.
    """
    unit = limits.scalars @ limits.t
    cost = max(2 * estimate.risk, 0.7 * excess * unit)
    if not 0 < cost < np.inf:
        raise np.linalg.LinAlgError("the first prior has no finite risk")
    return cost / (estimate.degree + limits.degree), limits.loaded(estimate.traces, cost / unit)


def follow(estimate: Estimate[Move], limits: Limits, settings: Settings, started: float) -> Answer:
    """From a starting point to the narrowest bracket that the settings or the arithmetic allow."""
    record, status, iteration = _Record(_ROOM * settings.gap), None, 0
    most = _MOST_ITERATIONS if settings.iterations is None else settings.iterations
    deadline = np.inf if settings.seconds is None else started + settings.seconds
    while status is None:
        duality = estimate.product() + limits.product()
        out_of_time = iteration >= most or time.monotonic() >= deadline
        # A bracket costs an eigenvalue, so it is drawn only when it can be narrow enough.
        if out_of_time or duality <= max(1.5 * record.gap, 1e-7) * estimate.risk:
            record.note(estimate, limits)
        if settings.progress:
            settings.progress(Progress("designing", iteration, None, record.width or duality / estimate.risk))
        if record.is_narrow():
            status = Status.SOLVED
        elif out_of_time:
            status = Status.LIMIT
        elif record.stalls >= _PATIENCE:
            status = Status.INACCURATE
        else:
            try:
                # Centrality is lost if mu runs far ahead of the bracket.
                floor = 0.3 * max(record.gap, record.latest) * estimate.risk
                estimate, limits = _iterate(estimate, limits, duality, min(floor, 0.5 * duality))
                iteration += 1
            except np.linalg.LinAlgError:
                record.note(estimate, limits)
                status = Status.SOLVED if record.is_narrow() else Status.INACCURATE
    return record.answer(status, iteration)


def _iterate(estimate: Estimate[Move], limits: Limits, duality: float, floor: float) -> tuple[Estimate[Move], Limits]:
    degree = estimate.degree + limits.degree
    solve = estimate.newton(limits, float(duality / degree))

    def search(wanted: float, move: Move | None, limits_move: LimitsMove | None) -> tuple[Move, LimitsMove]:
        room, finish = limits.offer(estimate.traces, wanted / degree, limits_move)
        move, reply = solve(room, float(wanted / degree), move)
        return move, finish(reply)

    move, limits_move = search(0.0, None, None)
    predicted = longest([limits.test(limits_move), *estimate.tests(move)])
    reached = estimate.product(move, predicted) + limits.moved(limits_move, predicted).product()
    wanted = max(duality * min(max((reached / duality) ** 2, 0.02), 1.0), floor)

    move, limits_move = search(wanted, move, limits_move)
    step = safe([limits.test(limits_move), *estimate.tests(move)])
    if step < max(0.5 * predicted, 0.1):  # far from the path the second-order terms mislead
        move, limits_move = search(max(wanted, 0.5 * duality), None, None)
        step = safe([limits.test(limits_move), *estimate.tests(move)])
    if step == 0:
        raise np.linalg.LinAlgError("no step stays inside the cones")
    return estimate.moved(move, step), limits.moved(limits_move, step)


class _Record:
    """The best bounds so far. Those from a point that misses a conic budget are kept only for want of better."""

    def __init__(self, gap: float) -> None:
        self.gap, self.stalls, self.latest = gap, 0, 0.0
        self.best: tuple[Lower, Upper] | None = None
        self.miss = np.inf  # the infeasibility of `best`, or zero if that is negligible

    @property
    def width(self) -> float:
        """The best bracket's relative width, or zero while there is none."""
        return max(_width(*self.best), 0.0) if self.best else 0.0

    def is_narrow(self) -> bool:
        return self.miss == 0 and self.width <= self.gap / (1 + self.gap)

    def note(self, estimate: Estimate[Move], limits: Limits) -> None:
        try:
            lower, upper = estimate.bracket(limits)
        except np.linalg.LinAlgError:
            if self.best is None:
                raise
            self.stalls += 1
            return
        miss, before = limits.infeasibility(), self.width + self.miss
        self.latest, miss = _width(lower, upper), 0.0 if miss <= max(0.02 * self.gap, 1e-9) else miss
        if self.best is not None and miss == self.miss == 0:
            self.best = (
                lower if lower.value > self.best[0].value else self.best[0],
                upper if upper.value < self.best[1].value else self.best[1],
            )
        elif self.best is None or abs(self.latest) + miss < before:
            self.best, self.miss = (lower, upper), miss
        self.stalls = 0 if self.width + self.miss < 0.9 * before else self.stalls + 1

    def answer(self, status: Status, iterations: int) -> Answer:
        assert self.best is not None
        lower, upper = self.best
        return Answer(status, upper.H, upper.multipliers, lower.priors, float(upper.value), iterations)


def _width(lower: Lower, upper: Upper) -> float:
    return 1 - lower.value / upper.value
