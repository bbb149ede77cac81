"""What is known of a frame's noise: its variances along fixed axes, each between two bounds."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.compiler.schemes.extents import SOLVED_ENTRIES, plain_extremes
from infsup.compiler.schemes.supports import linked
from infsup.compiler.schemes.whitening import known_noise
from infsup.compiler.sets.allowed import emptiness
from infsup.compiler.sets.conic import ConicSet, conic_set
from infsup.compiler.sets.support import Image
from infsup.model.affine import Affine, Point, Space, Variable, variables_in
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, Formula, Inequality, conjuncts, pieces, variables_of
from infsup.model.operators import Array, dense
from infsup.model.problem import Problem
from infsup.model.schemes import Gaussian, Observation, Spread


@dataclass(frozen=True, eq=False)
class NoiseRange:
    """The noise is `level * pattern`, which is variances or a covariance, for a level from `low` to `high`.

    Where variances move separately, `pattern` has the largest of each and `least` the smallest.
    `points` has signals with the least and the most noise found.
    """

    pattern: Array
    low: float = 1.0
    high: float = 1.0
    least: Array | None = None
    level: Affine | None = None
    points: tuple[Point, ...] = ()
    is_convex: bool = True

    def reached(self) -> list[float]:
        """The levels at `points`."""
        return [float(self.level.coordinates(point)[0]) for point in self.points] if self.level else [1.0]

    def at(self, level: float | None) -> Point:
        """Signals whose noise is near this level, or else the largest."""
        if level is None or not self.level:
            return self.points[-1] if self.points else {}
        low, high = self.reached()
        share = float(np.clip((level - low) / (high - low), 0, 1)) if high > low else 1.0
        if not self.is_convex:
            return self.points[round(share)]
        return {
            variable: value + share * (self.points[1][variable] - value) for variable, value in self.points[0].items()
        }


def tied_to(problem: Problem, variables: set[Variable]) -> tuple[Formula, ...]:
    """The parts of what is known that bear on these variables, directly or through others."""
    return tuple(linked({part: variables_of(part) for part in conjuncts(problem.known)}, variables))


def noise_range(problem: Problem, observation: Observation) -> NoiseRange:
    if (known := known_noise(observation)) is not None:
        return NoiseRange(known)
    assert isinstance(observation.scheme, Gaussian) and observation.scheme.noise
    spread, value = observation.scheme.noise.spread, observation.scheme.noise.value
    assert isinstance(value, Affine)
    common = None if spread is Spread.PRECISION else _common_level(value)
    if common is None and spread is not Spread.VARIANCES:
        remedy = "write it as one unknown level times a known matrix, `cov = v * C`, or give `var =`"
        raise ModelError(f"no rule for a change is valid with this noise in `{observation.name}`", None, remedy)
    asked = common[0] if common else value
    found = pieces(AllOf((*tied_to(problem, set(variables_in([asked]))), Inequality(-asked, observation.span))))
    if not (views := [view for piece in found if (view := conic_set(piece, [asked]))]):
        raise emptiness(found)
    if common is None:
        lows, highs = zip(*(_entry_bounds(view, value) for view in views), strict=True)
        noisiest = views[int(np.argmax(np.sum(highs, axis=1)))]
        v = Image.of(noisiest, value).maximise(np.ones(value.rows))[1]
        point = noisiest.point(noisiest.system.inside if v is None else v)
        return NoiseRange(np.max(highs, axis=0), least=np.maximum(np.min(lows, axis=0), 0.0), points=(point,))
    ends = [
        max(((Image.of(view, asked).maximise(np.array([sign])), view) for view in views), key=lambda end: end[0][0])
        for sign in (-1.0, 1.0)
    ]
    low, high = (proved.value for (proved, _), _ in ends)
    points = tuple(view.point(view.system.inside if v is None else v) for (_, v), view in ends)
    return NoiseRange(common[1], max(-low, 0.0), high, None, asked, points, len(views) == 1)


def _common_level(noise: Affine) -> tuple[Affine, Array] | None:
    """One number and a known pattern whose product is the noise, if there are such."""
    matrix = sp.hstack([sp.csr_array(Space(noise.terms).matrix(noise)), noise.constant[:, None]], "csr")
    is_matrix = len(noise.shape) == 2
    sizes = abs(matrix).sum(axis=1) * (np.eye(noise.shape[0]).ravel() if is_matrix else 1.0)
    first = matrix[[row := int(np.argmax(sizes))]]
    if not first.count_nonzero() or first.nnz * noise.rows > 4 * matrix.nnz + 4 * noise.rows:
        return None
    column = first.indices[np.argmax(np.abs(first.data))]
    pattern = dense(matrix[:, [column]]).ravel() / first[0, column]
    if (abs(matrix - sp.csr_array(pattern[:, None]) @ first) > 1e-14 * abs(matrix)).nnz:
        return None
    pattern = pattern.reshape(noise.shape)
    if (np.linalg.eigvalsh(pattern) if is_matrix else pattern).min() < -1e-12:
        return None
    is_diagonal = is_matrix and np.count_nonzero(pattern) == np.count_nonzero(np.diag(pattern))
    return noise.take(np.array([row])), np.diag(pattern) if is_diagonal else pattern


def _entry_bounds(view: ConicSet, variances: Affine) -> tuple[Array, Array]:
    image = Image.of(view, variances)
    if variances.rows > SOLVED_ENTRIES:
        return plain_extremes(image)
    low, high = (np.array([image.certify(row).value for row in sign * np.eye(variances.rows)]) for sign in (-1, 1))
    return -low, high
