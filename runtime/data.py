"""Check what was observed against what a procedure expects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array, Shape
from infsup.model.schemes import Bernoulli, Counts, Discrete, Observation, Poisson


class Values(StrEnum):
    REAL = "real"
    COMPLEX = "complex"
    COUNTS = "counts"
    CATEGORIES = "categories"
    BINARY = "binary"


@dataclass(frozen=True, eq=False)
class Channel:
    """What one observation looks like. `shape` is one draw's; a stream may have any number of draws."""

    name: str
    values: Values
    shape: Shape
    repeats: int | Array = 1  # or one count for each entry of a draw
    categories: int = 1
    is_stream: bool = False
    limits: Array | None = None  # the least and the largest value of each entry of a bounded draw

    @staticmethod
    def of(observation: Observation) -> "Channel":
        scheme, draw = observation.scheme, observation.draw
        kinds: dict[type, Values] = {Poisson: Values.COUNTS, Discrete: Values.CATEGORIES, Bernoulli: Values.BINARY}
        values = kinds.get(type(scheme), Values.COMPLEX if draw.is_complex else Values.REAL)
        categories = scheme.parameter.shape[-1] if isinstance(scheme, Discrete) else 1
        repeats = 1 if observation.repeats is None else observation.repeats
        return Channel(observation.name, values, draw.shape, repeats, categories)

    @property
    def features(self) -> int:
        """The length of a draw as a real vector, in which a category is a row of zeros with a single one."""
        return math.prod(self.shape) * self.categories * (2 if self.values is Values.COMPLEX else 1)

    @property
    def feature_repeats(self) -> Array:
        """How many draws each feature is summed over."""
        if np.ndim(self.repeats) == 0:
            return np.full(self.features, float(self.repeats))
        return np.repeat(np.ravel(self.repeats), self.categories).astype(float)


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked data, always with a leading batch axis. Where tallies were given, there are no single draws."""

    channel: Channel
    is_batch: bool
    draws: Array | None = None  # (batch, repeats, *shape), with binary data as 0 and 1
    tallies: Array | None = None  # (batch, features)

    def __len__(self) -> int:
        return len(self.draws if self.tallies is None else self.tallies)  # type: ignore[arg-type]

    def features(self) -> Array:
        """Each draw as a real vector: (batch, repeats, features)."""
        if self.draws is None:
            raise ModelError(f"this target needs the draws of `{self.channel.name}` one by one, not `counts(...)`")
        flat = self.draws.reshape(*self.draws.shape[:2], math.prod(self.channel.shape))
        if self.channel.values is Values.COMPLEX:
            return np.concatenate([flat.real, flat.imag], axis=-1)
        if self.channel.values is Values.CATEGORIES:
            indicators: Array = flat[..., None] == np.arange(self.channel.categories)
            return indicators.reshape(*flat.shape[:2], self.channel.features).astype(float)
        return flat

    def totals(self) -> Array:
        """The features summed over the repeats: (batch, features)."""
        if self.draws is None:
            assert self.tallies is not None
            return self.tallies
        if self.channel.values is Values.CATEGORIES:
            batch, rows = len(self.draws), math.prod(self.channel.shape)
            firsts = self.channel.categories * np.arange(batch * rows).reshape(batch, 1, *self.channel.shape)
            tallies = np.bincount(
                (firsts + self.draws.astype(np.intp)).ravel(), minlength=batch * self.channel.features
            )
            return tallies.reshape(batch, self.channel.features).astype(float)
        features = self.features()
        return np.asarray(features[:, 0] if features.shape[1] == 1 else features.sum(axis=1))

    def means(self) -> Array:
        repeats = self.channel.feature_repeats
        return self.totals() if (repeats == 1).all() else np.asarray(self.totals() / np.maximum(repeats, 1))


def check(channel: Channel, data: Array | Counts, may_be_batch: bool = False) -> Sample:
    """Raise a `ModelError` that names the first impossible entry, or a shape that does not fit."""
    if isinstance(data, Counts):
        return _check_tallies(channel, _numbers(channel, data.tallies), may_be_batch)
    if np.ndim(channel.repeats):
        raise ModelError(f"`{channel.name}` has one count of repeats a row, so its data must be `counts(...)`")
    values = _numbers(channel, data)
    if channel.values is Values.COUNTS:
        _refuse(channel, values, (values < 0) | (values % 1 != 0), "a count is a whole number, 0 or more")
    elif channel.values is Values.CATEGORIES:
        outside = (values < 0) | (values >= channel.categories) | (values % 1 != 0)
        _refuse(channel, values, outside, f"the categories are numbered from 0 to {channel.categories - 1}")
    elif channel.values is Values.BINARY:
        failure = -1 if (values == -1).sum() > (values == 0).sum() else 0
        rule = (
            "outcomes are all 0 or 1, or all -1 or 1"
            + "; for successes, write `counts(...)`" * (values > 1).any().item()
        )
        _refuse(channel, values, (values != 1) & (values != failure), rule)
        values = (values == 1).astype(float)
    is_single = channel.repeats == 1 and not channel.is_stream
    leading = () if is_single else (None if channel.is_stream else int(channel.repeats),)
    arranged, is_batch = _arrange(channel, values, leading, channel.shape, may_be_batch)
    if channel.limits is not None:
        is_outside = (arranged < channel.limits[0]) | (arranged > channel.limits[1])
        _refuse(channel, values, is_outside.reshape(values.shape), "that is outside its `support`")
    return Sample(channel, is_batch, draws=arranged[:, None] if is_single else arranged)


def by_channel(channels: Sequence[Channel], only: Any, data: Mapping[str, Any]) -> list[tuple[Channel, Any]]:
    """Data given by observation name, or as `only` where there is one observation."""
    if only is not None and not data and len(channels) == 1:
        return [(channels[0], only)]
    if only is not None or sorted(data) != sorted(channel.name for channel in channels):
        raise ModelError(f"give the data by name: {', '.join(f'`{channel.name}=...`' for channel in channels)}")
    return [(channel, data[channel.name]) for channel in channels]


def check_all(channels: Sequence[Channel], only: Any, data: Mapping[str, Any]) -> dict[str, Sample]:
    """The same data, checked. They may be a batch."""
    samples = {
        channel.name: given if isinstance(given, Sample) else check(channel, given, may_be_batch=True)
        for channel, given in by_channel(channels, only, data)
    }
    if len({(len(sample), sample.is_batch) for sample in samples.values()}) > 1:
        raise ModelError("a batch needs the same number of rows for every observation")
    return samples


def check_own(observation: Observation, channel: Channel | None = None) -> Sample:
    """Check the data that an observation carries, and place any error on its `data` line."""
    name = observation.name
    if observation.data is None:
        remedy = f"add a line `data {name} = ...`, or pass `--data {name}=FILE`"
        raise ModelError(f"there is no data for `{name}`", observation.span, remedy)
    declared = Channel.of(observation)
    channel, notes = channel or declared, []
    if not channel.is_stream and np.any(channel.repeats != declared.repeats):
        notes.append(f"this test was designed for {np.asarray(channel.repeats).tolist()} repeats of `{name}`")
    try:
        # Successes alone do not show how many draws they are out of.
        is_successes = channel.values is Values.BINARY and isinstance(observation.data, Counts)
        if notes and is_successes and observation.repeats is not None:
            remedy = "make `repeat` say how many draws the data have; with `effort`, leave `repeat` out"
            raise ModelError(
                f"the successes of `{name}` are out of its declared repeats, and the test needs others", None, remedy
            )
        return check(channel, observation.data)
    except ModelError as error:
        error.locate(observation.data_span or observation.span, *notes)
        raise


def _numbers(channel: Channel, data: Array) -> Array:
    values = np.asarray(data)
    if values.dtype.kind not in "biufc":
        raise ModelError(f"the data for `{channel.name}` are not all numbers")
    if np.iscomplexobj(values) and channel.values is not Values.COMPLEX:
        _refuse(channel, values, values.imag != 0, "this observation is real")
        values = values.real
    values = values.astype(complex if channel.values is Values.COMPLEX else float, copy=False)
    # The sum is finite unless some entry is not, and takes a third of the time on a large batch.
    with np.errstate(all="ignore"):
        if not np.isfinite(values.sum()):
            _refuse(channel, values, ~np.isfinite(values), "every entry must be a finite number")
    return values


def _refuse(channel: Channel, values: Array, is_wrong: Array, rule: str) -> None:
    if is_wrong.any():
        place = np.unravel_index(np.argmax(is_wrong), values.shape)
        where = f" in row {place[0] + 1} (`{channel.name}[{', '.join(map(str, place))}]`)" if place else ""
        raise ModelError(f"the data for `{channel.name}` have {values[place]:g}{where}", None, rule)


def _check_tallies(channel: Channel, values: Array, may_be_batch: bool) -> Sample:
    if channel.values not in (Values.CATEGORIES, Values.BINARY):
        raise ModelError(
            f"`counts(...)` is for `discrete` and `bernoulli` observations, and `{channel.name}` is neither"
        )
    _refuse(channel, values, (values < 0) | (values % 1 != 0), "a tally is a whole number, 0 or more")
    is_binary = channel.values is Values.BINARY
    shape = channel.shape if is_binary else (*channel.shape, channel.categories)
    tallies, is_batch = _arrange(channel, values, (), shape, may_be_batch)
    drawn = tallies if is_binary else tallies.sum(axis=-1)
    repeats = np.broadcast_to(channel.repeats, drawn.shape)
    if (is_wrong := drawn > repeats if is_binary else drawn != repeats).any():
        place = np.unravel_index(np.argmax(is_wrong), drawn.shape)
        where = f" in row {place[0 if is_batch else 1] + 1}" if is_batch or channel.shape else ""
        found = f"{drawn[place]:g} successes" if is_binary else f"tallies that sum to {drawn[place]:g}"
        raise ModelError(f"`{channel.name}` has {found}{where}, but {repeats[place]:g} repeats")
    return Sample(channel, is_batch, tallies=tallies.reshape(len(tallies), channel.features))


def _arrange(
    channel: Channel, values: Array, leading: tuple[int | None, ...], shape: Shape, may_be_batch: bool
) -> tuple[Array, bool]:
    """The values as (batch, *leading, *shape), where `None` is any length, and whether they had that batch axis.

    A file has no axes of length one and at most two others, so a draw may also come as one flat row.
    """

    def essential(axes: Shape) -> Shape:
        return tuple(length for length in axes if length != 1)

    def fitted(axes: tuple[int | None, ...], exactly: bool) -> Array | None:
        head, tail = values.shape[: len(axes)], values.shape[len(axes) :]
        if len(head) == len(axes) and all(wanted in (None, found) for wanted, found in zip(axes, head, strict=True)):
            is_row = bool(axes) and tail == (math.prod(shape),)
            if tail == shape or (not exactly and (is_row or essential(tail) == essential(shape))):
                return values.reshape(head + shape)
        if not exactly and axes == (None,) and leading and essential(values.shape) == essential(shape):
            return values.reshape(1, *shape)
        return None

    for exactly in (True, False):
        if (single := fitted(leading, exactly)) is not None:
            return single[None], False
        if may_be_batch and (batch := fitted((None, *leading), exactly)) is not None:
            return batch, True
    wanted = " x ".join("any number" if length is None else str(length) for length in (*leading, *shape))
    notes = ["with `repeat`, give one row a repeat"] if leading else []
    if leading and channel.values in (Values.CATEGORIES, Values.BINARY):
        notes.append("for tallies, write `counts(...)`")
    if not leading and values.ndim == 2 and len(values) == math.prod(shape):
        notes.append(f"""to take one column of a file, write `--data '{channel.name}=load("FILE").COLUMN'`""")
    found = " x ".join(map(str, values.shape))
    raise ModelError(f"the data for `{channel.name}` are {_size(found)}, but should be {_size(wanted)}", None, *notes)


def _size(axes: str) -> str:
    return "one number" if not axes else axes if " x " in axes else f"{axes} entries"
