"""The worst bias and the standard deviation of the user's own estimate, `weights @ y + offset`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.protocol import Status
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.schemes.whitening import known_noise
from infsup.compiler.sets.allowed import describe_direction
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.sets.support import Image, Proved
from infsup.compiler.sets.symmetry import cancelled, opposite_rows
from infsup.compiler.solve import Solve, precise
from infsup.model.affine import concatenate
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Array, Matrix, dense
from infsup.model.schemes import Gaussian
from infsup.model.targets import Estimate

_TIGHT = 1e-5
_REFINEMENTS = 50
_PROJECTIONS = 8
_MISS = 1e-13  # of the terms that cancel along a line; less is rounding


class Given(NamedTuple):
    weights: Array
    offset: float
    bias: float
    reached: float  # the bias at the hardest signal found
    deviation: float
    leak: float
    hardest: tuple[Mapping[str, Array], ...]


def certify_weights(scene: Scene, target: Estimate, solve: Solve) -> Given:
    observations = scene.problem.observations
    means = [each.scheme.mean for each in observations if isinstance(each.scheme, Gaussian)]
    weights = np.asarray(dense(target.weights), float).ravel()
    offset = 0.0 if target.offset is None else float(np.ravel(target.offset)[0])
    variance = 0.0
    for observation, part in zip(observations, np.split(weights, np.cumsum([m.rows for m in means])), strict=False):
        noise = known_noise(observation)
        assert noise is not None
        variance += (part @ noise @ part if noise.ndim == 2 else noise @ part**2) / (observation.repeats or 1)

    # The target and the means stay apart, so that rounding is judged against the terms that cancel.
    both, error = concatenate([target.expression, *means]), np.concatenate([[1.0], -weights])
    bias, leak, reached = 0.0, 0.0, 0.0
    hardest: tuple[Mapping[str, Array], ...] = ()
    for piece, image in enumerate(Image.of(each.view, both) for each in scene.images):
        if (line := _missed_line(image, error)) is not None:
            raise _unbounded(scene, target, image, error, line)
        for sign in (1, -1):
            proved, v = _support(image, sign * error, solve)
            if proved.value == np.inf:
                raise _unbounded(scene, target, image, sign * error, _ray(image, sign * error))
            bias, leak = max(bias, proved.value - sign * offset), max(leak, proved.leak)
            if v is not None and (here := sign * (error @ image.at(v) - offset)) >= reached:
                reached, hardest = float(here), (scene.named(piece, v),)
    return Given(weights, offset, bias, reached, float(max(variance, 0.0) ** 0.5), leak, hardest)


def _support(image: Image, weights: Array, solve: Solve) -> tuple[Proved, Array | None]:
    """Independent slabs have unique multipliers, which a linear solve finds more exactly than any conic solver."""
    system, found = image.view.system, []
    is_slabs = (system.product.widths == 1).all() and system.b.size <= 2 * system.size
    if is_slabs and (opposite := opposite_rows(system)) is not None:
        multipliers, v = _on_slabs(image, weights, opposite)
        found.append((image.certify(weights, multipliers), system.pulled_inside(v)))
        proved, point = found[0]
        if point is not None and proved.value - weights @ image.at(point) <= _TIGHT * abs(system.b @ multipliers):
            return proved, point
    found.append(image.maximise(weights, solve))
    points = (point for _, point in found if point is not None)
    return min(proved for proved, _ in found), max(points, key=lambda v: weights @ image.at(v), default=None)


def _on_slabs(image: Image, weights: Array, opposite: Array) -> tuple[Array, Array]:
    """Multipliers, and the point that makes their constraints tight."""
    system = image.view.system
    rows = np.flatnonzero(np.arange(opposite.size) <= opposite)
    edges, lengths = system.G[rows], abs(system.G) @ np.ones(system.size)
    needed = _refined(edges, image.matrix.T @ weights)
    multipliers = cancelled(system, opposite, np.bincount(rows, needed, opposite.size))
    top, bottom = system.b[rows], -system.b[opposite[rows]] * lengths[rows] / lengths[opposite[rows]]
    levels = np.where((needed >= 0) | (opposite[rows] == rows), top, bottom)
    # Units that follow the noise can be uneven along a chain of differences, where the user's own are even.
    units = image.view.units
    return multipliers, _refined((edges @ sp.diags_array(1 / units)).T, levels) / units


def _refined(M: Matrix, r: Array) -> Array:
    """The shortest d with M'd = r, as nearly as refinement finds it."""
    absorber, found, missed = LeastNorm(M), np.zeros(M.shape[0]), np.inf
    for _ in range(_REFINEMENTS):
        residual = r - M.T @ found
        if not (length := float(np.linalg.norm(residual))) < 0.95 * missed:
            break
        found, missed = found + absorber(residual), length
    return found


def _missed_line(image: Image, weights: Array) -> Array | None:
    """A line of the set along which the bias grows by more than rounding explains.

    A proof judges each entry of its residual, and on a long chain of differences a real miss is spread too thin.
    """
    system, direction = image.view.system, image.matrix.T @ weights
    if system.is_bounded:
        return None
    multipliers, residual = np.zeros(system.b.size), direction
    for _ in range(_PROJECTIONS):
        step = system.absorber(residual)
        multipliers, residual = multipliers + step, residual - system.transposed @ step
    # The absorber weighs each variable by its column, so what it leaves is a line only in those weights.
    squares = system.G.power(2).T @ np.ones(system.b.size)
    line = residual / np.where(squares > 0, squares, 1.0)

    def is_missed(line: Array) -> bool:
        terms = np.abs(weights) @ (abs(image.matrix) @ np.abs(line))
        return bool(residual @ line > _MISS * terms + EPSILON * np.abs(multipliers) @ (abs(system.G) @ np.abs(line)))

    if not is_missed(line):
        return None
    line = line - _refined(system.G.T, system.G @ line)
    is_line = np.abs(system.G @ line).max(initial=0.0) <= 1e-14 * (abs(system.G) @ np.abs(line)).max(initial=0.0)
    return line if is_line and is_missed(line) else None


def _ray(image: Image, weights: Array) -> Array:
    """A ray of the set along which the bias grows."""
    program, direction = ProgramBuilder(), image.matrix.T @ weights
    ray = image.view.system.member(program, 0.0)
    program.zero(direction / (np.abs(direction).max() or 1.0) @ ray - 1)
    if (outcome := precise()(program.minimise(0.0, ray))).status is not Status.SOLVED:
        remedy = "where the signal is unbounded, make the weights exact to full precision, or bound it"
        raise SolveError("the bias of these weights could not be bounded", None, remedy)
    return outcome[ray]


def _unbounded(scene: Scene, target: Estimate, image: Image, weights: Array, ray: Array) -> ModelError:
    shown = describe_direction(scene.problem, image.view.space.point(image.view.units * ray))
    share = weights @ (image.matrix @ ray) / (np.abs(weights) @ (abs(image.matrix) @ np.abs(ray)))
    return ModelError(
        "these weights have no finite risk: their bias grows without limit",
        target.span,
        f"it grows in the direction {shown}, where the weights miss the target by a share of {share:.2g}",
        "make the weights exact in that direction, to full precision, or bound the signal there",
    )
