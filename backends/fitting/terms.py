"""The program that every method here solves:  minimise  c'x + sum_i f_i(K_i x + k_i)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.fitting.losses import Loss, Matrix, RowLoss
from infsup.backends.protocol import Progress, Settings

F_co = TypeVar("F_co", covariant=True)
_CACHED_ENTRIES = 400_000  # rows this many entries long stay in the cache between K x and K'y


@runtime_checkable
class LinearMap(Protocol):
    @property
    def entries(self) -> int:
        """At most how many numbers `matrix()` would store."""

    def apply(self, x: Array) -> Array: ...

    def adjoint(self, y: Array) -> Array: ...

    def matrix(self) -> Matrix: ...


@dataclass(frozen=True, eq=False)
class Term(Generic[F_co]):
    """K has `size` columns and is kept in blocks of them, each a matrix or a `LinearMap`, so that none is copied."""

    function: F_co
    blocks: tuple[tuple[slice, Any], ...]
    offset: Array
    size: int

    @cached_property
    def is_stored(self) -> bool:
        return all(_is_matrix(block) for _, block in self.blocks)

    @property
    def is_sparse(self) -> bool:
        return all(sp.issparse(block) for _, block in self.blocks)

    @property
    def entries(self) -> int:
        return sum(block.size if _is_matrix(block) else block.entries for _, block in self.blocks)

    def apply(self, x: Array) -> Array:
        images = [block @ x[place] if _is_matrix(block) else block.apply(x[place]) for place, block in self.blocks]
        return sum(images[1:], images[0]) if images else np.zeros(self.offset.size)

    def at(self, x: Array) -> Array:
        return np.asarray(self.apply(x) + self.offset)

    def adjoint(self, y: Array) -> Array:
        image = np.zeros(self.size, y.dtype)
        for (place, block), transposed in zip(self.blocks, self._transposes, strict=True):
            image[place] = block.adjoint(y) if transposed is None else transposed @ y
        return image

    @cached_property
    def _transposes(self) -> list[Matrix | None]:
        return [block.T if _is_matrix(block) else None for _, block in self.blocks]

    def stored(self) -> Term[F_co]:
        return replace(self, blocks=tuple((at, b if _is_matrix(b) else b.matrix()) for at, b in self.blocks))

    def matrix(self) -> Matrix:
        """K, dense or sparse. It may be shared, so never write to it."""
        term, rows = self.stored(), self.offset.size
        if len(term.blocks) == 1 and term.blocks[0][1].shape[1] == self.size:
            return term.blocks[0][1]
        if 3 * term.entries > rows * self.size:
            joined = np.zeros((rows, self.size))
            for place, block in term.blocks:
                joined[:, place] = block.toarray() if sp.issparse(block) else block
            return joined
        placed = (sp.csr_array(b) @ sp.eye_array(b.shape[1], self.size, k=at.start) for at, b in term.blocks)
        return sp.csr_array(sum(placed, sp.csr_array((rows, self.size))))

    def lone_entries(self) -> tuple[Array, Array, Array]:
        """The rows of a sparse K that hold a single variable, with its place and its coefficient."""
        if not self.is_sparse:
            return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        K = sp.csr_array(self.matrix(), copy=True)
        K.eliminate_zeros()
        rows = np.flatnonzero(np.diff(K.indptr) == 1)
        return rows, K.indices[K.indptr[rows]], K.data[K.indptr[rows]]

    def squared_columns(self, weights: Array) -> Array:
        """The diagonal of K' diag(weights) K. A `LinearMap` gives each of its columns the mean of theirs."""
        squares = np.zeros(self.size)
        for place, block in self.blocks:
            if sp.issparse(block):
                squares[place] = block.power(2).T @ weights
            elif _is_matrix(block):
                squares[place] = np.einsum("i,ij,ij->j", weights, block, block)
            else:
                probe = np.sign(generic(place.stop - place.start))
                squares[place] = weights @ block.apply(probe) ** 2 / probe.size
        return squares


