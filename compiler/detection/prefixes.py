"""Observations whose first axis is time, cut off after a row."""

from dataclasses import replace

import numpy as np

from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, Noise, Observation, Poisson, Spread
from infsup.runtime.data import Channel


def count_frames(problem: Problem) -> int:
    """The length of the time axis that all the observations share."""
    first = problem.observations[0]
    for observation in problem.observations:
        name, shape, span = observation.name, observation.draw.shape, observation.span
        if not shape:
            raise ModelError(f"`{name}` has no axis for time", span, "give it one row for each frame")
        if shape[0] != first.draw.shape[0]:
            counts = f"`{name}` has {shape[0]} rows and `{first.name}` has {first.draw.shape[0]}"
            raise ModelError(f"the first axis of every observation is time, but {counts}", span)
        if np.any(observation.repeats is not None and observation.repeats != 1):
            remedy = "put the repeats on a second axis, or observe each frame's average or total"
            raise ModelError(f"the frames of `{name}` are its rows, so it cannot use `repeat`", span, remedy)
        if isinstance(observation.scheme, Bounded):
            remedy = "independent entries within intervals of length w are `subgaussian(mean, sigma = w / 2)`"
            raise ModelError(f"`bounded` leaves the frames of `{name}` free to depend on each other", span, remedy)
    return first.draw.shape[0]


def stream_of(observation: Observation) -> Channel:
    return replace(Channel.of(observation), shape=observation.draw.shape[1:], repeats=1, is_stream=True)


def prefix(observation: Observation, row: int) -> Observation:
    """The frames up to this row, in real coordinates, one frame after another."""
    draw, scheme = observation.draw, observation.scheme
    by_frame = np.arange(draw.rows).reshape(1 + draw.is_complex, draw.shape[0], -1).swapaxes(0, 1)
    kept = by_frame[: row + 1].ravel()
    match scheme:
        case Gaussian(mean, noise):
            scheme = replace(scheme, mean=mean.flat().take(kept), noise=noise and _noise_of(noise, kept, draw.rows))
        case Discrete(chances):
            scheme = replace(scheme, parameter=chances.take(np.arange(chances.size).reshape(draw.rows, -1)[kept]))
        case Poisson(parameter) | Bernoulli(parameter):
            scheme = replace(scheme, parameter=parameter.take(kept))
    return replace(observation, scheme=scheme, draw=draw.flat().take(kept), repeats=None)


def _noise_of(noise: Noise, kept: Array, size: int) -> Noise:
    places = kept if noise.spread is Spread.VARIANCES else size * kept[:, None] + kept
    return replace(
        noise, value=noise.value.take(places) if isinstance(noise.value, Affine) else noise.value.ravel()[places]
    )
