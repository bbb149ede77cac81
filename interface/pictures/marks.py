"""Ways to draw arrays. Each draws a bounded number of marks, however large the array is, and keeps its extremes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from infsup.model.operators import Array
from infsup.pictures.canvas import COLOURS, CONTRAST, GREY, MAIN, label

POINTS = 1200  # of one line
PIXELS = 256  # along one side of an image
LINES = 40  # that each get a name
_LEVELS = 63  # colours of an image; with more, a noisy one hardly compresses
_SHARP = 128  # pixels; a larger image is smoothed, since it would otherwise lose some of them
_UNJOINED = 6  # entries; so few are separate quantities, not a curve
_MARKED = 32  # points; a line with more has no markers


def finite(values: Any) -> Array:
    """Floats, with NaN, which leaves a gap, for `None` and infinities."""
    array = np.asarray(values, float)
    return np.where(np.isfinite(array), array, np.nan)


def thinned(values: Array) -> Array:
    """The places of the least and the greatest value in each of at most `POINTS / 2` stretches."""
    if values.size <= POINTS:
        return np.arange(values.size)
    width = math.ceil(2 * values.size / POINTS)
    blocks = np.pad(values, (0, -values.size % width), "edge").reshape(-1, width)
    gaps, starts = np.isnan(blocks), width * np.arange(len(blocks))
    ends = np.where(gaps, np.inf, blocks).argmin(axis=1), np.where(gaps, -np.inf, blocks).argmax(axis=1)
    return np.unique(np.minimum(np.concatenate([[0, values.size], *(starts + end for end in ends)]), values.size - 1))


def curve(axes: Axes, values: Any, at: Array | None = None, **style: Any) -> None:
    values = finite(values)
    places = thinned(values)
    marker = "o" if np.isfinite(values).sum() <= _MARKED else None
    width = 1.5 if values.size <= POINTS else 0.6
    defaults: dict[str, Any] = {"color": MAIN, "linewidth": width, "marker": marker, "markersize": 3}
    if at is None and values.size <= _UNJOINED:
        style |= {"linestyle": "", "markersize": 7}
        axes.set_xlim(-0.5, values.size - 0.5)
    axes.plot(places if at is None else at[places], values[places], **defaults | style)
    if at is None or at.dtype.kind == "i":
        whole_ticks(axes.xaxis)


def band(axes: Axes, ends: Any, at: Array | None = None, **style: Any) -> None:
    """`ends` has one row a place. A thinned band holds the whole one."""
    low, high = finite(ends).T
    at = np.arange(low.size) if at is None else at
    if low.size > POINTS:
        starts = np.linspace(0, low.size, POINTS // 4, endpoint=False).astype(int)
        low, high = np.fmin.reduceat(low, starts).repeat(2), np.fmax.reduceat(high, starts).repeat(2)
        at = np.column_stack([at[starts], at[np.append(starts[1:], at.size) - 1]]).ravel()
    defaults: dict[str, Any] = {"color": MAIN, "alpha": 0.2, "linewidth": 0}
    axes.fill_between(at, low, high, **defaults | style)


def curves(axes: Axes, named: Mapping[str, Array], at: Array | None = None) -> None:
    """A complex vector is two lines, of which the imaginary part's is dashed."""
    for place, (name, values) in enumerate(named.items()):
        colour, is_named = COLOURS[place % len(COLOURS)], 1 < len(named) <= len(COLOURS)
        # Hollow marks of several shapes show even where they coincide.
        is_dotted = is_named and at is None and values.size <= _UNJOINED
        marks = {"marker": "osD^v<>p"[place], "fillstyle": "none"} if is_dotted else {}
        if np.iscomplexobj(values):
            curve(axes, values.real, at, color=colour, label=label(name) if is_named else "real part", **marks)
            words = "imaginary part" if place == 0 else None
            dashed = {"linestyle": "--", "marker": "x" if values.size <= _MARKED else None}
            curve(axes, values.imag, at, color=colour, label=words, **dashed)
        else:
            curve(axes, values, at, color=colour, label=label(name) if is_named else None, **marks)


def amounts(axes: Axes, values: Array) -> None:
    """A vector whose entries are read against zero."""
    if values.size <= _MARKED:
        axes.bar(np.arange(values.size), finite(values), 0.62, color=MAIN)
        whole_ticks(axes.xaxis)
    elif values.size <= POINTS:
        curve(axes, values)
    else:
        at = np.arange(*_support(values))
        curve(axes, values[at], at)
    axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    axes.set_xlabel("entry")


def signed_image(axes: Axes, values: Array) -> None:
    """A matrix whose entries are read against zero."""
    largest, corner = np.abs(values).max() or 1.0, (0, 0)
    if values.ndim == 2 and max(values.shape) > _SHARP:
        (top, bottom), (left, right) = (_support(np.abs(values).max(axis=axis)) for axis in (1, 0))
        values, corner = values[top:bottom, left:right], (top, left)
    colours: dict[str, Any] = {} if np.iscomplexobj(values) else {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest}
    image(axes, values, "", corner, **colours)


def _support(values: Array) -> tuple[int, int]:
    """The stretch in which a vector is not negligible. A narrow filter on a long signal would be a single spike."""
    first, last = np.flatnonzero(np.abs(values) >= 1e-3 * np.abs(values).max())[[0, -1]]
    margin = (last - first) // 4 + 3
    return max(first - margin, 0), min(last + margin + 1, values.size)


