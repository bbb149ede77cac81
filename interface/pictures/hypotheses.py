"""Panels for tests: the evidence in the data, the detector or the pairs' risks, and the hardest signals."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from infsup.api.result import Result
from infsup.model.operators import Array
from infsup.pictures import common, marks
from infsup.pictures.canvas import COLOURS, FAINT, GREY, MAIN, Panel
from infsup.runtime.data import Sample
from infsup.runtime.testing.assembly import CHUNK, Detectors
from infsup.runtime.testing.rules import FixedRule, Rule
from infsup.runtime.testing.sequential import SequentialRule, thresholds

_STRONGEST = 12  # hypotheses whose evidence is drawn


def panels(result: Result, rule: Rule) -> Iterator[Panel]:
    detectors = rule.detectors
    yield from common.accepted_panels(result)
    yield from common.time_panels(result, "stopped_at", "Stopped", "step")
    if result.samples and common.batch_size(result) is None and len(detectors):
        if isinstance(rule, SequentialRule):
            yield Panel("Evidence against each hypothesis", partial(_trace, result=result, rule=rule))
        elif isinstance(rule, FixedRule):
            lines = min(len(rule.hypotheses), _STRONGEST)
            yield Panel("Lead over the strongest rival", partial(_leads, result=result, rule=rule), lines)
    if len(rule.hypotheses) > 2 and len(detectors) > 1:
        yield Panel("Detector risk of each pair", partial(_pair_risks, detectors=detectors))
    elif len(detectors):
        first, second = (detectors.labels[piece] for piece in detectors.pairs[detectors.log_risks.argmax()])
        detector, title = detectors[first, second], f"Weights for {first} against {second}"
        yield from common.weight_panels(title, detectors.statistic.channels, detector.weights)
        if (form := detector.quadratic) is not None and form.size > 1:
            yield Panel("The detector's quadratic form", partial(marks.signed_image, values=form))
    if rule.effort is not None:
        yield Panel("Effort", partial(marks.amounts, values=np.ravel(rule.effort)))
    yield from common.hardest_panels(rule.hardest, rule.hypotheses)


def _pair_risks(axes: Axes, detectors: Detectors) -> None:
    """Pairs that are close have no detector, and stay blank."""
    count = len(detectors.names)
    risks = np.full((count, count), np.nan)
    first, second = detectors.owners[detectors.pairs].T
    np.fmax.at(risks, (first, second), detectors.log_risks / np.log(10))
    risks = np.fmax(risks, risks.T)
    # The hardest pairs set the test's risk, so the colours are spent on them.
    highest = np.nanmax(risks)
    floor = max(np.nanmin(risks), 4 * highest - 6)
    unit = "log10 risk" + ", cut off below" * bool(floor > np.nanmin(risks))
    floor -= 0.1 * (floor == highest)
    marks.image(axes, risks, unit, cmap="YlOrRd", vmin=floor, vmax=highest, interpolation="nearest")
    marks.name_ticks(axes.yaxis, detectors.names, 10)
    marks.name_ticks(axes.xaxis, detectors.names, 10, rotation=45, ha="right", rotation_mode="anchor")


def _by_hypothesis(detectors: Detectors, against_first: Array, against_second: Array) -> Array:
    """From one row a pair, one a hypothesis: the most evidence against the piece that has the least against it."""
    pieces = np.full((detectors.owners.size, *against_first.shape[1:]), -np.inf)
    np.maximum.at(pieces, detectors.pairs.T.ravel(), np.concatenate([against_first, against_second]))
    hypotheses = np.full((len(detectors.names), *pieces.shape[1:]), np.inf)
    np.minimum.at(hypotheses, detectors.owners, pieces)
    return hypotheses


def _leads(axes: Axes, result: Result, rule: FixedRule) -> None:
    detectors = rule.detectors
    first, second = detectors.pairs.T
    values = detectors.coefficients @ detectors.statistic.totals(result.samples)[0] + detectors.offsets
    values += rule.shifts[first] - rule.shifts[second]
    leads = -_by_hypothesis(detectors, -values, values)
    strongest = np.argsort(-leads, kind="stable")[:_STRONGEST]
    named = {detectors.names[place]: leads[place] + 0.0 for place in strongest}
    marks.bars(axes, named, [MAIN if name in result.accepted else FAINT for name in named], "{:.3g}".format)
    axes.axvline(0, color=GREY, linewidth=0.8)
    for place in np.flatnonzero(np.isposinf(leads[strongest])).tolist():
        axes.annotate("no rival", (0, place), (3, 0), textcoords="offset points", va="center", fontsize=8)
    axes.set_xlabel("a negative lead rules out")


def _trace(axes: Axes, result: Result, rule: SequentialRule) -> None:
    steps, evidence = _evidence(result, rule)
    is_out = np.maximum.accumulate(evidence >= 0, axis=1)
    evidence[:, 1:][is_out[:, :-1]] = np.nan
    lasting = np.lexsort((np.nan_to_num(evidence[:, -1]), is_out.sum(axis=1)))[: len(COLOURS)]
    marks.curves(axes, {rule.hypotheses[place]: evidence[place] for place in sorted(lasting)}, steps)
    axes.axhline(0, color=GREY, linewidth=1, linestyle="--")
    axes.set(xlabel="step", ylabel="ruled out at 0")
    if result.stopped_at is not None:
        axes.axvline(result.stopped_at, color=GREY, linewidth=1, linestyle=":", label=f"stops at {result.stopped_at:,}")


def _evidence(result: Result, rule: SequentialRule) -> tuple[Array, Array]:
    """Some steps up to the stop, and at each the log-evidence against each hypothesis, less what rules it out."""
    detectors, channels = rule.detectors, rule.detectors.statistic.channels
    draws = {name: sample.draws for name, sample in result.samples.items() if sample.draws is not None}
    last = result.stopped_at or min(draws[each.name].shape[1] // int(each.repeats) for each in channels)
    steps = np.unique(np.linspace(0, last, np.clip(CHUNK // len(detectors), 2, 400)).round().astype(int))
    totals = np.zeros((steps.size, detectors.coefficients.shape[1]))
    for place in range(1, steps.size):
        stretch = {
            each.name: Sample(each, False, draws[each.name][:, slice(*steps[place - 1 : place + 1] * each.repeats)])
            for each in channels
        }
        totals[place] = totals[place - 1] + detectors.statistic.totals(stretch)[0]
    sums = detectors.coefficients @ totals.T + np.outer(detectors.offsets, steps)
    earned, limits = -np.outer(detectors.log_risks, steps), thresholds(detectors, rule.risk)
    return steps, _by_hypothesis(detectors, earned - sums - limits[:, :1], earned + sums - limits[:, 1:])
