"""Find an orthonormal basis in which A'A, B'B and every form of the set are diagonal: coordinates or frequencies."""

from collections.abc import Iterator
from dataclasses import dataclass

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
    is_exact: bool = True  # otherwise the set is smaller than these forms say


def in_coordinates(reading: Reading, space: Space, seen: Affine, wanted: Affine, may_drop: bool) -> Diagonal | None:
    """Every row of the observations, the target and the constraints must touch one coordinate only."""
    if (
        reading.space.size != space.size
        or reading.blocks
        or not all(map(_may_pick, (seen, wanted, *reading.arguments)))
    ):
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
    is_exact = not (len(bounds.cuts) or bounds.thin or reading.is_loose)
    return Diagonal(
        Identity(space.size), *diagonals, forms, limits, centre, is_fixed, miss + rounding, is_exact=is_exact
    )


def in_frequencies(problem: Problem, reading: Reading, space: Space, seen: Affine, wanted: Affine) -> Diagonal | None:
    """The operators are probed, so it does not matter how they were written."""
    is_plain = not (
        reading.blocks or reading.allowance or reading.equalities or len(reading.linear) or reading.zeros.size
    )
    if len(problem.signals) > 1 or reading.space.size != space.size or not is_plain:
        return None
    signal = problem.signals[0].expression
    operators = [term for expression in (seen, wanted, *reading.arguments) for term in expression.terms.values()]
    is_periodic = any(isinstance(part, Circulant | Fourier) for operator in operators for part in _parts(operator))
    if not is_periodic or reading.count > _MOST_FOURIER_GROUPS or signal.rows != space.size or not signal.shape:
        return None
    basis: Operator = Adjoint(Fourier(signal.shape))
    if not signal.is_complex:  # Hartley's basis: the real part of each wave, less its imaginary part
        real, imaginary = (sp.eye_array(space.size, 2 * space.size, k=k, format="csr") for k in (0, space.size))
        basis = Chain((Explicit(real - imaginary), Fourier(signal.shape), Explicit(real.T.tocsr())))

    arguments = concatenate([Affine.of(np.zeros(0)), *reading.arguments])
    M = space.operator(arguments)
    weights = [
        np.bincount(reading.sources, reading.scales**2 * (reading.groups == group), arguments.rows)
        for group in range(reading.count)
    ]
    grams = [(space.operator(seen), 1.0), (space.operator(wanted), 1.0), *((M, weight) for weight in weights)]
    diagonals, doubts = [], []
    probes = np.column_stack([np.ones(space.size), np.cos(np.arange(space.size) ** 2 % 1e6 + 1) * 2**0.5])
    for operator, weight in grams:
        images = basis.adjoint(operator.adjoint((weight * operator.apply(basis.apply(probes)).T).T))
        diagonals.append(images[:, 0].clip(0))
        # Away from the diagonal, a probe without structure measures the Frobenius norm.
        doubts.append(4 * np.linalg.norm(images[:, 1] - images[:, 0] * probes[:, 1]) + 8 * EPSILON * images[:, 0].max())
        if doubts[-1] > 1e-13 * np.sqrt(space.size) * diagonals[-1].max():
            return None
    forms = np.reshape(
        [(form - doubt).clip(0) for form, doubt in zip(diagonals[2:], doubts[2:], strict=True)], (-1, space.size)
    )
    total, centre, weight = np.where(forms.any(axis=0), forms.sum(axis=0), np.inf), np.zeros(space.size), sum(weights)
    for _ in range(3 * arguments.constant.any()):
        centre -= basis.apply(basis.adjoint(M.adjoint(weight * (M.apply(centre) + arguments.constant))) / total)
    miss = float(np.sqrt(np.sum(weight * (M.apply(centre) + arguments.constant) ** 2)))
    if miss > 100 * _COMMON_CENTRE:
        return None
    limits, is_fixed = Limits(reading.count, tuple(reading.balls)), np.zeros(space.size, bool)
    doubt, is_exact = (doubts[0], doubts[1], 2 * sum(doubts[2:])), not (reading.thin or reading.is_loose)
    return Diagonal(basis, *diagonals[:2], sp.csr_array(forms), limits, centre, is_fixed, miss, doubt, is_exact)


def whitened(features: Features) -> tuple[Affine, Array] | None:
    """The means in units of their noise, and the factors that give them, if the noise is known and uncorrelated."""
    if features.varying or not features.known or not all(known.is_plain for known in features.known):
        return None
    factors = np.concatenate([known.noise for known in features.known]) ** -0.5
    return features.roughly_whitened, factors


def may_separate(features: Features, reading: Reading) -> bool:
    """A first look, which spares a dense problem any further work."""
    terms = [term for expression in (features.mean, *reading.arguments) for term in expression.terms.values()]
    if reading.has_unread or reading.others or reading.is_empty:
        return False
    return _may_pick(features.mean) or any(not isinstance(term, Explicit | Identity) for term in terms)


def _may_pick(expression: Affine) -> bool:
    def entries(term: Operator) -> int:
        is_dense = isinstance(term, Explicit) and isinstance(term.stored, np.ndarray)
        return int(np.count_nonzero(term.matrix())) if is_dense else term.entries

    return all(entries(term) <= expression.rows for term in expression.terms.values())


def _parts(operator: Operator) -> Iterator[Operator]:
    yield operator
    for part in (
        operator.factors if isinstance(operator, Chain) else operator.terms if isinstance(operator, Total) else ()
    ):
        yield from _parts(part)