def image(axes: Axes, values: Array, unit: str = "", corner: tuple[int, int] = (0, 0), **style: Any) -> None:
    """A complex image shows its modulus, and one with more than two axes its middle slice."""
    while values.ndim > 2:
        axis = int(np.argmin(values.shape))
        middle = values.shape[axis] // 2
        axes.set_xlabel(f"slice {middle} along axis {axis}")
        values = values.take(middle, axis)
    if np.iscomplexobj(values):
        values, unit = np.abs(values), "modulus"
    (rows, columns), (top, left) = values.shape, np.subtract(corner, 0.5)
    shown = _pooled(finite(values))
    colours: dict[str, Any] = (
        colouring(shown) | {"interpolation": "nearest" if max(shown.shape) <= _SHARP else "hanning"} | style
    )
    colours["cmap"] = colormaps[colours["cmap"]].resampled(_LEVELS)
    drawn = axes.imshow(
        shown,
        extent=(left, left + columns, top + rows, top),
        aspect="equal" if 0.5 <= rows / columns <= 2 else "auto",
        interpolation_stage="data",
        **colours,
    )
    whole_ticks(axes.xaxis, axes.yaxis)
    axes.spines[:].set_visible(False)
    scale = axes.figure.colorbar(drawn, cax=axes.inset_axes((1.04, 0, 0.045, 1)))
    scale.set_label(unit, fontsize=8.5)
    scale.ax.tick_params(labelsize=8, color=GREY)
    scale.ax.yaxis.get_offset_text().set(fontsize=8, ha="left")
    scale.ax.spines[:].set_visible(False)


def colouring(values: Array) -> dict[str, Any]:
    """Values of both signs get colours that diverge from a white zero."""
    low, high = extent(np.abs(values) if np.iscomplexobj(values) else values)
    if min(-low, high) > 0.4 * max(-low, high):
        return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
    return {"cmap": "viridis"} | ({"vmin": low, "vmax": high} if low < high else {})


def extent(values: Any) -> tuple[float, float]:
    """The least and the greatest finite value, or NaN."""
    low, high = (float(extreme.reduce(finite(values), axis=None, initial=np.nan)) for extreme in (np.fmin, np.fmax))
    return low, high


def _pooled(values: Array) -> Array:
    """Each block of a large image shows the entry that is farthest from the image's mean, so that spikes stay."""
    for axis, side in enumerate(values.shape):
        if side > PIXELS:
            starts = np.linspace(0, side, PIXELS, endpoint=False).astype(int)
            low, high = np.fmin.reduceat(values, starts, axis), np.fmax.reduceat(values, starts, axis)
            values = np.where(low + high >= 2 * np.nan_to_num(values).mean(), high, low)
    return values


def array(axes: Axes, values: Any, **colours: Any) -> None:
    values = np.atleast_1d(np.squeeze(values))
    if values.ndim > 1:
        image(axes, values, **colours)
    else:
        curves(axes, {"": values})
        axes.set_xlabel("entry")


def forest(axes: Axes, names: Sequence[str], values: Any, ends: Any = None) -> None:
    """One line for each name, from the top down: a dot, and a bar between the two `ends`."""
    values, places = finite(values), np.arange(len(names))
    spread = values if ends is None else finite(ends)
    if len(names) > POINTS:
        if ends is not None:
            band(axes, ends)
        curve(axes, values)
        return
    is_crowded = len(names) > LINES
    if ends is not None:
        axes.hlines(places, *spread.T, color=MAIN, linewidth=0.7 if is_crowded else 1.8)
    axes.plot(values, places, "o", color=MAIN, markersize=1.5 if is_crowded else 5)
    low, high = extent(spread)
    if low - (high - low) <= 0 <= high + (high - low):
        axes.axvline(0, color=GREY, linewidth=0.8, linestyle=":", zorder=0)
    listed(axes, names)


def bars(
    axes: Axes, named: Mapping[str, float], colours: Any = MAIN, word: Callable[[float], str] | None = None
) -> None:
    values = finite(list(named.values()))
    drawn = axes.barh(np.arange(len(named)), values, 0.62, color=colours)
    if word:
        axes.bar_label(
            drawn, ["" if np.isnan(value) else word(float(value)) for value in values], padding=3, fontsize=8
        )
        axes.margins(x=0.25)
    listed(axes, list(named))


def listed(axes: Axes, names: Sequence[str]) -> None:
    name_ticks(axes.yaxis, names, LINES)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.locator_params(axis="x", nbins=6)


def name_ticks(axis: Any, names: Sequence[str], most: int, **style: Any) -> None:
    places = range(0, len(names), math.ceil(len(names) / most))
    axis.set_ticks(places, [label(names[place], 20) for place in places], **style)


def whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def histogram(axes: Axes, values: Any, counted: str) -> None:
    values = finite(values).ravel()
    values = values[~np.isnan(values)]
    low, high = (values.min(), values.max()) if values.size else (0.0, 0.0)
    if high - low < 60 and not (values % 1).any() and abs(high) < 1e9:
        edges = np.arange(low - 0.5, high + 1)
        whole_ticks(axes.xaxis)
    else:
        margin = 1e-9 * max(abs(low), abs(high))
        edges = np.linspace(low - margin, high + margin, int(np.clip(np.sqrt(values.size), 5, 60)) + 1)
    axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=MAIN)
    axes.set_ylabel(counted)
    whole_ticks(axes.yaxis)


def moment(axes: Axes, at: float, words: str) -> None:
    axes.axvline(at, color=CONTRAST, linewidth=1, linestyle=":", label=words)


def from_zero(axes: Axes, values: Any) -> None:
    """The vertical scale for sizes: from zero, or logarithmic where they span decades."""
    low, high = extent(values)
    if low > 0 and high >= 100 * low:
        axes.set_yscale("log", nonpositive="mask")
    else:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
