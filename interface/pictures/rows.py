"""Panels for sweeps and comparisons of backends."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from infsup.api.inputs import refuse_unknown, selected
from infsup.api.summary import shown
from infsup.api.tables import Rows
from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.pictures import marks
from infsup.pictures.bounds import bounds
from infsup.pictures.canvas import COLOURS, CONTRAST, GREY, MAIN, Panel, Picture, figure, label
from infsup.pictures.results import MOST_PANELS
from infsup.runtime.wording import percent

Fields = Mapping[str, Any]

# A figure, and the field that bounds it from below.
_FIGURES = {"risk": "lower_bound", "repeats": "repeats_lower_bound", "magnitude": "lower_bound", "objective": ""}
_SERIES = 24
_PATHS = 40


class Series(NamedTuple):
    """The points of a sweep at which the other params are the same. A point that failed has no fields."""

    name: str
    at: Array
    points: Sequence[Fields]

    def numbers(self, field: str, width: int = 1) -> Array:
        found = [_numbers(point.get(field)) for point in self.points]
        table = marks.finite([each if len(each) == width else [None] * width for each in found])
        return table[:, 0] if width == 1 else table


class Along(NamedTuple):
    """The param on the horizontal axis. It has `names` unless its values are numbers."""

    param: str
    names: Sequence[str]
    is_logarithmic: bool


def plot_rows(rows: Rows, targets: Sequence[str] = (), over: str | None = None) -> Picture:
    if not (found := list(islice(panels(rows, targets, over), MOST_PANELS))):
        raise ModelError("these rows have no numbers to plot")
    return figure(found)


def panels(rows: Rows, targets: Sequence[str] = (), over: str | None = None) -> Iterator[Panel]:
    names = selected(list(dict.fromkeys(name for row in rows.rows for name in row["targets"])), targets)
    for name in names:
        yield from _sweep_panels(rows, name, over) if "params" in rows.rows[0] else _comparison_panels(rows, name)


def _numbers(value: Any) -> list[float | None]:
    """The real numbers in a JSON field, in order."""
    if isinstance(value, Mapping):
        return [] if set(value) == {"re", "im"} else _numbers(list(value.values()))
    if isinstance(value, list):
        return [number for entry in value[: _PATHS + 1] for number in _numbers(entry)]
    return [value] if value is None or isinstance(value, int | float) else []


def _series(rows: Rows, target: str, over: str | None) -> tuple[Along, list[Series]]:
    keys = [{name: json.dumps(value) for name, value in row["params"].items()} for row in rows.rows]
    refuse_unknown([over] if over else [], keys[0], "swept param")
    param = over or max(reversed(keys[0]), key=lambda name: len({key[name] for key in keys}))
    values = {key[param]: row["params"][param] for key, row in zip(keys, rows.rows, strict=True)}
    if all(type(value) in (int, float) for value in values.values()):
        ordered = sorted(values.values())
        is_geometric = ordered[0] > 0 and np.median(ordered) < 0.25 * ordered[-1] and ordered[-1] >= 20 * ordered[0]
        along, places = Along(param, (), bool(is_geometric)), values
    else:
        along = Along(param, [shown("", value) for value in values.values()], False)
        places = {key: place for place, key in enumerate(values)}
    groups: dict[tuple[str, ...], list[int]] = {}
    for place, key in enumerate(keys):
        groups.setdefault(tuple(text for name, text in key.items() if name != param), []).append(place)
    series = []
    for members in list(groups.values())[:: -(-len(groups) // _SERIES)]:
        members.sort(key=lambda place: places[keys[place][param]])
        others = [
            f"{name} = {shown('', value)}" for name, value in rows.rows[members[0]]["params"].items() if name != param
        ]
        at = np.array([places[keys[place][param]] for place in members], float)
        series.append(Series(", ".join(others), at, [rows.rows[place]["targets"].get(target, {}) for place in members]))
    return along, series


def _sweep_panels(rows: Rows, target: str, over: str | None) -> Iterator[Panel]:
    along, series = _series(rows, target, over)

    points = [point for each in series for point in each.points if "kind" in point]
    levels = {point["confidence"] for point in points if "confidence" in point}
    measures = {(found.field, found.subject) for point in points if (found := bounds(SimpleNamespace(**point)))}

    def has(field: str, width: int = 1) -> bool:
        return any(np.isfinite(each.numbers(field, width)).any() for each in series)

    if has("value"):
        level = f"{percent(levels.pop())} " if len(levels) == 1 else ""
        title = f"{target}: estimate" + f" and {level}interval" * has("interval", 2)
        yield Panel(title, partial(_estimates, along=along, series=series))
    elif len(series) == 1:
        width = max(len(_numbers(point.get("value"))) for point in series[0].points)
        if 1 < width <= _PATHS and has("value", width):
            yield Panel(f"{target}: each entry", partial(_paths, along=along, series=series[0], width=width))
    for field, floor in _FIGURES.items():
        if has(field):
            draw = partial(_figure, along=along, series=series, field=field, floor=floor if has(floor) else "")
            subject = dict(measures).get(field, field) if len(measures) == 1 else field
            yield Panel(f"{target}: {subject}", draw)
    width = max(len(_numbers(point.get("magnitude"))) for point in series[0].points)
    if len(series) == 1 and 1 < width <= _PATHS:
        draw = partial(_paths, along=along, series=series[0], width=width, field="magnitude")
        yield Panel(f"{target}: magnitude, by fault and row", draw)


def _styles(series: Sequence[Series]) -> Iterator[tuple[Series, dict[str, Any]]]:
    """Many series go from dark to light, and only the first and the last are named."""
    is_few = len(series) <= len(COLOURS)
    for place, each in enumerate(series):
        colour = COLOURS[place] if is_few else colormaps["viridis"](0.9 * place / len(series))
        is_named = each.name and (is_few or place in (0, len(series) - 1))
        yield each, {"color": colour, "label": label(each.name, 32) if is_named else None}


def _estimates(axes: Axes, along: Along, series: Sequence[Series]) -> None:
    for each, style in _styles(series):
        ends = each.numbers("interval", 2)
        marks.band(axes, ends, each.at, color=style["color"])
        if each.at.size <= marks.LINES:  # a band does not show at a point whose neighbours failed
            axes.vlines(each.at, *ends.T, color=style["color"], linewidth=0.8, alpha=0.5)
        marks.curve(axes, each.numbers("value"), each.at, **style)
    low, high = axes.get_ylim()
    if low < 0 < high:
        axes.axhline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    _horizontal(axes, along)


def _paths(axes: Axes, along: Along, series: Series, width: int, field: str = "value") -> None:
    value = next(point[field] for point in series.points if len(_numbers(point.get(field))) == width)
    counts = {
        name: len(_numbers(each)) for name, each in (value if isinstance(value, Mapping) else {"": value}).items()
    }
    names = [name + f"[{entry}]" * (count > 1) for name, count in counts.items() for entry in range(count)]
    marks.curves(axes, dict(zip(names, series.numbers(field, width).T, strict=True)), series.at)
    _horizontal(axes, along)


def _figure(axes: Axes, along: Along, series: Sequence[Series], field: str, floor: str) -> None:
    for each, style in _styles(series):
        marks.curve(axes, each.numbers(field), each.at, **style | ({"label": field} if floor and not each.name else {}))
        if floor:
            colour = style["color"] if each.name else CONTRAST
            marks.curve(axes, each.numbers(floor), each.at, color=colour, linestyle="--", linewidth=1, marker=None)
    if floor:
        axes.plot([], [], color=GREY if series[0].name else CONTRAST, linestyle="--", linewidth=1, label="lower bound")
    if field != "objective":
        marks.from_zero(axes, np.concatenate([each.numbers(field) for each in series]))
    _horizontal(axes, along)


def _horizontal(axes: Axes, along: Along) -> None:
    axes.set_xlabel(label(along.param))
    if along.names:
        marks.name_ticks(axes.xaxis, along.names, 5)
    elif along.is_logarithmic:
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", nbins=5)


def _comparison_panels(rows: Rows, target: str) -> Iterator[Panel]:
    results = {row["backend"]: row["targets"].get(target, {}) for row in rows.rows}
    for field in (*_FIGURES, "seconds"):
        named = {name: fields.get(field) for name, fields in results.items()}
        if not any(isinstance(value, int | float) for value in named.values()):
            continue
        colours = [GREY if field == "seconds" else MAIN] * len(named)
        floors = [floor for fields in results.values() if (floor := fields.get(_FIGURES.get(field)))]
        if floors:
            named, colours = named | {"lower bound": max(floors)}, [*colours, CONTRAST]
        draw = partial(_compared, named=named, colours=colours, field=field)
        yield Panel(f"{target}: {field}", draw, len(named))


def _compared(axes: Axes, named: Mapping[str, Any], colours: Sequence[str], field: str) -> None:
    def word(value: float) -> str:
        is_floor = value == named.get("lower bound")
        return f"{value:.3g}" if field == "seconds" else shown("lower_bound" if is_floor else field, float(value))

    marks.bars(axes, named, colours, word)
    for place, value in enumerate(named.values()):
        if value is None:
            axes.text(0.02, place, "failed", transform=axes.get_yaxis_transform(), va="center", fontsize=8, color=GREY)
