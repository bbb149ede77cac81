"""Panels for rules that watch a stream: the statistic against its threshold, and the smallest faults caught."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from infsup.api.result import Result
from infsup.model.operators import Array
from infsup.pictures import common, marks
from infsup.pictures.canvas import COLOURS, CONTRAST, GREY, Panel, label
from infsup.runtime.detection.alarms import AlarmRule
from infsup.runtime.detection.faults import FaultRule


def panels(result: Result, rule: AlarmRule) -> Iterator[Panel]:
    yield from common.time_panels(result, "alarm", "Alarms", "row")
    yield from common.accepted_panels(result)
    if result.samples and common.batch_size(result) is None:
        title = "No alarm" if result.alarm is None else f"Alarm at row {result.alarm:,}"
        yield Panel(title, partial(_trace, result=result, rule=rule))
        for name, sample in islice(result.samples.items(), common.MOST):
            if sample.draws is not None:
                yield _stream_panel(name, sample.draws[0], result.alarm)
    if isinstance(rule, FaultRule):
        yield Panel("Smallest fault sure to be caught", partial(_magnitudes, rule=rule))


def _trace(axes: Axes, result: Result, rule: AlarmRule) -> None:
    statistic, threshold = rule.trace(**result.samples)
    tested = np.flatnonzero(~np.isnan(threshold))
    marks.curve(axes, statistic[tested], tested, label="statistic")
    mark = {"marker": "_", "markersize": 14} if tested.size == 1 else {"marker": None}
    marks.curve(axes, threshold[tested], tested, color=GREY, linestyle="--", label="threshold", **mark)
    if result.alarm is not None:
        marks.moment(axes, result.alarm, "alarm")
    axes.set_xlabel("row")


def _stream_panel(name: str, frames: Array, alarm: int | None) -> Panel:
    if frames[0].size > len(COLOURS):
        row = len(frames) - 1 if alarm is None else alarm
        if row == 0:
            return Panel(f"Data {name} at row 0", partial(marks.array, values=frames[0]))
        change = frames[row] - frames[:row].mean(axis=0)
        return Panel(f"{name}: row {row} less the earlier mean", partial(marks.array, values=change))

    def draw(axes: Axes) -> None:
        marks.curves(axes, {f"entry {place}": each for place, each in enumerate(frames.reshape(len(frames), -1).T)})
        if alarm is not None:
            marks.moment(axes, alarm, "alarm")
        axes.set_xlabel("row")

    return Panel(f"Data {name}", draw)


def _magnitudes(axes: Axes, rule: FaultRule) -> None:
    names, at = list(rule.magnitude), np.array(rule.at)
    caught = marks.finite([rule.magnitude[name] for name in names])
    floors = marks.finite([(rule.lower_bound or {}).get(name, [None] * at.size) for name in names])
    floors[floors <= 0] = np.nan
    lower: dict[str, Any] = {"linestyle": "--", "linewidth": 1, "marker": "_"}
    if at.size == 1:
        marks.curve(axes, caught[:, 0], label=f"by row {at[0]}")
        marks.curve(axes, floors[:, 0], color=CONTRAST, label="lower bound", **lower | {"marker": None})
        marks.name_ticks(axes.xaxis, names, 4)
    elif len(names) <= len(COLOURS):
        for name, colour, own, floor in zip(names, COLOURS, caught, floors, strict=False):
            marks.curve(axes, own, at, color=colour, label=label(name))
            marks.curve(axes, np.where(np.isnan(own), np.nan, floor), at, color=colour, **lower)
        if np.isfinite(floors).any():
            axes.plot([], [], color=GREY, label="lower bound", linestyle="--", linewidth=1)
        axes.set_xlabel("by row")
    else:
        marks.image(axes, np.log10(caught), "log10 magnitude", cmap="viridis", vmin=None, vmax=None)
        marks.name_ticks(axes.yaxis, names, 10)
        marks.name_ticks(axes.xaxis, list(map(str, rule.at)), 6)
        axes.set_xlabel("by row")
        return
    marks.from_zero(axes, caught)
