"""Panels for fits: the fitted values with their intervals, the members compared, and simulated trials."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np
from matplotlib.axes import Axes

from infsup.api.result import Result
from infsup.model.operators import Array
from infsup.pictures import common, marks
from infsup.pictures.canvas import CONTRAST, Panel, label
from infsup.pictures.listings import entry_names
from infsup.runtime.fits import Fitted
from infsup.runtime.wording import percent

_LISTED = 16  # entries; a longer signal is a curve
_ARRAYS = 6


def panels(result: Result, fit: Fitted) -> Iterator[Panel]:
    intervals = fit.interval or {}
    values = {name: np.asarray(value) for name, value in fit.value.items()}
    listed = [
        name for name, value in values.items() if value.ndim < 2 and value.size <= _LISTED and np.isrealobj(value)
    ]
    level = f", with {percent(fit.confidence)} intervals" if fit.confidence and intervals else ""
    if listed:
        names = [entry for name in listed for entry in entry_names(name, values[name].shape)]
        points = np.concatenate([values[name].ravel() for name in listed])
        ends = np.concatenate([intervals[name].reshape(-1, 2) for name in listed]) if intervals else None
        draw = partial(marks.forest, names=names, values=points, ends=ends)
        yield Panel(f"Fitted values{level}", draw, min(len(names), marks.LINES))
    for name in islice((name for name in values if name not in listed), _ARRAYS):
        has_band = values[name].ndim == 1 and np.isrealobj(values[name])
        draw = partial(_signal, value=values[name], ends=intervals.get(name) if has_band else None)
        yield Panel(f"Fitted {name}{level * has_band}", draw)
    if len(fit.objectives) > 1:
        yield Panel("Objective of each member", partial(_members, objectives=fit.objectives, best=fit.accepted or ()))
    for name, trials in islice((result.estimates or {}).items(), common.MOST):
        entry = entry_names(name, (1,) * (trials.ndim - 1))[0]
        draw = partial(marks.histogram, values=trials.reshape(len(trials), -1)[:, 0].real, counted="trials")
        yield Panel(f"{entry} in {len(trials):,} trials", draw)


def _signal(axes: Axes, value: Array, ends: Array | None) -> None:
    if ends is not None:
        marks.band(axes, ends)
    marks.array(axes, value)


def _members(axes: Axes, objectives: Mapping[str, float | None], best: tuple[str, ...]) -> None:
    names, values = list(objectives), marks.finite(list(objectives.values()))
    marks.curve(axes, values)
    for name in best[:1]:
        axes.plot(names.index(name), values[names.index(name)], "o", color=CONTRAST, label=f"accepted: {label(name)}")
    marks.name_ticks(axes.xaxis, names, 3)
