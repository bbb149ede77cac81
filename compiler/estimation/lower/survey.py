"""Try each bound where it applies and is affordable, and keep the largest."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from infsup.compiler.estimation.lower.cubes import rectangle_bound
from infsup.compiler.estimation.lower.fano import packing_bound, sparse_bound
from infsup.compiler.estimation.lower.hints import Hints, Prior, Rectangle
from infsup.compiler.estimation.lower.measures import FANO, Bound, Measure, largest
from infsup.compiler.estimation.lower.pairs import End, Pairs
from infsup.compiler.estimation.lower.parallelotope import parallelotope_bounds
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.whitening import known_noise, whiten
from infsup.compiler.sets.symmetry import is_centred
from infsup.model.affine import Space
from infsup.model.errors import SolveError
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.schemes import Bounded
from infsup.model.targets import Estimate
from infsup.runtime.procedure import LowerBound

# Effort goes by predicted cost and never by the clock, so that a bound is the same on every run.
_ROUNDED_DOWN = 1 - 1e-7  # covers rounding, and the tolerance within which a point counts as allowed
_LARGEST_ENTRIES = 40_000_000  # of the matrices that a conic view would hold
_SEARCHED_PIECES = 4
_COMPARED_PIECES = 2000
_PAIR_SECONDS = 2.0
_CLIMBS = 3


def survey(problem: Problem, target: Estimate, hints: Hints) -> LowerBound:
    measure, found = Measure.of(target), []
    gaussian = [observation for observation in problem.observations if known_noise(observation) is not None]
    others = [observation for observation in problem.observations if observation not in gaussian]
    if any(isinstance(observation.scheme, Bounded) for observation in others):
        return LowerBound()
    with _attempt():
        if hints.rectangle:
            found.append(rectangle_bound(hints.rectangle, measure)._replace(hardest=_corners(problem, hints.rectangle)))
        whitened = whiten(gaussian)
        entries = sum(term.entries for part in (target.expression, whitened.seen) for term in part.terms.values())
        is_settled = hints.rectangle and (measure.is_rmse or hints.rectangle.centre.size > 1000)
        if not is_settled and entries <= _LARGEST_ENTRIES:
            scene = Scene.of(problem, target.expression, whitened)
            found += _bounds_in(Pairs(scene, measure, Product.of(others) if others else None), hints)
    return _reported(found)


def from_ends(scene: Scene, target: Estimate, ends: Sequence[Sequence[tuple[int, Array]]]) -> LowerBound:
    """For a scalar, whose design has found hard pairs: each is two ends, and each end a piece and a point."""
    pairs, found = Pairs(scene, Measure.of(target)), []
    with _attempt():
        judged = (pairs.judged(End(*one), End(*other)) for one, other in ends)
        found += [each[0] for each in judged if each]
        if len(scene.images) > 1 or not found:
            pieces = dict.fromkeys(piece for pair in ends for piece, _ in pair) or {0: None}
            for piece in pieces:
                found += _climb(pairs, (piece, piece), np.ones(1), _PAIR_SECONDS)
        if len(scene.images) > 1:
            found += _across_pieces(pairs)
    return _reported(found)


def _reported(bounds: list[Bound]) -> LowerBound:
    best = largest(bounds)
    return LowerBound(float(best.value) * _ROUNDED_DOWN, best.method, best.hardest) if best else LowerBound()


def _bounds_in(pairs: Pairs, hints: Hints) -> list[Bound]:
    scene, measure, found = pairs.scene, pairs.measure, []
    chosen = _promising(scene, hints)
    seconds = _PAIR_SECONDS / len(chosen)
    for piece, prior in chosen:
        cubes: list[tuple[Bound, Array]] = []
        if not pairs.others:
            with _attempt():
                found += (spikes := sparse_bound(scene, piece, measure))
                cubes = parallelotope_bounds(scene, piece, measure, prior, spikes[0].value if spikes else 0.0)
            found += [bound for bound, _ in cubes]
        # On a centred set, a parallelotope of one edge is already the hardest pair.
        if not (cubes and measure.is_rmse and is_centred(scene.images[piece].view.system)):
            start = max(cubes, key=lambda cube: cube[0].value)[1] if cubes else _widest(scene, piece)
            found += _climb(pairs, (piece, piece), start, seconds)
    if len(scene.images) > 1:
        found += _across_pieces(pairs)
    return found


@contextmanager
def _attempt() -> Iterator[None]:
    """A search that double precision or the memory defeats proves nothing, and loses no other result."""
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError, SolveError, MemoryError):
        yield


def _climb(pairs: Pairs, pieces: tuple[int, int], change: Array, seconds: float) -> list[Bound]:
    """Each pair's change in the target gives the functional for the next."""
    distances = pairs.distances(pieces[0] == pieces[1])
    climbs = int(seconds / max(len(distances) * max(map(pairs.seconds, pieces)), 1e-9))
    found: list[tuple[Bound, Array]] = []
    for _ in range(min(climbs, _CLIMBS if change.size > 1 else 1)):
        searched = (pairs.search(pieces, pairs.measure.steepest(change), distance) for distance in distances)
        found += [judged for ends in searched if ends and (judged := pairs.judged(*ends))]
        if not found:
            break
        change = max(found, key=lambda each: each[0].value)[1]
    return [bound for bound, _ in found]


