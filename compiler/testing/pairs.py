"""Detectors for many pairs of regions."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from infsup.backends.conic import Array
from infsup.compiler.schemes.regions import Region
from infsup.compiler.solve import Solve
from infsup.compiler.testing.direct import block_of, design_directly, pairs_a_job
from infsup.compiler.testing.pair import Pair, design_pair
from infsup.model.errors import ModelError, Span
from infsup.model.limits import ARRAY_ENTRIES, HYPOTHESIS_PAIRS
from infsup.runtime.testing.assembly import Detectors
from infsup.runtime.testing.detectors import Statistic

_PAIRS_A_JOB = 16

_CERTAIN = -10.0  # a log-risk that will do for two distributions with nothing in common
_INDISTINCT = 1e-18  # and one that no number of repeats makes use of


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

    @property
    def gap(self) -> float:
        """The largest among the pairs that bear on the risk."""
        floors = np.maximum(self.floors, 2 * self.log_risks.max(initial=-np.inf) - 30)
        is_open = (floors < np.minimum(self.log_risks, -_INDISTINCT)) & (
            (self.floors > -np.inf) | (self.log_risks > _CERTAIN)
        )
        return float((1 - self.log_risks[is_open] / floors[is_open]).max(initial=0.0))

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


def rival_pairs(owners: Array, close: Collection[tuple[int, int]]) -> Array:
    """The pairs of regions whose hypotheses differ and are not close. `owners` never decreases."""
    starts = np.searchsorted(owners, np.arange(owners[-1] + 2))
    is_rival = np.triu(np.ones((owners[-1] + 1,) * 2, bool), 1)
    for first, second in close:
        is_rival[first, second] = False
    found = [np.zeros((0, 2), np.intp)]
    for owner, rivals in enumerate(is_rival):
        grid = np.meshgrid(np.arange(starts[owner], starts[owner + 1]), np.flatnonzero(rivals[owners]), indexing="ij")
        found.append(np.stack(grid, axis=-1).reshape(-1, 2))
    return np.concatenate(found)


def design_pairs(
    regions: Sequence[Any], places: Array, solve: Solve, design: Callable[[Any, Any, Solve], Pair] = design_pair
) -> Pairs:
    """`places` has two positions in `regions` in each row."""
    found = _directly(regions, places, solve) if solve.is_structured and design is design_pair else {}
    rest = [row for row in range(len(places)) if row not in found]
    sides = [(regions[places[row, 0]], regions[places[row, 1]]) for row in rest]
    if len(rest) == 1:
        found[rest[0]] = design(*sides[0], solve)
    elif rest:
        size = min(_PAIRS_A_JOB, -(-len(rest) // _PAIRS_A_JOB))
        jobs = [sides[start : start + size] for start in range(0, len(rest), size)]
        done = solve.each("pairwise detectors", partial(_designed, design, solve.detached()), jobs)
        found.update(zip(rest, itertools.chain(*done), strict=True))
    return Pairs.of(places, [found[row] for row in range(len(places))])


def _designed(design: Callable[[Any, Any, Solve], Pair], solve: Solve, job: list[tuple[Any, Any]]) -> list[Pair]:
    copies = {region: region.borrowed() for region in itertools.chain(*job)}
    with np.errstate(all="ignore"):
        return [design(copies[first], copies[second], solve) for first, second in job]


def _directly(regions: Sequence[Region], places: Array, solve: Solve) -> dict[int, Pair]:
    """The pairs that the direct method settles, by row."""
    blocks = {index: block for index, region in enumerate(regions) if (block := block_of(region))}
    rows = np.flatnonzero(np.isin(places, list(blocks)).all(axis=1))
    if not rows.size:
        return {}
    size, jobs = min(map(pairs_a_job, blocks.values())), []
    for start in range(0, rows.size, size):
        used, local = np.unique(places[rows[start : start + size]], return_inverse=True)
        jobs.append(([blocks[index] for index in used], local.reshape(-1, 2)))
    work = partial(design_directly, regions[0].product, solve.detached().settings)
    done = itertools.chain(*solve.each("pairwise detectors", work, jobs))
    return {row: pair for row, pair in zip(rows.tolist(), done, strict=True) if pair}
