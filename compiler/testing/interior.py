"""An interior-point method for the two closest members of many pairs of sets, with Mehrotra's corrector.

Arrays have a leading axis for the two sides, and then one for the pairs. Every iterate is strictly inside its set.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array
from infsup.compiler.schemes.product import Product

_ITERATIONS = 60
_GAP = 1e-8


class Bodies(NamedTuple):
    """The parameters `origin + matrix @ y`, where `G y <= b` and `offsets - U y` lies in the balls."""

    origin: Array
    matrix: Array
    G: Array
    b: Array
    U: Array
    offsets: Array
    members: Array  # one row a ball, marking its rows of U
    radii: Array

    @property
    def rows(self) -> int:
        return int(self.origin.shape[-1] + self.b.shape[-1] + self.offsets.shape[-1])

    @staticmethod
    def stacked(bodies: Sequence[Bodies]) -> Bodies:
        """Padded to one size, with variables that do nothing and constraints that always hold."""
        fields = []
        for name, arrays in zip(Bodies._fields, zip(*bodies, strict=True), strict=True):
            shape = np.max([array.shape for array in arrays], axis=0)
            field = np.full((len(arrays), *shape), 1.0 * (name in ("b", "radii")))
            for padded, array in zip(field, arrays, strict=True):
                padded[tuple(map(slice, array.shape))] = array
            fields.append(field)
        return Bodies(*fields)

    def take(self, index: Array | tuple[slice, Array]) -> Bodies:
        return Bodies(*(field[index] for field in self))


def times(matrices: Array, vectors: Array) -> Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def times_transposed(matrices: Array, vectors: Array) -> Array:
    return np.asarray((vectors[..., None, :] @ matrices)[..., 0, :])


def closest_members(product: Product, bodies: Bodies, iterations: int | None) -> tuple[Array, Array, Array, Array]:
    """The points y, the multipliers z of G and w of U, and whether each pair converged."""
    pairs, linear = bodies.b.shape[1:]
    y = np.zeros((2, pairs, bodies.G.shape[-1]))
    first_cost = -product.affinities(*bodies.origin).sum(axis=-1)
    slacks = _constraints(bodies, y)[0]
    z = first_cost[:, None] / slacks / max(slacks.shape[-1], 1)
    has_converged = first_cost == 0
    going = np.flatnonzero(~has_converged)
    active = bodies.take((slice(None), going))
    for _ in range(iterations or _ITERATIONS):
        if not going.size:
            break
        try:
            y[:, going], z[:, going], is_done = _step(product, active, y[:, going], z[:, going], first_cost[going])
        except np.linalg.LinAlgError:
            break
        has_converged[going] = is_done
        if is_done.any():
            going, active = going[~is_done], active.take((slice(None), ~is_done))
    pulls = times_transposed(bodies.members, z[..., linear:] / bodies.radii)
    return y, z[..., :linear], -pulls * (bodies.offsets - times(bodies.U, y)), has_converged


def _constraints(bodies: Bodies, y: Array) -> tuple[Array, Array]:
    """The slacks, and minus their gradients. A ball's slack is (radius^2 - length^2) / (2 radius)."""
    slacks = bodies.b - times(bodies.G, y)
    if not bodies.radii.size:
        return slacks, bodies.G
    arms = bodies.offsets - times(bodies.U, y)
    room = (bodies.radii - times(bodies.members, arms * arms) / bodies.radii) / 2
    normals = -(bodies.members * arms[..., None, :]) @ bodies.U / bodies.radii[..., None]
    return np.concatenate([slacks, room], axis=-1), np.concatenate([bodies.G, normals], axis=-2)


def _step(product: Product, bodies: Bodies, y: Array, z: Array, first_cost: Array) -> tuple[Array, Array, Array]:
    """The next iterate, and the pairs that are finished, which stay where they are."""
    _, pairs, size = y.shape
    linear, count = bodies.b.shape[-1], max(2 * z.shape[-1], 1)
    members = bodies.origin + times(bodies.matrix, y)
    cost = -product.affinities(*members).sum(axis=-1)
    weights, factors = product.best_weights(*members), product.hessian_factors(*members, *bodies.matrix)
    signed = np.stack([-weights, weights])
    gradient = -times_transposed(bodies.matrix, product.numbers(signed, 1.0, product.touching(signed, members))[0]) / 2
    slacks, normals = _constraints(bodies, y)
    gap = (slacks * z).sum(axis=(0, 2))
    residual = np.abs(gradient + times_transposed(normals, z))
    is_stationary = residual.max(axis=(0, 2), initial=0.0) <= _GAP / 10 * np.abs(gradient).max(axis=(0, 2), initial=0.0)
    is_done = (gap <= _GAP * cost) & is_stationary | (gap <= 1e-5 * _GAP * cost) | ~(cost > 1e-30 * first_cost)

    own = normals.mT @ (normals * (z / slacks)[..., None])
    if bodies.radii.size:
        own += bodies.U.mT @ (bodies.U * times_transposed(bodies.members, z[..., linear:] / bodies.radii)[..., None])
    hessian = factors.mT @ factors
    hessian[:, :size, :size] += own[0]
    hessian[:, size:, size:] += own[1]
    diagonal = np.einsum("...ii->...i", hessian)
    diagonal += 1e-14 * diagonal + (diagonal == 0)
    is_done |= ~np.isfinite(diagonal).all(axis=-1)
    hessian[is_done] = np.eye(2 * size)

    def newton(wanted: Array) -> tuple[Array, Array, Array, Array]:
        """Towards `slacks * z = wanted`: the moves, and the longest step that stays inside."""
        right = -gradient - times_transposed(normals, wanted / slacks)
        move = (
            np.linalg.solve(hessian, np.concatenate(right, axis=-1)[..., None]).reshape(pairs, 2, size).swapaxes(0, 1)
        )
        closing = times(normals, move)
        pull = (wanted + z * closing) / slacks - z
        rates = np.maximum(closing / slacks, -pull / z)
        if bodies.radii.size:
            bend = times(bodies.members, np.square(times(bodies.U, move))) / bodies.radii / slacks[..., linear:]
            along = (closing / slacks)[..., linear:]
            rates[..., linear:] = np.maximum(rates[..., linear:], (along + np.sqrt(along**2 + 2 * bend)) / 2)
        return move, closing, pull, 1 / rates.max(axis=(0, 2), initial=1e-3)

    _, closing, pull, longest = newton(np.zeros_like(z))
    length = np.minimum(longest, 1.0)[:, None]
    predicted = ((slacks - length * closing) * (z + length * pull)).sum(axis=(0, 2))
    centring = np.clip(np.nan_to_num(predicted / gap) ** 2, 1e-3, 1.0)
    move, _, pull, longest = newton((centring * gap / count)[:, None] + length * closing * pull)
    length = np.minimum((0.9 if bodies.radii.size else 0.99) * longest, 1.0)[:, None]
    is_done |= ~np.isfinite(move).all(axis=(0, 2))
    stays = is_done[:, None]
    return np.where(stays, y, y + length * move), np.where(stays, z, z + length * pull), is_done
