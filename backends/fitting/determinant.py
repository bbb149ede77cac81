"""The loss  w (tr(S U) - ln det U - p)  of a positive definite p x p matrix U, in C order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array
from infsup.backends.fitting.losses import ConicLoss, Matrix, Rays
from infsup.backends.linear import Linear, diagonal, symmetric_blocks

_SINGULAR = 1e-14  # times the side


@dataclass(frozen=True, eq=False)
class LogDeterminant(ConicLoss):
    """`S` is positive semidefinite, with a diagonal of ones or zeros."""

    has_boundary = True

    S: Array
    weight: float

    def evaluate(self, u: Array) -> tuple[float, Array]:
        if (factor := inverse_factor(u)) is None:
            return np.inf, np.zeros(u.size)
        value = self.S.ravel() @ u + 2 * np.log(np.diag(factor)).sum() - len(factor)
        return float(self.weight * value), self.weight * (self.S - factor.T @ factor).ravel()

    def root(self, u: Array, K: Matrix) -> Matrix:
        factor = inverse_factor(u)
        assert factor is not None, "curvature is taken only inside the domain"
        return np.sqrt(self.weight) * sandwiched(factor, K)

    @cached_property
    def _spectrum(self) -> tuple[Array, Array, Array]:
        values, vectors = np.linalg.eigh(self.S)
        return values, vectors, values <= _SINGULAR * values.size

    @property
    def null(self) -> Array:
        _, vectors, is_null = self._spectrum
        return np.asarray(vectors[:, is_null])

    @cached_property
    def guess(self) -> Array:
        values, vectors, is_null = self._spectrum
        return np.ravel(vectors / (values + is_null.any()) @ vectors.T)

    @property
    def stiffness(self) -> Array:
        return np.full(self.S.size, self.weight)

    def rays(self) -> Rays:
        _, vectors, is_null = self._spectrum
        if not is_null.any():
            return super().rays()
        fixed = sp.kron(vectors[:, ~is_null].T, sp.eye_array(len(vectors)), format="csr")
        return Rays(fixed, sp.kron(self.null.T, self.null.T, format="csr"), int(is_null.sum()))

    def epigraph(self, program: ProgramBuilder, u: Linear) -> Linear:
        side = len(self.S)
        row, column = np.triu_indices(side)
        triangle = program.variable(row.size).scatter(row * side + column, side * side)
        pivots, logs = triangle[:: side + 1], program.variable(side)
        program.semidefinite(symmetric_blocks(u, triangle, diagonal(pivots, side)))
        program.exponential(logs, 1.0, pivots)
        return ((u * self.S.ravel()).sum() - logs.sum()) * self.weight

    def prox(self, v: Array, pulls: Array) -> Array:
        a = self.weight / pulls[0]
        values, vectors = np.linalg.eigh(symmetric(v) - a * self.S)
        larger = np.abs(values) / 2 + np.sqrt(values**2 / 4 + a)
        factor = vectors * np.sqrt(np.where(values > 0, larger, a / larger))
        return np.ravel(factor @ factor.T)


def symmetric(u: Array) -> Array:
    square = u.reshape(round(u.size**0.5), -1)
    return np.asarray((square + square.T) / 2)


def inverse_factor(u: Array) -> Array | None:
    """The lower triangular F with F U F' = I, or `None` if U is not positive definite."""
    factor, failure = la.lapack.dpotrf(symmetric(u), lower=True)
    return None if failure or not np.isfinite(factor).all() else la.lapack.dtrtri(factor, lower=True)[0]


def sandwiched(factor: Array, K: Matrix) -> Array:
    """F X F' for each column X of K."""
    columns = (K.toarray() if sp.issparse(K) else K).T.reshape(-1, *factor.shape)
    return np.asarray((factor @ columns @ factor.T).reshape(len(columns), -1).T)
