"""Panels that suit several kinds of target."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
from matplotlib.axes import Axes

from infsup.api.result import Result
from infsup.model.operators import Array, from_coordinates
from infsup.pictures import marks
from infsup.pictures.bounds import bounds
from infsup.pictures.canvas import COLOURS, CONTRAST, GREY, MAIN, Panel, label
from infsup.runtime.data import Channel, Values
from infsup.runtime.wording import rounded_down, rounded_up

MOST = 2  # panels of one sort, where each signal or observation would have its own


def batch_size(result: Result) -> int | None:
    return next((len(sample) for sample in result.samples.values() if sample.is_batch), None)


def risk_panels(result: Result) -> Iterator[Panel]:
    if (found := bounds(result)) is None:
        return
    rows = [("proved", found.upper, MAIN), ("lower bound", found.lower, CONTRAST), ("simulated", found.simulated, GREY)]
    kept = [(name, value, colour) for name, value, colour in rows if value is not None]

    def word(value: float) -> str:
        return rounded_up(value) if value == found.upper else rounded_down(value)

    named, colours = {name: value for name, value, _ in kept}, [colour for _, _, colour in kept]
    yield Panel(found.subject.capitalize(), partial(marks.bars, named=named, colours=colours, word=word), len(kept))


def data_panels(result: Result) -> Iterator[Panel]:
    if batch_size(result) is None:
        for name, sample in islice(result.samples.items(), MOST):
            if sample.channel.features > 1 and not sample.channel.is_stream:
                is_averaged = np.any(sample.channel.repeats != 1) or sample.channel.values is Values.CATEGORIES
                values = shaped(sample.channel, sample.means()[0])
                yield Panel(f"Data {name}" + ", averaged" * bool(is_averaged), partial(marks.array, values=values))


def shaped(channel: Channel, features: Array) -> Array:
    """A vector with one entry for each feature, in the shape of a draw."""
    shape = (*channel.shape, channel.categories) if channel.values is Values.CATEGORIES else channel.shape
    return from_coordinates(features, shape, channel.values is Values.COMPLEX)


def weight_panels(title: str, channels: Sequence[Channel], weights: Array) -> Iterator[Panel]:
    """The weights of one number on the observations."""
    if weights.size > 1 and weights.any():
        yield Panel(title, partial(_weights, channels=channels, weights=weights))


def _weights(axes: Axes, channels: Sequence[Channel], weights: Array) -> None:
    values = np.squeeze(shaped(channels[0], weights)) if len(channels) == 1 else weights
    if values.ndim > 1 or np.iscomplexobj(values):
        (marks.signed_image if values.ndim > 1 else marks.array)(axes, values)
        return
    marks.amounts(axes, values)
    axes.set_xlabel(label(f"entry of {', '.join(channel.name for channel in channels)}", 40))
    for start in np.cumsum([channel.features for channel in channels])[:-1][: marks.LINES]:
        axes.axvline(start - 0.5, color=GREY, linewidth=0.6, linestyle=":")


def hardest_panels(points: Sequence[Mapping[str, Array]], names: Sequence[str] = ()) -> Iterator[Panel]:
    """The signals at which the procedure does worst. `names` says what each point stands for."""
    labels = names if len(names) == len(points) else [f"case {place + 1}" for place in range(len(points))]
    named = {name: point for name, point in zip(labels, points, strict=True) if point}
    if not named:
        return
    first = next(iter(named.values()))
    shown = dict(list(named.items())[:: math.ceil(len(named) / len(COLOURS))])
    share = f", {len(shown)} of {len(named)}" * (len(shown) < len(named))
    for signal in islice((name for name in first if np.size(first[name]) > 1), MOST):
        values = {name: np.squeeze(point[signal]) for name, point in shown.items()}
        if np.squeeze(first[signal]).ndim == 1:
            yield Panel(f"Hardest signals: {signal}{share}", partial(_signals, named=values))
        else:
            drawn = list(values)[: MOST if names else 1]
            colours = marks.colouring(np.stack([values[name] for name in drawn]))
            for name in drawn:
                title = f"Hardest signal: {signal}" + f" under {name}" * bool(names)
                yield Panel(title, partial(marks.array, values=values[name], **colours))
    for signal in islice((name for name in first if np.size(first[name]) == 1 and np.isrealobj(first[name])), MOST):
        if names or all(np.size(each) == 1 for each in first.values()):
            numbers = [np.ravel(point[signal])[0] for point in named.values()]
            draw = partial(marks.forest, names=list(named), values=numbers)
            yield Panel(f"Hardest values of {signal}", draw, min(len(named), marks.LINES))


def _signals(axes: Axes, named: Mapping[str, Array]) -> None:
    marks.curves(axes, named)
    axes.set_xlabel("entry")


def accepted_panels(result: Result) -> Iterator[Panel]:
    """How often a batch accepts each name."""
    if (rows := batch_size(result)) and "accepted" in result.applied:
        tally = Counter(chain.from_iterable(result.accepted))
        tally["(none)"] = result.accepted.count([])
        shares = {name: 100 * count / rows for name, count in tally.most_common(12) if count}
        draw = partial(marks.bars, named=shares, word="{:.3g}%".format)
        yield Panel(f"Accepted, of {rows:,} data sets", draw, len(shares))


def time_panels(result: Result, field: str, title: str, unit: str) -> Iterator[Panel]:
    """When the runs of a batch ended."""
    if (rows := batch_size(result)) and field in result.applied:
        times = marks.finite(result.applied[field])

        def draw(axes: Axes) -> None:
            marks.histogram(axes, times, "data sets")
            axes.set_xlabel(unit)

        yield Panel(f"{title}: {np.isfinite(times).sum():,} of {rows:,}", draw)
