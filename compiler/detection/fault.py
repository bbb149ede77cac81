"""`detect N: H0 vs FAMILY`: at each row, the least magnitude of each shape that the frames so far reveal.

Each piece of a shape and each row has a contrast of price 0 against the nominal signals, with an equal share of the
false alarms. Where those are a union, a piece's test must beat all of it, and the misses are shared instead.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from infsup.compiler.detection.flats import flat_contrast
from infsup.compiler.detection.prefixes import count_frames, prefix, stream_of
from infsup.compiler.functionals.contrast import Comparison, Contrast, Start, design_contrast, level_for, ratio_at
from infsup.compiler.functionals.pairs import confusion, is_hidden
from infsup.compiler.functionals.parts import Part
from infsup.compiler.plan import Plan
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import Region, regions
from infsup.compiler.schemes.worst import program_size
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import Solve, precise
from infsup.compiler.testing.lower import budget_for, is_shift_family
from infsup.compiler.testing.pairs import check_pair_count
from infsup.model.affine import Affine, concatenate
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import FaultDetection, Hypothesis
from infsup.runtime.detection.alarms import AlarmLimits, Scenario
from infsup.runtime.detection.faults import Checkpoint, FaultRule
from infsup.runtime.procedure import Deferred

_AT_THE_CAP = 1e-5  # a ceiling this near the largest magnitude, for its scale, catches nothing


@dataclass(frozen=True, eq=False)
class _Watch:
    """`products` and `nominal` have one entry for each of the `rows`, and `shapes` one for each of the `pieces`."""

    problem: Problem
    target: FaultDetection
    rows: tuple[int, ...]
    products: list[Product]
    nominal: list[list[Region]]
    pieces: list[Part]
    shapes: list[int]
    levels: tuple[float, float]

    def comparisons(self, piece: Part, step: int) -> list[Comparison]:
        high = _seen_through(self.products[step], piece.region, self.target)
        least = piece.bottom if math.isfinite(piece.bottom) else 0.0
        # Below the least magnitude there is nothing more to catch.
        floor = least - 1e-3 * (abs(least) or float(piece.region.spread[-2]))
        return [Comparison(high, low, self.levels, 0.0, floor) for low in self.nominal[step]]


class _Caught(NamedTuple):
    """One piece at one row, against each nominal piece. With no contrasts, `magnitude` is the piece's largest."""

    magnitude: float
    contrasts: Sequence[Contrast] = ()
    has_failed: bool = False


