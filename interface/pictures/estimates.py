"""Panels for estimates: the value, the data, the weights and the hardest signals."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from infsup.api.result import Result
from infsup.model.operators import Array, dense
from infsup.pictures import common, marks
from infsup.pictures.canvas import GREY, MAIN, Panel, label
from infsup.runtime.estimates import Estimator, LinearEstimator
from infsup.runtime.wording import percent

_WHOLE_WEIGHTS = 300_000  # entries; of larger weights, one row is drawn


def panels(result: Result, estimator: Estimator) -> Iterator[Panel]:
    if "value" in result.applied:
        yield from _value_panels(result, estimator)
    if isinstance(estimator, LinearEstimator):
        yield from _weight_panels(estimator)
    yield from common.hardest_panels(estimator.hardest)


def _value_panels(result: Result, estimator: Estimator) -> Iterator[Panel]:
    value, rows = np.asarray(result.value), common.batch_size(result)
    if rows == 0:
        return
    if estimator.is_scalar and rows:
        yield Panel(f"Estimates from {rows:,} data sets", partial(marks.histogram, values=value, counted="data sets"))
    elif estimator.is_scalar:
        yield forest_panel([result])
    elif rows:
        yield Panel(f"Estimate from the first of {rows:,} data sets", partial(marks.array, values=value[0]))
    elif value.squeeze().ndim == 1 and np.isrealobj(value):
        data = _comparable_data(result, value.ravel())
        yield Panel("Estimate", partial(_vector, value=value.ravel(), estimator=estimator, data=data))
        yield from () if data else common.data_panels(result)
    else:
        yield Panel("Estimate", partial(marks.array, values=value))
        yield from common.data_panels(result)


def _comparable_data(result: Result, value: Array) -> tuple[str, Array] | None:
    """The only observation, if it can share the estimate's axes."""
    if len(result.samples) != 1 or value.size > marks.POINTS:
        return None
    ((name, sample),) = result.samples.items()
    data = sample.means()[0]
    if data.shape != value.shape or np.ptp(np.concatenate([data, value])) > 4 * min(np.ptp(data), np.ptp(value)):
        return None
    return name, data


def _vector(axes: Axes, value: Array, estimator: Estimator, data: tuple[str, Array] | None) -> None:
    # A ball in any other norm also bounds each entry, but a band would then look far wider than the guarantee is.
    if estimator.confidence and estimator.loss == "linf":
        ends = value[:, None] + np.array([-estimator.risk, estimator.risk])
        marks.band(axes, ends, label=f"{percent(estimator.confidence)} band")
    if data:
        marks.curve(axes, data[1], color=GREY, linestyle="", marker=".", markersize=3.5, label=label(f"data {data[0]}"))
    marks.curve(axes, value, color=MAIN, label="estimate" if data else None)
    axes.set_xlabel("entry")


def _weight_panels(estimator: LinearEstimator) -> Iterator[Panel]:
    operator = estimator.operator
    rows, columns = operator.shape
    if min(rows, columns) > 1 and rows * columns <= _WHOLE_WEIGHTS and len(estimator.shape) < 2:
        yield Panel("Weights", partial(_weight_matrix, weights=dense(operator.matrix())))
    elif columns:
        middle = tuple(side // 2 for side in estimator.shape)
        unit = np.zeros(rows)
        unit[np.ravel_multi_index(middle, estimator.shape) if middle else 0] = 1
        entry = f" of entry {', '.join(map(str, middle))}" * (rows > 1 and bool(middle))
        title = f"Weights{entry}" + ", real part" * estimator.is_complex
        yield from common.weight_panels(title, estimator.channels, operator.adjoint(unit))


def _weight_matrix(axes: Axes, weights: Array) -> None:
    marks.signed_image(axes, weights)
    axes.set(xlabel="observed entry", ylabel="estimated entry")


def is_number(result: Result) -> bool:
    return isinstance(result.procedure, Estimator) and result.procedure.is_scalar and common.batch_size(result) is None


def forest_panel(results: Sequence[Result]) -> Panel:
    """Estimated numbers with their intervals or, before there are data, with their risks."""
    names, lines = [result.name for result in results], min(len(results), marks.LINES)
    risks = np.array([result.risk for result in results])
    if not all("value" in result.applied for result in results):
        ends = np.column_stack([[result.lower_bound or 0.0 for result in results], risks])
        draw = partial(marks.forest, names=names, values=risks, ends=ends)
        return Panel("Proved risk (dot), down to the lower bound", draw, lines)
    values = np.array([np.ravel(result.value)[0] for result in results])
    ends = np.array(
        [
            result.applied.get("interval", (value - risk, value + risk))
            for result, value, risk in zip(results, values, risks, strict=True)
        ]
    )
    levels = {result.confidence for result in results}
    if levels == {None}:
        title = "Estimate ± worst root mean squared error"
    else:
        level = f"{percent(results[0].confidence)} " if len(levels) == 1 else ""
        title = f"Estimates and {level}intervals, one at a time" if results[1:] else f"Estimate and {level}interval"
    return Panel(title, partial(marks.forest, names=names, values=values, ends=ends), lines)
