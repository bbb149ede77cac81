"""Why no detector was found for some pair of hypotheses."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array
from infsup.compiler.schemes.gaussian import UnknownNoise
from infsup.compiler.schemes.regions import Region
from infsup.compiler.testing.pair import affinity
from infsup.compiler.testing.pairs import Pairs
from infsup.model.errors import SolveError
from infsup.model.problem import Problem
from infsup.model.targets import HypothesisTest

_PAIRS_SEARCHED = 10
_ALIKE = -1e-8  # a log-affinity that solvers' errors explain, where no detector could be proved
_NEARLY_ALIKE = -1e-5
_SHOWN_ENTRIES = 6


class Trouble(NamedTuple):
    notes: tuple[str, ...] = ()
    overlap: tuple[str, str] | None = None
    common_signal: Mapping[str, Array] | None = None
    affinity: float = -np.inf


def diagnose(
    problem: Problem, target: HypothesisTest, regions: Sequence[Region], owners: Array, pairs: Pairs
) -> Trouble:
    failed = np.flatnonzero(pairs.log_risks >= 0)
    if not failed.size:
        return Trouble()
    failed = failed[np.argsort(-pairs.affinities[failed], kind="stable")]
    names = [hypothesis.name for hypothesis in target.hypotheses]
    remedy = "Separate them by a margin" + (", or declare them `close`." if len(names) > 2 else ".")
    others = len(np.unique(owners[pairs.places[failed]], axis=0)) - 1
    more = (f"{others:,} more pair(s) of hypotheses have no detector either.",) if others else ()
    for row in failed[:_PAIRS_SEARCHED]:
        first, second = (regions[place] for place in pairs.places[row])
        one, other = (names[owner] for owner in owners[pairs.places[row]])
        if common := first.meeting(second):
            part, v = common
            signal = problem.named(part.point(v))
            note = f"`{one}` and `{other}` overlap: both allow {_described(signal)}. No test tells them apart. {remedy}"
            twin = Region.of(second.product, part.view)
            return Trouble((note, *more), (one, other), signal, affinity(part, v, twin, v))

    row = failed[0]
    one, other = (names[owner] for owner in owners[pairs.places[row]])
    if pairs.affinities[row] >= _ALIKE and pairs.floors[row] >= _ALIKE:
        places = zip(pairs.places[row], pairs.points[row], strict=True)
        left, right = (_described(problem.named(regions[place].point(v))) for place, v in places)
        note = f"The observations cannot tell `{one}` at {left} from `{other}` at {right}. {remedy}"
        return Trouble((note, *more), (one, other))
    if pairs.floors[row] >= _ALIKE:
        note = f"No {target.detector} detector was found that tells `{one}` from `{other}`."
        if target.detector == "affine" and any(isinstance(each, UnknownNoise) for each in regions[0].product.families):
            note += ' They may differ only in their noise: try `detector = "quadratic"`.'
        return Trouble((note, *more))
    is_bounded = all(regions[place].view.system.is_bounded for place in pairs.places[row])
    if pairs.affinities[row] >= _NEARLY_ALIKE and not is_bounded:
        note = f"`{one}` and `{other}` are unbounded, and far out their observations are all but alike."
        return Trouble((f"{note} Bound the signals, or separate them by more.", *more))
    message = f"the solver's answer proves no detector between `{one}` and `{other}`"
    if target.risk:
        raise SolveError(message, target.span, "try another backend, or higher limits")
    return Trouble((f"{message[0].upper()}{message[1:]}. Try another backend, or higher limits.", *more))


def _described(signal: Mapping[str, Array]) -> str:
    def entries(values: Array) -> str:
        # A solver's error would otherwise show as digits.
        flat = np.ravel(values)
        flat = np.where(np.abs(flat) > 1e-9 * np.abs(flat).max(initial=0.0), flat, 0)
        shown = ", ".join(
            [*(f"{value:.5g}" for value in flat[:_SHOWN_ENTRIES]), *["..."] * (flat.size > _SHOWN_ENTRIES)]
        )
        return f"[{shown}]" if np.ndim(values) else shown

    return ", ".join(f"{name} = {entries(values)}" for name, values in signal.items())
