"""Functions that are not smooth, each with its proximal map: the u that minimises f(u) + sum pulls (u - v)^2 / 2.

A set is the function that is zero on it. The pulls are equal within each run of `width` entries.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from infsup.backends.conic import Array
from infsup.backends.fitting.determinant import symmetric


@dataclass(frozen=True, eq=False)
class Penalty(ABC):
    width: int

    @abstractmethod
    def value(self, u: Array) -> float: ...

    @abstractmethod
    def prox(self, v: Array, pulls: Array) -> Array: ...


class Indicator(Penalty, ABC):
    def value(self, u: Array) -> float:
        """Zero even outside the set. The method measures the distance to it separately."""
        return 0.0


@dataclass(frozen=True, eq=False)
class RowNorms(Penalty):
    """The weighted sum of the rows' Euclidean norms."""

    weights: Array

    def value(self, u: Array) -> float:
        return float(self.weights @ _lengths(u, self.width))

    def prox(self, v: Array, pulls: Array) -> Array:
        cuts = self.weights / pulls[:: self.width]
        if self.width == 1:
            return shrunk(v, cuts)
        kept = 1 - cuts / np.maximum(_lengths(v, self.width), cuts + np.finfo(float).tiny)
        return np.asarray(v * np.repeat(kept, self.width))


@dataclass(frozen=True, eq=False)
class SingularValues(Penalty):
    """The weighted sum of the singular values of a matrix of `height` rows."""

    height: int
    weight: float

    def value(self, u: Array) -> float:
        return self.weight * float(np.linalg.norm(u.reshape(self.height, -1), "nuc"))

    def prox(self, v: Array, pulls: Array) -> Array:
        left, values, right = np.linalg.svd(v.reshape(self.height, -1), full_matrices=False)
        return np.ravel(left * np.maximum(values - self.weight / pulls[0], 0.0) @ right)


@dataclass(frozen=True, eq=False)
class Box(Indicator):
    lower: Array | float
    upper: Array | float

    def prox(self, v: Array, pulls: Array) -> Array:
        return np.asarray(np.clip(v, self.lower, self.upper))


@dataclass(frozen=True, eq=False)
class Balls(Indicator):
    """Each row has at most its radius, in the Euclidean norm or else the sum of magnitudes."""

    radii: Array
    is_euclidean: bool

    def prox(self, v: Array, pulls: Array) -> Array:
        if self.is_euclidean:
            kept = self.radii / np.maximum(_lengths(v, self.width), self.radii + np.finfo(float).tiny)
            return np.asarray(v * np.repeat(kept, self.width))
        rows = v.reshape(-1, self.width)
        sums = np.cumsum(-np.sort(-np.abs(rows), axis=1), axis=1)
        cuts = ((sums - self.radii[:, None]) / np.arange(1, self.width + 1)).max(axis=1, keepdims=True, initial=0.0)
        return np.ravel(rows - np.clip(rows, -cuts, cuts))


class PositiveSemidefinite(Indicator):
    def prox(self, v: Array, pulls: Array) -> Array:
        values, vectors = np.linalg.eigh(symmetric(v))
        return np.ravel(vectors * np.maximum(values, 0.0) @ vectors.T)


def shrunk(v: Array, cuts: Array) -> Array:
    return np.asarray(v - np.minimum(np.maximum(v, -cuts), cuts))


def _lengths(u: Array, width: int) -> Array:
    return np.asarray(np.abs(u) if width == 1 else np.sqrt((u * u).reshape(-1, width) @ np.ones(width)))