def plans(problem: Problem, target: FaultDetection) -> list[Plan]:
    if target.magnitude is None:
        remedy = "declare `signal size in reals()`, use it in the faults' hypotheses, and add `magnitude = size`"
        notes = (remedy, "to tell fixed hypotheses apart, use `test`")
        raise ModelError("`detect ... vs` needs the signal that measures a fault", target.span, *notes)
    frames, whole = count_frames(problem), Product.of(problem.observations)
    rows = target.at or tuple(range(frames))
    check_pair_count(len(rows) * len(target.faults), whole.size // 2, target.span)

    def regions_of(hypothesis: Hypothesis) -> list[Region]:
        return regions(problem, whole, hypothesis.formula, expressions=_shown(target), subject=f"`{hypothesis.name}`")

    quiet, faults = regions_of(target.nominal), list(map(regions_of, target.faults))
    pieces = [Part(region) for fault in faults for region in fault]
    programs = len(rows) * len(pieces) * len(quiet)
    check_pair_count(programs, whole.size // 2, target.span)
    products = [Product.of([prefix(observation, row) for observation in problem.observations]) for row in rows]
    watch = _Watch(
        problem,
        target,
        rows,
        products,
        [[_seen_through(product, region, target) for region in quiet] for product in products],
        pieces,
        [shape for shape, fault in enumerate(faults) for _ in fault],
        (level_for(whole, target.miss / len(quiet)), level_for(whole, target.false_alarm / (len(rows) * len(pieces)))),
    )
    structure = f"{len(faults):,} shape(s) of fault are tested at {len(rows):,} of {frames:,} rows."
    size = program_size([pieces[0].region, quiet[0]])
    return [Plan("affine", (structure,), partial(_designed, watch, frames), size, programs)]


def _shown(target: FaultDetection) -> list[Affine]:
    assert target.magnitude
    return [target.magnitude, Affine.of(1.0)]


def _seen_through(product: Product, region: Region, target: FaultDetection) -> Region:
    return Region(product, Image.of(region.view, concatenate([product.parameters, *_shown(target)])))


def _designed(watch: _Watch, frames: int, solve: Solve) -> FaultRule:
    inner = solve if len(watch.pieces) == 1 else solve.detached()
    found = solve.each("shapes of fault", partial(_follow, watch, inner), watch.pieces)
    if not any(caught.contrasts for row in found for caught in row):
        if solve != precise() and any(_follow(watch, precise(), piece)[-1].contrasts for piece in watch.pieces):
            raise SolveError(f"the answers of {solve.backend.name} prove that no fault is caught")
        raise ModelError(
            f"no fault can be told from `{watch.target.nominal.name}`, whatever its magnitude",
            watch.target.span,
            "bound the nominal signals more tightly, and check that the magnitude forces a change in the observations",
        )
    magnitudes, failures = _magnitudes(watch, found), sum(caught.has_failed for row in found for caught in row)
    note = f"{failures} test(s) could not be proved and are left out, so another backend may give smaller magnitudes."
    checkpoints = (_checkpoint(watch, step, [row[step] for row in found]) for step in range(len(watch.rows)))
    return FaultRule(
        method="affine",
        channels=tuple(map(stream_of, watch.problem.observations)),
        notes=(note,) * bool(failures),
        horizon=frames,
        false_alarm=watch.target.false_alarm,
        miss=watch.target.miss,
        at=watch.rows,
        magnitude=magnitudes,
        checkpoints=tuple(checkpoint for checkpoint in checkpoints if checkpoint),
        threshold=watch.levels[1],
        leak=max(contrast.leak for row in found for caught in row for contrast in caught.contrasts),
        limits=Deferred(partial(_limits, watch, found, magnitudes, frames)),
    )


def _follow(watch: _Watch, solve: Solve, piece: Part) -> list[_Caught]:
    """From the last row back, since what cannot be seen by one row cannot by any earlier one."""
    found: list[_Caught] = []
    starts = [Start((piece.middle, low.inside)) for low in watch.nominal[0]]
    with np.errstate(all="ignore"):
        for step in reversed(range(len(watch.rows))):
            pairs = zip(watch.comparisons(piece, step), starts, strict=True)
            try:
                tried = [_contrast(comparison, piece.top, solve, start) for comparison, start in pairs]
            except SolveError:
                if not found or found[0].has_failed:
                    raise
                found.insert(0, _Caught(piece.top, has_failed=True))
                continue
            if len(contrasts := [contrast for contrast in tried if contrast]) < len(tried):
                return [_Caught(piece.top)] * (step + 1) + found
            found.insert(0, _Caught(max(piece.bottom, *(contrast.ceiling for contrast in contrasts)), contrasts))
            starts = [contrast.hardest for contrast in contrasts]
    return found


def _contrast(comparison: Comparison, largest: float, solve: Solve, start: Start) -> Contrast | None:
    try:
        contrast = flat_contrast(comparison) or design_contrast(comparison, solve, start)
    except SolveError:
        if math.isinf(largest) and is_hidden(comparison):
            return None
        raise
    assert contrast.hardest.scale
    return contrast if contrast.ceiling < largest - _AT_THE_CAP * contrast.hardest.scale else None


def _magnitudes(watch: _Watch, found: list[list[_Caught]]) -> dict[str, list[float]]:
    """A shape's is that of its hardest piece. It is infinite where even its largest faults may be missed."""
    magnitudes = _by_shape(watch, np.array([[caught.magnitude for caught in row] for row in found]))
    for shape, name in enumerate(magnitudes):
        own = [index for index, owner in enumerate(watch.shapes) if owner == shape]
        largest = max(watch.pieces[index].top for index in own)
        for step, magnitude in enumerate(magnitudes[name]):
            if magnitude >= largest and not all(found[index][step].contrasts for index in own):
                magnitudes[name][step] = math.inf
        magnitudes[name] = np.minimum.accumulate(magnitudes[name]).tolist()
    return magnitudes


def _by_shape(watch: _Watch, by_piece: Array) -> dict[str, list[float]]:
    shapes = np.array(watch.shapes)
    return {fault.name: by_piece[shapes == k].max(axis=0).tolist() for k, fault in enumerate(watch.target.faults)}


def _checkpoint(watch: _Watch, step: int, found: list[_Caught]) -> Checkpoint | None:
    """Each statistic is divided by its scale, which makes it a log-likelihood ratio with one common threshold."""
    if not (tested := [index for index, caught in enumerate(found) if caught.contrasts]):
        return None
    contrasts = [found[index].contrasts for index in tested]
    return Checkpoint(
        watch.rows[step],
        np.array([[each.coefficients / each.scale for each in row] for row in contrasts]),
        np.array([[each.offset / each.scale + watch.levels[1] for each in row] for row in contrasts]),
        np.array(watch.shapes)[tested],
    )


def _limits(watch: _Watch, found: list[list[_Caught]], magnitudes: dict[str, list[float]], frames: int) -> AlarmLimits:
    budget = budget_for(watch.target.false_alarm, watch.target.miss, is_shift_family(watch.products[-1]))
    missed = np.full((len(watch.pieces), len(watch.rows)), -np.inf)
    with np.errstate(all="ignore"):
        for index, (piece, row) in enumerate(zip(watch.pieces, found, strict=True)):
            for step in reversed(range(len(watch.rows))):
                missed[index, step] = missed[index, step:].max()
                if missed[index, step] < piece.top:
                    missed[index, step] = max(missed[index, step], _missed(watch, piece, step, row[step], budget))
    bounds = _by_shape(watch, missed)
    value = {
        name: [min(bound, magnitude) if bound > -math.inf else None for bound, magnitude in zip(*rows, strict=True)]
        for name, rows in ((name, (bounds[name], magnitudes[name])) for name in bounds)
    }
    return AlarmLimits(value, "two points", _scenarios(watch, found, frames))


def _missed(watch: _Watch, piece: Part, step: int, caught: _Caught, budget: float) -> float:
    """The largest magnitude found that no rule can tell from a nominal signal."""
    distances = [-math.inf]
    for index, comparison in enumerate(watch.comparisons(piece, step)):
        if budget and (flat := flat_contrast(replace(comparison, levels=(budget, budget)))):
            distances.append(ratio_at(comparison.high, flat.hardest.points[0]))
            continue
        if not caught.contrasts and math.isinf(piece.top) and is_hidden(comparison):
            return math.inf
        inside = Start((piece.middle, comparison.low.inside))
        if found := confusion(comparison, budget, caught.contrasts[index].hardest if caught.contrasts else inside):
            distances.append(found.distance)
    return max(distances)


def _scenarios(watch: _Watch, found: list[list[_Caught]], frames: int) -> tuple[Scenario, ...]:
    """For each shape's hardest piece at the last row: the nominal signal most like it, and then the fault itself."""
    scenarios = []
    for shape, fault in enumerate(watch.target.faults):
        rivals = [
            (contrast, piece.region, low)
            for piece, row, owner in zip(watch.pieces, found, watch.shapes, strict=True)
            for contrast, low in zip(row[-1].contrasts if owner == shape else (), watch.nominal[-1], strict=False)
        ]
        if rivals:
            contrast, high, low = max(rivals, key=lambda rival: rival[0].ceiling)
            changed, quiet = (
                watch.problem.named(r.point(v)) for r, v in zip((high, low), contrast.hardest.points, strict=True)
            )
            scenarios.append(Scenario(f"{watch.target.nominal.name}, like {fault.name}", quiet, frames - 1, False))
            scenarios.append(Scenario(fault.name, changed, watch.rows[-1], True))
    return tuple(scenarios)
