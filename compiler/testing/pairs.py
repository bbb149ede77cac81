"""Detectors for many pairs of regions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from infsup.backends.conic import Array
from infsup.compiler.solve import Solve
from infsup.compiler.testing.pair import Pair, design_pair
from infsup.model.errors import ModelError, Span
from infsup.model.limits import ARRAY_ENTRIES, HYPOTHESIS_PAIRS
from infsup.runtime.testing.assembly import Detectors
from infsup.runtime.testing.detectors import Statistic

_PAIRS_A_JOB = 16


@dataclass(frozen=True, eq=False)
class Pairs:
    """The fields of `Pair`, with one row for each pair of `places`."""

    places: Array
    coefficients: Array
    offsets: Array
    log_risks: Array
    points: list[tuple[Array, Array]]
    affinities: Array
    floors: Array
    claims: Array
    leak: float

    @staticmethod
    def of(places: Array, found: Sequence[Pair]) -> "Pairs":
        def column(name: str) -> Array:
            return np.array([getattr(pair, name) for pair in found], float)

        return Pairs(
            places,
            column("coefficients"),
            column("offset"),
            column("log_risk"),
            [pair.points for pair in found],
            column("affinity"),
            column("floor"),
            column("claim"),
            float(column("leak").max(initial=0.0)),
        )

    def detectors(self, statistic: Statistic, names: Sequence[str], owners: Array, is_normal: bool) -> Detectors:
        """`owners` gives each region's place in `names`, and never decreases."""
        size = statistic.linear_size + sum(lift.centre.size**2 for lift in statistic.lifts)
        coefficients = self.coefficients.reshape(len(self.places), size)
        return Detectors(
            statistic, tuple(names), owners, self.places, coefficients, self.offsets, self.log_risks, is_normal
        )


def check_pair_count(pairs: int, coefficients: int, span: Span | None) -> None:
    """Refuse, before anything is built, more pairs or more stored coefficients than the limits allow."""
    remedy = "use fewer hypotheses or pieces, or declare neighbours `close`"
    if pairs > HYPOTHESIS_PAIRS:
        raise ModelError(
            f"this needs {pairs:,} pairwise detectors, and the limit is {HYPOTHESIS_PAIRS:,}", span, remedy
        )
    if pairs * coefficients > ARRAY_ENTRIES:
        held = f"{pairs:,} detectors of {coefficients:,} coefficients each"
        raise ModelError(f"this needs {held}, and the limit is {ARRAY_ENTRIES:,} numbers", span, remedy)


def design_pairs(
    regions: Sequence[Any], places: Array, solve: Solve, design: Callable[[Any, Any, Solve], Pair] = design_pair
) -> Pairs:
    """`places` has two positions in `regions` in each row."""
    jobs = [
        [(regions[first], regions[second]) for first, second in places[start : start + _PAIRS_A_JOB]]
        for start in range(0, len(places), _PAIRS_A_JOB)
    ]
    inner = solve if len(places) == 1 else solve.detached()
    if len(jobs) == 1:
        return Pairs.of(places, _designed(design, inner, jobs[0]))
    found = solve.each("pairwise detectors", partial(_designed, design, inner), jobs)
    return Pairs.of(places, [pair for job in found for pair in job])


def _designed(design: Callable[[Any, Any, Solve], Pair], solve: Solve, job: list[tuple[Any, Any]]) -> list[Pair]:
    with np.errstate(all="ignore"):
        return [design(first, second, solve) for first, second in job]
