"""Two matrices between which a Gaussian observation's covariance lies, all over a convex set."""

from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array, Kind, blocks, triangle, unpack
from infsup.compiler.schemes.extents import extremes
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.support import Image
from infsup.model.affine import Affine
from infsup.model.operators import dense
from infsup.model.schemes import Gaussian, Observation, Spread


class NoiseRange(NamedTuple):
    """`highest` is `None` where there is no bound from above."""

    lowest: Array
    highest: Array | None


def noise_range(view: ConicSet, observation: Observation) -> NoiseRange:
    assert isinstance(observation.scheme, Gaussian) and observation.scheme.noise
    value, side = observation.scheme.noise.value, observation.draw.rows
    if not isinstance(value, Affine):
        known = np.diag(value) if value.ndim == 1 else value
        return NoiseRange(known, known)
    image = Image.of(view, value)
    if observation.scheme.noise.spread is Spread.COVARIANCE:
        return _of_matrices(image, side)
    lowest, highest = extremes(view, image.matrix.toarray(), image.origin)
    return NoiseRange(np.diag(np.maximum(lowest, 0.0)), np.diag(highest) if np.isfinite(highest).all() else None)


def _of_matrices(image: Image, side: int) -> NoiseRange:
    """The tightest of three enclosures. The first is exact for one scale, the second for stated matrix bounds."""
    view, system = image.view, image.view.system
    middle, moves = image.at(system.inside).reshape(side, side), dense(image.matrix @ system.free_directions)
    deviations = np.sqrt(np.where(np.diag(middle) > 0, np.diag(middle), 1.0))
    scales = np.outer(deviations, deviations)
    shapes, sizes, _ = np.linalg.svd(moves / scales.reshape(-1, 1), full_matrices=False)
    shapes = shapes[:, sizes > 1e-14 * max(sizes.max(initial=0.0), 1.0)].T
    if not len(shapes):
        return NoiseRange(middle, middle)

    rows = (shapes / scales.ravel()) @ image.matrix
    down, up = extremes(view, rows, -rows @ system.inside)
    lowest, highest = middle / scales, middle / scales
    for shape, least, most in zip(shapes, down, up, strict=True):
        values, vectors = np.linalg.eigh(shape.reshape(side, side))
        ends = np.where(np.abs(values) > 1e-14, np.outer([least, most], values), 0.0)
        lowest, highest = (
            lowest + (vectors * ends.min(axis=0)) @ vectors.T,
            highest + (vectors * ends.max(axis=0)) @ vectors.T,
        )
    below, above = [np.zeros((side, side)), lowest * scales], [highest * scales]

    row, column, factor = triangle(side)
    packed = moves[row * side + column] * factor[:, None]
    for run, own in blocks(system.product.cones):
        for start in range(own.start, own.stop, run.width) if (run.kind, run.side) == (Kind.SEMIDEFINITE, side) else ():
            G, b = system.G[start : start + run.width], system.b[start : start + run.width]
            closing = G @ system.free_directions
            ratio = np.vdot(closing, packed) / (np.vdot(closing, closing) or 1.0)
            if ratio and np.abs((packed - ratio * closing) / scales[row, column, None]).max() <= 1e-14:
                (above if ratio > 0 else below).append(middle + ratio * unpack(b - G @ system.inside, side))
    above.append(image.certify(np.diag(1 / deviations**2).ravel()).value * np.diag(deviations**2))

    above = [each for each in above if np.isfinite(each).all()]
    return NoiseRange(
        max(below, key=lambda each: np.linalg.eigvalsh(each / scales)[0] if np.isfinite(each).all() else -np.inf),
        min(above, key=lambda each: np.trace(each / scales)) if above else None,
    )
