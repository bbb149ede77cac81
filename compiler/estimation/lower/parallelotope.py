"""Search one convex piece for a parallelotope that is hard to estimate over."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from infsup.backends.conic import ConicSize
from infsup.compiler.estimation.lower.ascent import Ascent, Stage, steady_cholesky
from infsup.compiler.estimation.lower.cubes import cube_bound
from infsup.compiler.estimation.lower.hints import Prior
from infsup.compiler.estimation.lower.measures import Bound, Measure
from infsup.compiler.estimation.lower.room import Room
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.sets.conic import ConicSet
from infsup.compiler.sets.symmetry import is_centred
from infsup.compiler.solve import precise
from infsup.model.operators import Array, Matrix, dense

_LARGEST = 2500  # unknowns, since the search holds dense square matrices
_STAGES = (Stage(8, 0.6), Stage(24, 0.15), Stage(80, 0.03))
_EVALUATIONS = 40  # in each stage, unless that would pass the work below
_WORK = 100  # in each stage, as products of square matrices
_SMALL = 200  # unknowns; below this, the work is reckoned as if there were this many
_KEPT_RISK = 0.95  # the share of a prior's Bayes risk that its leading directions must hold
_MOST_PRECISE = 1e4  # where an edge along a free direction starts
_LONGEST = 1e4  # an edge, in units of the noise
_CENTRING_SECONDS = 1.0


class Fitted(NamedTuple):
    bound: Bound
    edges: Array
    centre: Array


class Search:
    def __init__(self, scene: Scene, piece: int, measure: Measure) -> None:
        image = scene.images[piece]
        self.scene, self.piece, self.measure = scene, piece, measure
        self.room = Room.of(image.view, image.matrix[scene.exact])
        self.A, self.B = (_compact(image.matrix[rows] @ self.room.basis) for rows in (scene.noisy, scene.wanted))
        self.precision = dense(self.A.T @ self.A)
        system = self.room.system
        size = ConicSize(system.size, system.product.cones, system.G.nnz)
        self.may_move = not is_centred(system) and precise().backend.cost(size).seconds < _CENTRING_SECONDS

    def run(self, prior: Prior | None) -> list[Fitted]:
        room, centre = self.room, self.room.system.inside
        if not abs(self.B).sum():
            return []
        factor = self._lifted(prior.factor) if prior and prior.factor.size else self._pinsker(centre)
        if self.may_move:
            centre = room.best_centre(np.diag(np.linalg.norm(factor, axis=1)), centre)
            factor = factor if prior else self._pinsker(centre)
        thin = self._leading(factor)
        whole = [np.diag(np.linalg.norm(factor, axis=1)), self._pinsker(centre) if prior else factor]
        whole += [factor @ rotation for rotation in prior.rotations] if prior else []
        plain = max((self._fitted(V, centre) for V in whole), key=_value)
        if not room.norms or not thin.any():
            return [plain]
        ascent = Ascent.of(room, room.depths(centre), self.A, self.B, self.precision, thin)
        single, *others = (self._climbed(ascent, V, centre, _STAGES[:2]) for V in self._starts(thin))
        best = max(others, key=_value, default=single)
        if _value(plain) > _value(best):
            best = plain
        if self.may_move:
            ascent = Ascent.of(room, room.depths(best.centre), self.A, self.B, self.precision, thin)
        found = [single, best, self._climbed(ascent, best.edges, best.centre, _STAGES[1:])]
        return [*found, self._climbed(ascent, single.edges, single.centre, _STAGES[2:])]

    def even_box(self) -> float:
        """What equal edges along the axes would prove without any observation: a cheap sign of the set's shape."""
        V, centre = np.eye(self.room.basis.shape[1]), self.room.system.inside
        centre = self.room.best_centre(V, centre) if self.may_move else centre
        return float(np.linalg.norm(self.B @ V) / (self.room.gauge(V, centre) or 1e-100))

    def _climbed(self, ascent: Ascent, V: Array, centre: Array, stages: tuple[Stage, ...]) -> Fitted:
        side, edges = V.shape
        share = edges / side * (1 + (edges / side) ** 2) * (side / max(side, _SMALL)) ** 2
        evaluations = min(_EVALUATIONS, int(_WORK / 8 / share))
        return self._fitted(ascent.improved(V, stages, evaluations) if evaluations > 4 else V, centre)

    def _fitted(self, V: Array, centre: Array) -> Fitted:
        """The edges, stretched or shrunk until they just fit, and what they prove."""
        V = V[:, np.abs(self.B @ V).any(axis=0) | np.abs(self.A @ V).any(axis=0)]
        if self.may_move and V.size:
            centre = self.room.best_centre(V if self.room.gauge(V, centre) > 1 else self._stretched(V, centre), centre)
        V = self._stretched(V, centre) if V.size else V
        if not V.any():
            return Fitted(Bound(0.0, ""), V, centre)
        return Fitted(cube_bound(self.A @ V, self.B @ V, self.measure), V, centre)

    def _stretched(self, V: Array, centre: Array) -> Array:
        """An edge far longer than the noise gains nothing, and would only put the hardest signal far away."""
        seen = np.linalg.norm(self.A @ V, axis=0)
        gauge = max(self.room.gauge(V, centre), 1e-12 * seen.max())
        return np.asarray(V / np.maximum(gauge, seen / _LONGEST)) if gauge > 0 else 0 * V

    def corners(self, fitted: Fitted) -> tuple[Array, Array]:
        """Two opposite vertices, chosen so that the target differs much between them."""
        wanted = self.B @ fitted.edges
        gram, signs = wanted.T @ wanted, np.zeros(wanted.shape[1])
        for edge in np.argsort(-np.diag(gram)):
            signs[edge] = 1.0 if gram[edge] @ signs >= 0 else -1.0
        step = self.room.basis @ (fitted.edges @ signs)
        return fitted.centre + step, fitted.centre - step

    def _lifted(self, factor: Array) -> Array:
        """Moves of the signals, in the basis of the room."""
        view: ConicSet = self.scene.images[self.piece].view
        places = [view.space.places[signal.variable] for signal in self.scene.problem.signals]
        rows = np.concatenate([np.arange(place.start, place.stop) for place in places])
        moves, basis = factor / view.units[rows, None], self.room.basis[rows]
        return np.asarray(np.linalg.lstsq(basis, moves)[0] if isinstance(basis, np.ndarray) else basis.T @ moves)

    def _pinsker(self, centre: Array) -> Array:
        """The hardest Gaussian prior on the one ellipsoid that averages the constraints, by water-filling."""
        S = self.room.ellipsoid(self.room.depths(centre))
        weight = max(np.trace(self.precision), 1e-6) / (np.trace(S) or 1.0)
        R = steady_cholesky(weight * S + self.precision)
        half = la.solve_triangular(R, self.precision, trans="T", check_finite=False)
        reduced = la.solve_triangular(R, half.T, trans="T", check_finite=False)
        basis = la.solve_triangular(R, np.linalg.eigh(reduced)[1], check_finite=False)
        costs = np.maximum(np.sum(basis * (S @ basis), axis=0), 0.0)
        gains, values = (np.square(matrix @ basis).sum(axis=0) for matrix in (self.A, self.B))
        is_real = (weight * costs + gains > 1e-3) & (values > 0)  # the rest is neither bounded nor seen
        costs, gains = np.maximum(costs, 1e-20 * gains), np.maximum(gains, 1e-2 * costs)
        basis, costs, gains, worth = basis[:, is_real], costs[is_real], gains[is_real], (values / costs)[is_real] ** 0.5
        if not worth.size:
            return np.zeros((len(S), 1))
        low, high = -np.log(worth.max()), np.log(_MOST_PRECISE / worth.min())
        for _ in range(50):
            level = (low + high) / 2
            variances = np.clip(np.exp(level) * worth - 1, 0, _MOST_PRECISE) / gains
            low, high = (level, high) if costs @ variances < 1 else (low, level)
        return np.asarray((basis * np.sqrt(variances))[:, variances > 0])

    def _leading(self, factor: Array) -> Array:
        """The part of a prior that holds most of its Bayes risk, in the basis in which its precision is diagonal."""
        precisions, rotation = np.linalg.eigh(factor.T @ (self.precision @ factor))
        factor = factor @ rotation
        errors = self.B @ factor / np.sqrt(1 + np.maximum(precisions, 0))
        risks, directions = np.linalg.eigh(errors.T @ errors)
        count = np.searchsorted(np.cumsum(np.maximum(risks[::-1], 0)), _KEPT_RISK * risks.sum()) + 1
        thin = factor @ directions[:, -count:]
        return np.asarray(thin @ np.linalg.eigh(thin.T @ (self.precision @ thin))[1])

    def _starts(self, thin: Array) -> Iterator[Array]:
        """One edge, orthogonal edges, and edges that each load few of the constraints."""
        risks = np.square(self.B @ thin).sum(axis=0) / (1 + np.square(self.A @ thin).sum(axis=0))
        yield thin[:, [risks.argmax()]]
        if thin.shape[1] > 1:
            yield thin
            depths = self.room.depths(self.room.system.inside)
            loads = np.vstack(
                [
                    rows @ thin / depths[cones].repeat(rows.shape[0] // cones.size)[:, None]
                    for cones, rows in self.room.norms
                ]
            )
            pivots = la.qr(loads.T, mode="r", pivoting=True, check_finite=False)[1][: thin.shape[1]]
            left, _, right = np.linalg.svd(loads[pivots].T)
            left[:, : pivots.size] = left[:, : pivots.size] @ right
            yield thin @ left


def parallelotope_bounds(
    scene: Scene, piece: int, measure: Measure, prior: Prior | None, by_spikes: float
) -> list[tuple[Bound, Array]]:
    """Bounds, each with the change in the target between its hardest signals. `by_spikes` is Fano's bound."""
    image = scene.images[piece]
    if image.view.space.size > _LARGEST:
        return []
    search, found = Search(scene, piece, measure), []
    if image.view.space.size > _SMALL and by_spikes and by_spikes > 4 * search.even_box():
        return []  # a large set this pointed holds no useful parallelotope
    for fitted in search.run(prior):
        if fitted.bound.value > 0:
            corners = search.corners(fitted)
            bound = fitted.bound._replace(hardest=tuple(scene.named(piece, v) for v in corners))
            found.append((bound, (image.matrix @ (corners[0] - corners[1]))[scene.wanted]))
    return found


def _value(fitted: Fitted) -> float:
    return fitted.bound.value


def _compact(matrix: Matrix) -> Matrix:
    return dense(matrix) if 10 * matrix.size > matrix.shape[0] * matrix.shape[1] else matrix
