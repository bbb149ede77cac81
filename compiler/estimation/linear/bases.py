"""Find an orthonormal basis in which A'A, B'B and every form of the set are diagonal: coordinates or frequencies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from infsup.compiler.estimation.linear.noise import Features
from infsup.compiler.sets.ellitope.body import Limits
from infsup.compiler.sets.ellitope.bounds import bounds_of
from infsup.compiler.sets.ellitope.reading import Reading
from infsup.compiler.sets.ellitope.rows import Rows
from infsup.compiler.sets.repair import EPSILON
from infsup.model.affine import Affine, Space, concatenate
from infsup.model.operators import Adjoint, Array, Chain, Circulant, Explicit, Fourier, Identity, Operator, Total
from infsup.model.problem import Problem

_MOST_FOURIER_GROUPS = 32
_COMMON_CENTRE = 1e-9


@dataclass(frozen=True, eq=False)
class Diagonal:
    """The diagonals in `basis`. Each matrix is within its doubt of its diagonal, in the spectral norm."""

    basis: Operator
    observed: Array  # of A'A, for whitened A
    wanted: Array
    forms: sp.csr_array  # a row for each group; at most the true ones
    limits: Limits
    centre: Array
    is_fixed: Array
    miss: float  # bounds the length of the set's rows at the centre
    doubts: tuple[float, float, float] = (0.0, 0.0, 0.0)  # of the three, the last over all groups
    slip: float = 0.0  # how fast the set's rows grow along the directions that no form bounds
    is_exact: bool = True  # otherwise the set is smaller than these forms say
    is_tight: bool = True  # the set is no easier for a linear estimate than these forms are


def in_coordinates(reading: Reading, space: Space, seen: Affine, wanted: Affine, may_drop: bool) -> Diagonal | None:
    """Every row of the observations, the target and the constraints must touch one coordinate only."""
    is_simple = reading.space.size == space.size and not reading.blocks
    if not is_simple or not all(map(_may_pick, (seen, wanted, *reading.arguments))):
        return None
    A, B = Rows.of([seen], space), Rows.of([wanted], space)
    if (bounds := bounds_of(reading)) is None or (len(bounds.cuts) and not may_drop):
        return None
    rows, equalities = bounds.rows, bounds.equalities
    if any(part.counts.max(initial=0) > 1 for part in (A, B, rows, equalities)):
        return None
    lengths = rows.column_lengths()
    pulls = np.bincount(rows.column, rows.values * rows.constant[rows.row], space.size)
    centre = -np.divide(pulls, lengths**2, out=np.zeros(space.size), where=lengths > 0)
    centre[equalities.column] = -equalities.constant[equalities.row] / equalities.values
    is_fixed = np.bincount(equalities.column, minlength=space.size) > 0
    rounding = 4 * EPSILON * float(np.linalg.norm(rows.sizes(np.abs(centre))))
    miss = float(np.linalg.norm(rows.at(centre)))
    is_consistent = (np.abs(equalities.at(centre)) <= 4 * EPSILON * equalities.sizes(np.abs(centre))).all()
    if miss > _COMMON_CENTRE + 10 * rounding or not is_consistent or (bounds.cuts.at(centre) < 0).any():
        return None
    forms = sp.csr_array((rows.values**2, (bounds.groups[rows.row], rows.column)), shape=(bounds.count, space.size))
    limits = Limits(bounds.count, bounds.balls, bounds.allowance)
    diagonals = A.column_lengths() ** 2, B.column_lengths() ** 2
    is_whole, is_thin = not (len(bounds.cuts) or reading.is_loose), bool(bounds.thin) or reading.has_loose_balls
    # A diagonal design's worst signal in a lone Euclidean ball is on an axis, where a thinner ball touches it.
    is_tight = is_whole and (not is_thin or (bounds.count == 1 and np.bincount(rows.column).max(initial=0) <= 1))
    found = Diagonal(Identity(space.size), *diagonals, forms, limits, centre, is_fixed, miss + rounding)
    return replace(found, is_exact=is_whole and not is_thin, is_tight=is_tight)


def in_frequencies(
    problem: Problem, reading: Reading, space: Space, seen: Affine, wanted: Affine, may_drop: bool
) -> Diagonal | None:
    """The operators are probed, so it does not matter how they were written."""
    signal = problem.signals[0].expression
    operators = [term for expression in (seen, wanted, *reading.arguments) for term in expression.terms.values()]
    is_periodic = any(isinstance(part, Circulant | Fourier) for operator in operators for part in _parts(operator))
    is_alone = signal.rows == space.size == reading.space.size and signal.shape and not reading.allowance
    is_few = reading.count <= _MOST_FOURIER_GROUPS
    is_whole = is_few and not (reading.blocks or reading.equalities or len(reading.linear) or reading.zeros.size)
    if not (is_periodic and is_alone and (is_whole or may_drop)):
        return None
    basis = _fourier_basis(signal)
    observed, target = (_diagonal(basis, space.operator(expression), 1.0) for expression in (seen, wanted))
    if observed is None or target is None:
        return None

    arguments = concatenate([Affine.of(np.zeros(0)), *reading.arguments])
    M, groups, shares = space.operator(arguments), reading.groups, np.ones(reading.count)
    if not is_few:  # the mean of an atom's constraints stands for them all
        atoms = np.searchsorted(np.cumsum([part.rows for part in reading.arguments]), reading.sources, "right")
        bundles = atoms[np.unique(groups, return_index=True)[1]]
        groups, shares = bundles[groups], 1 / np.bincount(bundles)[bundles]
    squares = reading.scales**2 * shares[reading.groups]
    weights = [np.bincount(reading.sources, squares * (groups == group), arguments.rows) for group in np.unique(groups)]
    kept = [(weight, found) for weight in weights if (found := _diagonal(basis, M, weight))]
    is_whole &= len(kept) == len(weights)
    if not (is_whole or (may_drop and kept)):
        return None
    forms = np.reshape([(form - doubt).clip(0) for _, (form, doubt) in kept], (-1, space.size))
    weight, is_free = sum(weight for weight, _ in kept), ~forms.any(axis=0)
    total, centre = np.where(is_free, np.inf, forms.sum(axis=0)), np.zeros(space.size)
    for _ in range(3 * arguments.constant.any()):
        centre -= basis.apply(basis.adjoint(M.adjoint(weight * (M.apply(centre) + arguments.constant))) / total)
    miss = float(np.sqrt(np.sum(weight * (M.apply(centre) + arguments.constant) ** 2)))
    if miss > 100 * _COMMON_CENTRE:
        return None
    slip = 2 * float(np.sqrt(np.sum(weight * M.apply(basis.apply(is_free * _probe(space.size))) ** 2)))
    limits = Limits(len(kept), tuple(reading.balls) if is_whole else ())
    doubts = observed[1], target[1], 2 * sum(doubt for _, (_, doubt) in kept)
    is_exact = is_whole and not (reading.thin or reading.is_loose or reading.has_loose_balls)
    matrices, is_fixed = (observed[0], target[0], sp.csr_array(forms)), np.zeros(space.size, bool)
    return Diagonal(basis, *matrices, limits, centre, is_fixed, miss, doubts, slip, is_exact, is_exact)


def _fourier_basis(signal: Affine) -> Operator:
    """For a real signal it is Hartley's: the real part of each wave, less its imaginary part."""
    if signal.is_complex:
        return Adjoint(Fourier(signal.shape))
    real, imaginary = (sp.eye_array(signal.size, 2 * signal.size, k=k, format="csr") for k in (0, signal.size))
    return Chain((Explicit(real - imaginary), Fourier(signal.shape), Explicit(real.T.tocsr())))


