"""Gaussian and sub-Gaussian observations of mean u and covariance T.

    ln E exp(h'w) <= h'u + h'T h / 2

The right side is linear in (u, T), so the covariance may depend on the signals. Two Gaussians have log-affinity
-d'(T1 + T2)^-1 d / 4 + sum ln(1 - r^2) / 4, with d = u1 - u2 and r the eigenvalues of (T1 + T2)^-1 (T1 - T2).
"""

from abc import ABC
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones, Kind
from infsup.backends.linear import Linear, stack, symmetric_blocks
from infsup.compiler.schemes.family import Family, Moment, Scaling, Separation, rounded_sum
from infsup.compiler.schemes.whitening import whitening_maps
from infsup.model.affine import Affine
from infsup.model.operators import Matrix, dense

_SAME = 1e-13  # noiseless values this close, for their size, differ by rounding


@dataclass(frozen=True, eq=False)
class GaussianFamily(Family, ABC):
    is_subgaussian: bool

    @property
    def is_normal(self) -> bool:
        return not self.is_subgaussian


@dataclass(frozen=True, eq=False)
class KnownNoise(GaussianFamily):
    """The coordinates are `whitener @ w`. The first `noisy` of them have white noise, and the rest have none."""

    whitener: Matrix
    noisy: int

    @property
    def is_simple(self) -> bool:
        return self.noisy == self.size

    def whitened(self) -> Affine:
        return self.parameters.take(np.arange(self.noisy)).scaled(np.sqrt(self.draws[: self.noisy]))

    def on_features(self, weights: Array) -> tuple[Array, Array | float]:
        return np.asarray(weights @ self.whitener), 0.0

    def scaling(self, near: Array, spread: Array, level: float) -> Scaling:
        units = np.where(np.arange(self.size) < self.noisy, np.sqrt(level / self.draws), level / self.draws / spread)
        return Scaling(level, near, units, units * self.draws)

    def cones(self) -> tuple[Cones, ...]:
        return (Cones(Kind.SECOND_ORDER, self.noisy + 2, 1),)

    def bound(self, program: ProgramBuilder, weights: Linear, scale: Linear, scaling: Scaling) -> Moment:
        if not self.noisy:
            return Moment(weights * self.draws, Linear.of(0.0))
        scale = scale if scale.size == 1 else scale[: self.noisy]
        squares = program.variable(scale.size)
        program.rotated(squares, scale, (weights * np.sqrt(self.draws / scaling.level))[: self.noisy])
        return Moment(weights * self.draws, squares.sum() * (scaling.level / 2))

    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        return self.draws * weights, rounded_sum((self.draws * weights**2)[..., : self.noisy] / (2 * scale))

    def slope(self, weights: Array, scale: float, free: Array) -> sp.sparray:
        return sp.diags_array(self.draws)

    def affinities(self, first: Array, second: Array, other: Family) -> Array:
        shares = -self.draws * np.square(first - second) / 8
        if not self.is_simple:
            shares[..., self.noisy :] = _noiseless(first, second)[..., self.noisy :]
        return np.asarray(shares)

    def separation(self, program: ProgramBuilder, first: Linear, second: Linear, scaling: Scaling) -> Separation:
        cost, difference = program.variable(), (first - second) * (scaling.sensitivities / scaling.level)
        rows = program.rotated(cost, 1.0, difference[: self.noisy] / 8**0.5)
        if not self.is_simple:
            program.zero(difference[self.noisy :])
        return Separation(cost * scaling.level, lambda outcome: -outcome.dual(rows)[2:] * scaling.units / 2**0.5)

    def best_weights(self, first: Array, second: Array) -> Array:
        return np.asarray((first - second) / 2)

    def hessian_factors(self, first: Array, second: Array, moves: Array, other_moves: Array) -> Array:
        return np.asarray(np.concatenate([moves, -other_moves], axis=-1) * (np.sqrt(self.draws) / 2)[:, None])


def _noiseless(first: Array, second: Array) -> Array:
    return np.where(np.abs(first - second) <= _SAME * np.maximum(np.abs(first), np.abs(second)), 0.0, -np.inf)


