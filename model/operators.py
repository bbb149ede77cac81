"""Real-linear operators, which become matrices only on demand.

A complex array is the real vector of its real parts followed by its imaginary parts.
`apply` and `adjoint` take one vector, or a matrix with one vector a column.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a dense array or a SciPy sparse array, which SciPy does not type
Shape: TypeAlias = tuple[int, ...]

_SMALL_PRODUCT = 100_000  # entries; a product below this is always multiplied out
_RESIDUE = 1e-15  # of the terms of a sum


def dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix)


def real_coordinates(values: Array, is_complex: bool) -> Array:
    flat = np.ravel(values)
    return np.concatenate([flat.real, flat.imag]).astype(float) if is_complex else np.asarray(flat, float)


def from_coordinates(coordinates: Array, shape: Shape, is_complex: bool) -> Array:
    """The inverse of `real_coordinates`, along the last axis."""
    if is_complex:
        real, imaginary = np.split(coordinates, 2, axis=-1)
        coordinates = real + 1j * imaginary
    return coordinates.reshape(coordinates.shape[:-1] + shape)


class Operator(ABC):
    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def entries(self) -> int:
        """At most how many numbers `matrix()` would store."""

    @abstractmethod
    def apply(self, x: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, y: Array) -> Array: ...

    @property
    def parts(self) -> int:
        """How many plain operators one `apply` goes through."""
        return 1

    def matrix(self) -> Matrix:
        """Dense or sparse, as suits the operator. It may be shared, so never write to it."""
        rows, columns = self.shape
        return self.apply(np.eye(columns)) if columns <= rows else self.adjoint(np.eye(rows)).T


@dataclass(frozen=True, eq=False)
class Identity(Operator):
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def entries(self) -> int:
        return self.size

    def apply(self, x: Array) -> Array:
        return x

    def adjoint(self, y: Array) -> Array:
        return y

    def matrix(self) -> Matrix:
        return selection(np.arange(self.size), self.size)


@dataclass(frozen=True, eq=False)
class Explicit(Operator):
    """A dense or sparse matrix."""

    stored: Matrix

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.stored.shape
        return rows, columns

    @property
    def entries(self) -> int:
        return int(self.stored.size)

    @cached_property
    def is_finite(self) -> bool:
        numbers = (self.stored.data if sp.issparse(self.stored) else self.stored).ravel(order="K")
        # One pass by BLAS settles it, unless the squares overflow.
        return bool(np.isfinite(np.vdot(numbers, numbers)) or np.isfinite(numbers).all())

    def apply(self, x: Array) -> Array:
        return np.asarray(self.stored @ x)

    def adjoint(self, y: Array) -> Array:
        return np.asarray(self.stored.T @ y)

    def matrix(self) -> Matrix:
        return self.stored


@dataclass(frozen=True, eq=False)
class Chain(Operator):
    """A product of factors, written left to right. Two thin factors are a matrix of low rank."""

    factors: tuple[Operator, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.factors[0].shape[0], self.factors[-1].shape[1]

    @property
    def entries(self) -> int:
        (rows, columns), first = self.shape, self.factors[0].entries
        growth = math.prod(max(1.0, factor.entries / max(factor.shape[0], 1)) for factor in self.factors[1:])
        return int(min(first * growth, min(rows, first) * columns))

    @cached_property
    def parts(self) -> int:
        return sum(factor.parts for factor in self.factors)

    def apply(self, x: Array) -> Array:
        return reduce(lambda value, factor: factor.apply(value), reversed(self.factors), x)

    def adjoint(self, y: Array) -> Array:
        return reduce(lambda value, factor: factor.adjoint(value), self.factors, y)

    def matrix(self) -> Matrix:
        # A few rows or columns of a large transform are cheaper to probe than to multiply out.
        widest = max(max(factor.shape) for factor in self.factors)
        if min(self.shape) * widest < max(
            factor.entries for factor in self.factors if not isinstance(factor, Identity)
        ):
            return super().matrix()
        matrices = (factor.matrix() for factor in self.factors)
        # One dense row, placed among many empty ones, must not make them all dense.
        is_sparse = math.prod(self.shape) > max(_SMALL_PRODUCT, 10 * self.entries)
        return reduce(lambda left, right: left @ right, map(sp.csr_array, matrices) if is_sparse else matrices)


@dataclass(frozen=True, eq=False)
class Total(Operator):
    terms: tuple[Operator, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.terms[0].shape

    @property
    def entries(self) -> int:
        return min(sum(term.entries for term in self.terms), math.prod(self.shape))

    @cached_property
    def parts(self) -> int:
        return sum(term.parts for term in self.terms)

    def apply(self, x: Array) -> Array:
        return reduce(np.add, (term.apply(x) for term in self.terms))

    def adjoint(self, y: Array) -> Array:
        return reduce(np.add, (term.adjoint(y) for term in self.terms))

    def matrix(self) -> Matrix:
        return reduce(lambda left, right: left + right, (term.matrix() for term in self.terms))


@dataclass(frozen=True, eq=False)
class Adjoint(Operator):
    of: Operator

    @property
    def shape(self) -> tuple[int, int]:
        return self.of.shape[1], self.of.shape[0]

    @property
    def entries(self) -> int:
        return self.of.entries

    def apply(self, x: Array) -> Array:
        return self.of.adjoint(x)

    def adjoint(self, y: Array) -> Array:
        return self.of.apply(y)

    def matrix(self) -> Matrix:
        return self.of.matrix().T


@dataclass(frozen=True, eq=False)
class Fourier(Operator):
    """The unitary discrete Fourier transform, over all axes, of a complex array of shape `grid`."""

    grid: Shape

    @property
    def shape(self) -> tuple[int, int]:
        return 2 * math.prod(self.grid), 2 * math.prod(self.grid)

    @property
    def entries(self) -> int:
        return math.prod(self.shape)

    def apply(self, x: Array) -> Array:
        return self._transform(np.fft.fftn, x)

    def adjoint(self, y: Array) -> Array:
        return self._transform(np.fft.ifftn, y)

    def _transform(self, transform: Any, x: Array) -> Array:
        axes = tuple(range(-len(self.grid), 0))
        image = transform(from_coordinates(x.T, self.grid, True), axes=axes, norm="ortho")
        image = image.reshape(*x.shape[1:], len(x) // 2).T
        return np.concatenate([image.real, image.imag])


@dataclass(frozen=True, eq=False)
class Circulant(Operator):
    """Periodic convolution with a real `kernel` that has the shape of the array, with lag zero at its first entry."""

    kernel: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.kernel.size, self.kernel.size

    @property
    def entries(self) -> int:
        return self.kernel.size * int(np.count_nonzero(self.kernel))

    @cached_property
    def _spectrum(self) -> Array:
        return np.fft.rfftn(self.kernel)

    def apply(self, x: Array) -> Array:
        return self._filter(self._spectrum, x)

    def adjoint(self, y: Array) -> Array:
        return self._filter(self._spectrum.conj(), y)

    def _filter(self, spectrum: Array, x: Array) -> Array:
        grid, axes = self.kernel.shape, tuple(range(-self.kernel.ndim, 0))
        image = np.fft.irfftn(np.fft.rfftn(from_coordinates(x.T, grid, False), axes=axes) * spectrum, grid, axes)
        return image.reshape(x.T.shape).T

    def matrix(self) -> Matrix:
        grid, lags = self.kernel.shape, np.nonzero(self.kernel)
        places = np.indices(grid).reshape(len(grid), -1, 1)
        sources = tuple(place - lag for place, lag in zip(places, lags, strict=True))
        columns = np.ravel_multi_index(sources, grid, mode="wrap").ravel()
        values, starts = np.tile(self.kernel[lags], self.kernel.size), np.arange(self.kernel.size + 1) * lags[0].size
        return sp.csr_array((values, columns, starts), shape=self.shape)


@dataclass(frozen=True, eq=False)
class RunningSum(Operator):
    """`cumsum` along one axis of an array of shape `grid`."""

    grid: Shape
    axis: int

    @property
    def shape(self) -> tuple[int, int]:
        return math.prod(self.grid), math.prod(self.grid)

    @property
    def entries(self) -> int:
        return math.prod(self.grid) * (self.grid[self.axis] + 1) // 2

    def apply(self, x: Array) -> Array:
        return np.cumsum(x.reshape(self.grid + x.shape[1:]), self.axis).reshape(x.shape)

    def adjoint(self, y: Array) -> Array:
        backwards = np.flip(y.reshape(self.grid + y.shape[1:]), self.axis)
        return np.flip(np.cumsum(backwards, self.axis), self.axis).reshape(y.shape)

    def matrix(self) -> Matrix:
        before, after = math.prod(self.grid[: self.axis]), math.prod(self.grid[self.axis + 1 :])
        return between_identities(before, np.tri(self.grid[self.axis]), after)


@dataclass(frozen=True, eq=False)
class Kronecker(Operator):
    """A dense matrix along the middle axis of an array of shape (`before`, its columns, `after`)."""

    before: int
    factor: Array
    after: int

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.factor.shape
        return self.before * rows * self.after, self.before * columns * self.after

    @property
    def entries(self) -> int:
        return self.before * self.factor.size * self.after

    def apply(self, x: Array) -> Array:
        return self._multiply(self.factor, x)

    def adjoint(self, y: Array) -> Array:
        return self._multiply(self.factor.T, y)

    def _multiply(self, factor: Array, x: Array) -> Array:
        blocks = x.reshape(self.before, factor.shape[1], self.after * math.prod(x.shape[1:]))
        image: Array = blocks[:, :, 0] @ factor.T if blocks.shape[2] == 1 else factor @ blocks
        return image.reshape(self.before * len(factor) * self.after, *x.shape[1:])

    def matrix(self) -> Matrix:
        return between_identities(self.before, self.factor, self.after)


def between_identities(before: int, matrix: Matrix, after: int) -> sp.csr_array:
    """The Kronecker product of an identity, the matrix and another identity."""
    product = sp.csr_array(matrix)
    product = sp.kron(sp.eye_array(before), product, format="csr") if before != 1 else product
    return sp.kron(product, sp.eye_array(after), format="csr") if after != 1 else product


def diagonal(entries: Array) -> sp.csr_array:
    places = np.arange(entries.size + 1, dtype=np.int32)
    return sp.csr_array((entries, places[:-1].copy(), places), shape=(entries.size, entries.size))


def rows_of(operator: Operator, rows: Array) -> Operator:
    """These rows of an operator. A few rows of a matrix take no time that grows with the matrix."""
    if isinstance(operator, Explicit) and getattr(operator.stored, "format", "csr") == "csr":
        per_row = operator.entries / max(operator.shape[0], 1)
        if rows.size * per_row <= max(_SMALL_PRODUCT, 4 * (rows.size + operator.entries)):
            return Explicit(operator.stored[rows])
    return compose(Explicit(selection(rows, operator.shape[0])), operator)


def rows_scaled(operator: Operator, factors: Array) -> Operator:
    """The operator with each row times its real factor."""
    if not isinstance(operator, Explicit):
        return compose(Explicit(diagonal(factors)), operator)
    if not sp.issparse(operator.stored):
        return Explicit(factors[:, None] * operator.stored)
    stored = operator.stored.tocsr()
    values = stored.data * np.repeat(factors, np.diff(stored.indptr))
    return Explicit(sp.csr_array((values, stored.indices.copy(), stored.indptr.copy()), shape=stored.shape))


def selection(picked: Array, size: int) -> sp.csr_array:
    """The matrix that picks these entries from a vector of `size`."""
    return sp.csr_array((np.ones(picked.size), picked.flatten(), np.arange(picked.size + 1)), shape=(picked.size, size))


def compose(left: Operator, right: Operator) -> Operator:
    """`left` after `right`. Neighbouring matrices are multiplied out, unless the product would outgrow them."""
    if isinstance(left, Identity) or isinstance(right, Identity):
        return right if isinstance(left, Identity) else left
    *outer, last = left.factors if isinstance(left, Chain) else (left,)
    first, *inner = right.factors if isinstance(right, Chain) else (right,)
    middle = [last, first]
    if isinstance(last, Explicit) and isinstance(first, Explicit):
        allowed = max(_SMALL_PRODUCT, 4 * (last.entries + first.entries))
        both_sparse = sp.issparse(last.stored) and sp.issparse(first.stored)
        predicted = Chain((last, first)).entries if both_sparse else last.shape[0] * first.shape[1]
        if predicted <= allowed:
            product = last.stored @ first.stored
            if _may_have_cancelled(product, last.stored, first.stored):
                product = _without_residue(product, abs(last.stored) @ abs(first.stored))
            middle = [Explicit(product)]
    factors = (*outer, *middle, *inner)
    return factors[0] if len(factors) == 1 else Chain(factors)


def add(operators: list[Operator]) -> Operator:
    """The sum of operators of one shape, with all the plain matrices among them added up."""
    terms = [term for operator in operators for term in (operator.terms if isinstance(operator, Total) else [operator])]
    plain = [term for term in terms if isinstance(term, Explicit | Identity)]
    if len(plain) > 1:
        matrix = Total(tuple(plain)).matrix()
        if _may_have_cancelled(matrix, plain[0].matrix()):
            matrix = _without_residue(matrix, Total(tuple(Explicit(abs(term.matrix())) for term in plain)).matrix())
        terms = [Explicit(matrix), *(t for t in terms if not isinstance(t, Explicit | Identity))]
    return terms[0] if len(terms) == 1 else Total(tuple(terms))


def _may_have_cancelled(result: Matrix, *factors: Matrix) -> bool:
    """A quick look at small matrices, for an entry far below the product of these factors' largest."""
    if max(each.size for each in (result, *factors)) > _SMALL_PRODUCT:
        return False
    sizes, *others = (np.abs(each.data if sp.issparse(each) else each) for each in (result, *factors))
    return bool(sizes.min(initial=np.inf, where=sizes > 0) < 1e-12 * math.prod(each.max(initial=0) for each in others))


def _without_residue(result: Matrix, terms: Matrix) -> Matrix:
    """Terms that cancel leave rounding. A row of nothing else, as in `sum(x - mean(x))`, would pass for real."""
    if not sp.issparse(result):
        return np.where(np.abs(result) < _RESIDUE * terms, 0.0, result)
    kept = sp.csr_array(result - result.multiply(abs(result) < _RESIDUE * terms))
    kept.eliminate_zeros()
    return kept