def _probe(size: int) -> Array:
    """Signs without structure, the same each time."""
    signs: Array = np.random.default_rng(0).choice([-1.0, 1.0], size)
    return np.asarray(signs * (1 + np.cos(np.arange(size)) / 4))


def _diagonal(basis: Operator, M: Operator, weights: Array | float) -> tuple[Array, float] | None:
    """The diagonal of M' weights M in the basis and a bound on the rest, if that is only rounding."""
    probes = np.column_stack([np.ones(M.shape[1]), _probe(M.shape[1])])
    sums, images = basis.adjoint(M.adjoint((weights * M.apply(basis.apply(probes)).T).T)).T
    # Off the diagonal, a probe without structure measures the Frobenius norm.
    doubt = float(4 * np.linalg.norm(images - sums * probes[:, 1]) + 8 * EPSILON * sums.max())
    return (sums.clip(0), doubt) if doubt <= 1e-13 * np.sqrt(sums.size) * sums.max() else None


def may_separate(features: Features, reading: Reading) -> bool:
    """A first look, which spares a dense problem any further work."""
    is_white = features.known and all(known.is_plain for known in features.known)
    if not is_white or reading.has_unread or reading.others or reading.is_empty:
        return False
    terms = [term for expression in (features.mean, *reading.arguments) for term in expression.terms.values()]
    return _may_pick(features.mean) or any(not isinstance(term, Explicit | Identity) for term in terms)


def _may_pick(expression: Affine) -> bool:
    def entries(term: Operator) -> int:
        is_dense = isinstance(term, Explicit) and isinstance(term.stored, np.ndarray)
        return int(np.count_nonzero(term.matrix())) if is_dense else term.entries

    return all(entries(term) <= expression.rows for term in expression.terms.values())


def _parts(operator: Operator) -> Iterator[Operator]:
    yield operator
    if isinstance(operator, Chain | Total):
        for part in operator.factors if isinstance(operator, Chain) else operator.terms:
            yield from _parts(part)