@dataclass(frozen=True, eq=False)
class UnknownNoise(GaussianFamily):
    """The parameters are the means, then the variances or the whole covariance."""

    is_diagonal: bool

    def _squares(self, values: Array) -> Array:
        return np.asarray(values**2 if self.is_diagonal else np.outer(values, values).ravel())

    def scaling(self, near: Array, spread: Array, level: float) -> Scaling:
        size = self.size
        variances = np.maximum(near[size:], 1e-6 * spread[size:])[:: 1 if self.is_diagonal else size + 1]
        units = np.sqrt(level / self.draws / variances)
        return Scaling(level, near, units, np.concatenate([units * self.draws, self._squares(units * self.draws**0.5)]))

    def cones(self) -> tuple[Cones, ...]:
        size = self.size
        return (Cones(Kind.SECOND_ORDER, 3, size) if self.is_diagonal else Cones(Kind.SEMIDEFINITE, size + 1, 1),)

    def bound(self, program: ProgramBuilder, weights: Linear, scale: Linear, scaling: Scaling) -> Moment:
        if self.is_diagonal:
            squares = program.variable(self.size)
            program.rotated(squares, Linear.of(scale, self.size), weights / scaling.units)
        else:
            squares = program.symmetric(self.size)
            program.semidefinite(symmetric_blocks(squares, weights / scaling.units, scale))
        return Moment(stack(weights * self.draws, squares * (scaling.sensitivities[self.size :] / 2)), Linear.of(0.0))

    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        squares = self._squares(weights * self.draws**0.5)
        return np.concatenate([self.draws * weights, squares / (2 * scale)]), np.zeros(())

    def slope(self, weights: Array, scale: float, free: Array) -> sp.sparray:
        column, eye = self.draws * weights / scale, sp.eye_array(self.size)
        if self.is_diagonal:
            return sp.vstack([sp.diags_array(self.draws), sp.diags_array(column)])
        return sp.vstack(
            [sp.diags_array(self.draws), (sp.kron(column[:, None], eye) + sp.kron(eye, column[:, None])) / 2]
        )

    def affinities(self, first: Array, second: Array, other: Family) -> Array:
        size = self.size
        shape = (size,) if self.is_diagonal else (size, size)
        members = [(member[:size], member[size:].reshape(shape)) for member in (first, second)]
        return np.asarray(self.draws * normal_affinities(*members[0], *members[1], self.is_subgaussian))


def common_axes(noise: Array, other_noise: Array) -> Array:
    """Rows along which two covariances are both diagonal, and sum to 1 or to 0."""
    total = noise + other_noise
    if not any(np.triu(each, 1).any() for each in (noise, other_noise)):
        return np.diag(1 / np.sqrt(np.where(np.diag(total) > 0, np.diag(total), 1.0)))
    white, exact = map(dense, whitening_maps(total))
    return np.vstack([np.linalg.eigh(white @ noise @ white.T)[1].T @ white, exact])


def normal_affinities(mean: Array, noise: Array, other_mean: Array, other_noise: Array, may_shrink: bool) -> Array:
    """Shares of the log-affinity, one an entry. With `may_shrink`, a member with less noise may stand in for either."""
    if noise.ndim == 2:
        axes = common_axes(noise, other_noise)
        terms = np.abs(axes) @ (np.abs(mean) + np.abs(other_mean))
        spreads = np.square(np.abs(axes) @ np.sqrt(np.abs(np.diag(noise + other_noise))))
        mean, other_mean = axes @ mean, axes @ other_mean
        noise, other_noise = (np.einsum("ij,ij->i", axes @ each, axes) for each in (noise, other_noise))
        # Along an axis without noise, rounding must not tell the two apart.
        is_silent = noise + other_noise <= 1e-15 * spreads
        other_mean = np.where(is_silent & (np.abs(mean - other_mean) <= _SAME * terms), mean, other_mean)
        noise, other_noise = noise * ~is_silent, other_noise * ~is_silent
    noise, other_noise = np.maximum(noise, 0.0), np.maximum(other_noise, 0.0)
    total, squares = noise + other_noise, np.square(mean - other_mean)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = -squares / (4 * total) + np.log1p(-np.square((noise - other_noise) / total)) / 4
        if may_shrink:
            shares = np.fmax(shares, np.where(squares > 0, -squares / (8 * np.minimum(noise, other_noise)), 0.0))
    return np.where(total > 0, shares, _noiseless(mean, other_mean))