def _across_pieces(pairs: Pairs) -> list[Bound]:
    """Pairs and packings of the pieces' middles, and a search between the pieces that are most easily confused."""
    scene, found = pairs.scene, []
    ends = [End(piece, image.view.system.inside) for piece, image in enumerate(scene.images[:_COMPARED_PIECES])]
    values = np.array([scene.images[piece].at(v) for piece, v in ends])
    wanted, observed = values[:, scene.wanted], values[:, scene.noisy]
    if not pairs.others and scene.exact.start == scene.exact.stop and values.size * len(ends) < 1e9:
        value, rows = packing_bound(observed, wanted, pairs.measure)
        found.append(Bound(value, FANO, tuple(scene.named(*ends[row]) for row in rows[:2])))
    distances = _squared_distances(np.hstack([observed, 1e3 * values[:, scene.exact], pairs.steadied(ends)]))
    scores = np.log(_squared_distances(wanted) + 1e-300) - distances / 5
    first, second = np.triu_indices(len(ends), 1)
    for index in np.argsort(-scores[first, second])[: 2 * _SEARCHED_PIECES]:
        one, other = ends[first[index]], ends[second[index]]
        if judged := pairs.judged(one, other):
            found.append(judged[0])
        change = wanted[one.piece] - wanted[other.piece]
        change = change if change.any() else _widest(scene, one.piece)
        for sign in (1, -1):
            found += _climb(pairs, (one.piece, other.piece), sign * change, _PAIR_SECONDS / _SEARCHED_PIECES / 4)
    return found


def _squared_distances(points: Array) -> Array:
    gram = points @ points.T
    return np.asarray(np.maximum(np.diag(gram) + np.diag(gram)[:, None] - 2 * gram, 0.0))


def _promising(scene: Scene, hints: Hints) -> list[tuple[int, Prior | None]]:
    """The pieces with the widest priors, each with its own, and then the others in order."""
    chosen: dict[int, Prior | None] = {}
    for prior in sorted(hints.priors, key=lambda prior: -np.square(prior.factor).sum())[:_SEARCHED_PIECES]:
        shared = [len(set(prior.piece or ()) & set(image.view.piece)) for image in scene.images]
        chosen.setdefault(int(np.argmax(shared)), prior)
    rest = ((piece, None) for piece in range(len(scene.images)) if piece not in chosen)
    return list(itertools.islice(itertools.chain(chosen.items(), rest), _SEARCHED_PIECES))


def _widest(scene: Scene, piece: int) -> Array:
    """A direction in which the target moves much, by power steps."""
    B = scene.images[piece].matrix[scene.wanted]
    change = np.cos(np.arange(B.shape[0]) ** 2.0)
    for _ in range(10):
        change = B @ (B.T @ change)
        change /= np.abs(change).max() or 1.0
    return np.asarray(change)


def _corners(problem: Problem, rectangle: Rectangle) -> tuple[dict[str, Array], ...]:
    space = Space(signal.variable for signal in problem.signals)
    step = rectangle.basis.apply(np.sqrt(np.where(np.isfinite(rectangle.variances), rectangle.variances, 0.0)))
    return tuple(problem.named(space.point(rectangle.centre + sign * step)) for sign in (1, -1))
