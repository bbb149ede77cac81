"""The pseudo-inverse and the null space of H = sum R_i'R_i, whatever the units of the columns.

H is formed and factorised by Cholesky where that provably keeps ten digits. Otherwise the R_i go through QR,
which does not square the condition number.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.conic import Array, dense
from infsup.backends.fitting.losses import Matrix, RowLoss
from infsup.backends.fitting.terms import SmoothProgram

_WELL_CONDITIONED = 1e6  # the largest variance inflation at which H itself is trusted
_RANK_CUT = 3e-14  # a smaller share of the largest singular value is rounding
_LARGEST_HESSIAN = 2500  # variables
_LARGEST_QR = 1e9  # rows times columns squared


@dataclass(frozen=True, eq=False)
class Curvature:
    """`factor @ factor.T` is the pseudo-inverse, and `null` is an orthonormal basis of the null space."""

    factor: Array
    null: Array
    is_well_conditioned: bool
    scales: Array
    correlations: Array  # H with its rows and columns times the scales

    def solve(self, gradient: Array) -> Array:
        return np.asarray(self.factor @ (self.factor.T @ gradient))

    def shortest(self, x: Array) -> Array:
        return np.asarray(x - self.null @ (self.null.T @ x))

    @property
    def nullity(self) -> int:
        return int(self.null.shape[1])


def roots(program: SmoothProgram, x: Array | None) -> Iterator[Matrix]:
    """At `x`, or else at each loss's own guess."""
    for term in program.terms:
        yield term.function.root(term.function.guess if x is None else term.at(x), term.matrix())


def curvature_at(program: SmoothProgram, x: Array | None) -> Curvature:
    return factorise(lambda: roots(program, x), program.size)


class _Gram:
    """H with its rows and columns times `scales`. Its Cholesky factor and that one's inverse may be trusted."""

    def __init__(self, parts: Iterable[Matrix], size: int) -> None:
        self.matrix, self.rows = np.zeros((size, size)), 0
        for part in parts:
            self.matrix += dense(part.T @ part)
            self.rows += part.shape[0]
        lengths = np.sqrt(np.diag(self.matrix))
        self.scales = 1 / np.where(lengths > 0, lengths, lengths.max(initial=0.0) or 1.0)
        self.matrix *= np.outer(self.scales, self.scales)
        self.upper, failure = la.lapack.dpotrf(self.matrix)
        self.inverse = la.lapack.dtrtri(self.upper)[0] if size and not failure else self.upper
        self.is_trusted = bool(size and not failure and np.square(self.inverse).sum(axis=1).max() < _WELL_CONDITIONED)


def square_root(parts: Callable[[], Iterable[Matrix]], size: int) -> Array:
    """An upper triangular R with R'R = H."""
    gram = _Gram(parts(), size)
    return np.asarray(gram.upper / gram.scales) if gram.is_trusted else _triangle(parts(), size)


def factorise(parts: Callable[[], Iterable[Matrix]], size: int) -> Curvature:
    formed = _Gram(parts(), size)
    gram, scales, rows = formed.matrix, formed.scales, formed.rows
    if formed.is_trusted:
        return Curvature(scales[:, None] * formed.inverse, np.zeros((size, 0)), True, scales, gram)
    values, vectors = np.zeros(0), np.zeros((size, 0))
    if rows * size**2 > _LARGEST_QR:
        values, vectors = np.linalg.eigh(gram)
        # Directions that H cannot resolve are measured again on the R_i themselves.
        is_faint = values < values[-1] / _WELL_CONDITIONED
        faint = vectors[:, is_faint]
        values, vectors = np.sqrt(values[~is_faint]), vectors[:, ~is_faint]
        images = sum((part.T @ (part @ (scales[:, None] * faint)) for part in parts()), np.zeros(faint.shape))
        faint = faint - vectors @ (vectors.T @ (scales[:, None] * images) / values[:, None] ** 2)
        _, small, turn = np.linalg.svd(
            _triangle((part @ (scales[:, None] * faint) for part in parts()), faint.shape[1])
        )
        values, vectors = np.concatenate([values, small]), np.hstack([vectors, faint @ turn.T])
    elif size:
        _, values, turn = np.linalg.svd(_triangle(parts(), size) * scales)
        vectors = turn.T
    is_kept = values > _RANK_CUT * values.max(initial=0.0)
    null = vectors[:, ~is_kept]
    # Rounding in a null vector must not be magnified by the units of a column that has no part in it.
    null = np.linalg.qr(scales[:, None] * np.where(np.abs(null) > 1e-14, null, 0.0))[0]
    factor = scales[:, None] * vectors[:, is_kept] / values[is_kept]
    return Curvature(factor - null @ (null.T @ factor), null, False, scales, gram)


def _triangle(parts: Iterable[Matrix], size: int) -> Array:
    """The square R of the QR factorisation of the parts, one above another."""
    upper = np.zeros((0, size))
    height = max(4 * size, 1_000_000 // max(size, 1))
    for part in parts:
        rows = sp.csr_array(part) if sp.issparse(part) else part
        for start in range(0, rows.shape[0], height):
            upper = np.asarray(np.linalg.qr(np.vstack([upper, dense(rows[start : start + height])]), "r"))
    return np.vstack([upper, np.zeros((size - len(upper), size))])


def pull_of_guesses(program: SmoothProgram) -> Array:
    """With the curvature at the guesses, this gives the x whose arguments come closest to them."""
    pull = np.zeros(program.size)
    for term in program.terms:
        loss = term.function
        wanted = loss.guess - term.offset
        if isinstance(loss, RowLoss) and loss.width == 1:
            pull += term.adjoint(loss.bends(loss.guess) * wanted)
        else:
            pull += loss.root(loss.guess, term.matrix()).T @ loss.root(loss.guess, wanted[:, None])[:, 0]
    return pull


def is_factorable(program: SmoothProgram) -> bool:
    """Whether the Hessian is small enough to form several times."""
    if program.size > _LARGEST_HESSIAN or any(not term.is_stored and term.entries > 2e7 for term in program.terms):
        return False
    # Only rows of several entries fill in: each makes a dense block of R.
    coupled = sum(term.offset.size for term in program.terms if getattr(term.function, "width", 0) != 1)
    return coupled * program.size**2 <= 2e10