@dataclass(frozen=True, eq=False)
class SmoothProgram:
    """`floor` is the least objective against which a gap is measured, so that an exact fit has a gap too."""

    terms: tuple[Term[Loss], ...]
    linear: Array
    floor: float = 1.0

    @property
    def size(self) -> int:
        return self.linear.size

    def evaluate(self, x: Array) -> tuple[float, Array]:
        """The value, infinite outside the domain, and the gradient."""
        value, gradient = float(self.linear @ x), self.linear.copy()
        with np.errstate(all="ignore"):
            for term in self.terms:
                own, slopes = term.function.evaluate(term.at(x))
                value += own
                gradient += term.adjoint(slopes)
        return value if np.isfinite(value) and np.isfinite(gradient).all() else np.inf, gradient

    def stiffness(self) -> Array:
        """Roughly the diagonal of the Hessian near the minimum."""
        return sum((term.squared_columns(term.function.stiffness) for term in self.terms), np.zeros(self.size))

    def along(self, basis: Matrix) -> SmoothProgram:
        """The program in z, where x is `basis @ z`."""
        size = basis.shape[1]
        terms = (replace(t, blocks=((slice(0, size), t.matrix() @ basis),), size=size) for t in self.terms)
        return SmoothProgram(tuple(terms), self.linear @ basis, self.floor)

    def among(self, is_free: Array) -> SmoothProgram:
        """The program with the other variables held at zero."""
        return self.along(sp.eye_array(self.size, format="csc")[:, is_free])

    def in_strips(self) -> SmoothProgram:
        """The same program with stored matrices, and its tall terms cut into strips of rows."""
        return replace(self, terms=tuple(strip for term in self.terms for strip in _strips(term.stored())))


@dataclass(frozen=True, eq=False)
class Solution:
    """`gap` is how far the objective at `x` may lie above the minimum, as a share of the objective."""

    x: Array
    gap: float
    iterations: int
    is_unique: bool | None = None  # `None` where the method cannot tell
    may_recede: bool = False  # whether the objective may fall for ever along some ray
    rank: int | None = None  # of the Hessian
    value: float | None = None  # the objective at `x`, where the method has just evaluated it
    basis: Array | None = None  # of the moves that equalities allow, where nothing else holds `x` back


def some_rows(term: Term[Loss], rows: Array | slice, factor: Array | float = 1.0) -> Term[Loss]:
    """These rows of a stored term, counted `factor` times."""
    assert isinstance(term.function, RowLoss)
    blocks = tuple((place, block[rows]) for place, block in term.blocks)
    return Term(term.function.taken(rows, factor), blocks, term.offset[rows], term.size)


def _strips(term: Term[Loss]) -> list[Term[Loss]]:
    loss, rows = term.function, term.offset.size
    if not isinstance(loss, RowLoss) or not term.entries:
        return [term]
    per_row = term.size if loss.width > 1 else term.entries / rows
    height = loss.width * max(int(max(_CACHED_ENTRIES / per_row, 2 * term.size)) // loss.width, 1)
    if rows <= height:
        return [term]
    blocks = ((at, b if not sp.issparse(b) else b.toarray() if b.shape[1] == 1 else b.tocsr()) for at, b in term.blocks)
    term = replace(term, blocks=tuple(blocks))
    return [some_rows(term, slice(start, start + height)) for start in range(0, rows, height)]


def _is_matrix(block: Any) -> bool:
    return isinstance(block, np.ndarray | sp.sparray | sp.spmatrix)


def generic(size: int) -> Array:
    """A fixed vector without structure."""
    return np.random.default_rng(0).standard_normal(size)


def counted(settings: Settings, default: int) -> Iterator[int]:
    """The numbers of the iterations that the settings allow, from 1."""
    started, limit = monotonic(), default if settings.iterations is None else settings.iterations
    for iteration in range(1, limit + 1):
        if settings.seconds is not None and monotonic() - started > settings.seconds:
            return
        if settings.progress:
            settings.progress(Progress("fitting", iteration, settings.iterations))
        yield iteration
