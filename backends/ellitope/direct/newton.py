"""The Newton system, in coordinates where Q = I, for the change E of Q and the change l of the multipliers:

    X E Y + Y E X + (Z E + E Z) / 2 + S(l) = top,      traces(E) - C l = room

with X = D'D and Y = A'(I + A A')^-1 A. In a union E is block diagonal, and only the diagonal blocks are equations.

No basis diagonalises X, Y and Z at once, but one comes near. Where X and Y are small the operator is nearly Z, a
multiple of I, and wants orthogonal vectors; elsewhere it wants those that diagonalise X and Y. Conjugate gradients are
preconditioned by its diagonal in that basis, with the second equation kept exactly through a Schur complement.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from infsup.backends.conic import Array
from infsup.backends.ellitope.direct.dense import cholesky_solve, common_basis, eigenbasis, nudged_cholesky
from infsup.backends.ellitope.direct.limits import Reply
from infsup.backends.ellitope.direct.schur import Pencil

_MOST_STEPS = {"float32": 200, "float64": 2000}


class Accuracy(NamedTuple):
    """Bounds on the squared residual: in the preconditioner's norm, as a part of the first such, and plainly."""

    energy: float
    reduction: float
    plain: float = np.inf


class Frame(NamedTuple):
    """One piece in its basis."""

    columns: slice  # among the unknowns of all pieces
    entries: slice  # among the multipliers of all pieces
    basis: Array
    dual_basis: Array
    pencil: Pencil
    Z: Array


def newton_basis(X: Array, Y: Array, Z: Array, work: DTypeLike) -> tuple[Array, Array]:
    """Unit vectors in which the operator is nearly diagonal, and the dual basis."""
    mu = Z.trace() / len(Z)
    balance = np.sqrt(mu * (Y.trace() + 1e-30) / (2 * X.trace() + 1e-12 * mu))
    sizes, vectors = eigenbasis((X * (2 * balance / mu) + Y / balance).astype(work))
    small, large = np.split(vectors, [sizes.searchsorted(np.sqrt(sizes.mean()))], axis=1)
    if large.shape[1] < 2:
        return vectors, vectors
    first, second = large.T @ (X + Z / (2 * balance)) @ large, large.T @ Y @ large
    basis, dual = common_basis(first, second + balance * np.eye(len(second)))
    return np.hstack([small, large @ basis]), np.hstack([small, large @ dual])


class NewtonSystem:
    """Matrices are taken in the frames' bases and laid end to end. Each solve starts from the last one's result."""

    def __init__(self, frames: Sequence[Frame], D: Array, seen: Array, compliance: Array) -> None:
        self.frames, self.compliance, self.steps = frames, compliance, 0
        D, seen = (_joined([M[:, frame.columns] @ frame.basis for frame in frames], axis=1) for M in (D, seen))
        self.X, self.Y = D.T @ D, seen.T @ seen
        self.halved_Z = [frame.basis.T @ frame.Z @ frame.basis / 2 for frame in frames]
        self.identities = [frame.basis.T @ frame.basis for frame in frames]
        self.metrics = [frame.dual_basis.T @ frame.dual_basis for frame in frames]
        ends = np.cumsum([frame.Z.size for frame in frames]).tolist()
        self.places = [slice(end - frame.Z.size, end) for frame, end in zip(frames, ends, strict=True)]

        complement, kernels = compliance.copy(), []
        for frame, Z in zip(frames, self.halved_Z, strict=True):
            half = np.outer(self.X.diagonal()[frame.columns], self.Y.diagonal()[frame.columns]) + Z.diagonal()
            kernel, own = frame.pencil.schur(1 / (half + half.T).astype(float))
            complement[frame.entries, frame.entries] += own
            kernels.append(kernel.astype(Z.dtype).ravel())
        self.kernel, self.factor = _joined(kernels), nudged_cholesky(complement)

        self.E, self.top = np.zeros_like(self.kernel), np.zeros_like(self.kernel)
        self.multipliers, self.used = np.zeros(len(compliance)), np.zeros(len(compliance))

    def _into_basis(self, matrices: Sequence[Array]) -> Array:
        """The symmetric parts of right-hand sides."""
        moved = [frame.basis.T @ matrix @ frame.basis for frame, matrix in zip(self.frames, matrices, strict=True)]
        return _joined([(matrix + matrix.T).ravel() for matrix in moved]) / 2

    def changes(self) -> list[Array]:
        """E, for each piece, out of the basis."""
        moved = [frame.basis @ E @ frame.basis.T for frame, E in zip(self.frames, self._split(self.E), strict=True)]
        return [(E + E.T) / 2 for E in moved]

    def _combine(self, multipliers: Array) -> Array:
        return _joined([frame.pencil.combine(multipliers[frame.entries]).ravel() for frame in self.frames])

    def solve(self, tops: Sequence[Array], room: Array, accuracy: Accuracy) -> Reply:
        """E is left for `changes` to give."""
        C, kernel, top = self.compliance, self.kernel, self._into_basis(tops)
        # The first step meets the second equation, and the later ones keep it.
        residual = top - self.top
        change = self._project(residual, room + C @ self.multipliers - self.used)
        residual -= self._combine(change)
        E, multipliers = kernel * residual, self.multipliers + change
        enough = min(accuracy.energy, accuracy.reduction * (E @ residual + change @ C @ change))
        residual -= self._apply(E)

        along, lead, combined, previous = np.zeros_like(E), np.zeros_like(change), np.zeros_like(E), np.inf
        for left in reversed(range(_MOST_STEPS[kernel.dtype.name])):
            self.steps += 1
            change = self._project(residual, 0.0)
            explained = self._combine(change)
            rest = residual - explained
            guess = kernel * rest
            energy = float(guess @ rest + change @ C @ change)
            if not (left and energy > 0) or (energy <= enough and self._is_within(rest, accuracy.plain)):
                break
            carry, previous = energy / previous, energy
            along, lead, combined = guess + carry * along, change + carry * lead, explained + carry * combined
            image = self._apply(along)
            step = float(energy / (along @ image + lead @ C @ lead))
            E += step * along
            multipliers += step * lead
            residual -= step * (image + combined)
        # What multipliers can explain of the last residual is better left to centrality than to feasibility.
        self.E, self.top = self.E + E, top - rest
        self.used, self.multipliers = room + C @ multipliers, multipliers + change
        return Reply(self.multipliers, multipliers, self.used)

    def _is_within(self, residual: Array, bound: float) -> bool:
        """Whether the squared norm is, out of the basis, which may be far from orthogonal."""
        products = (metric @ part for metric, part in zip(self.metrics, self._split(residual), strict=True))
        return bound == np.inf or sum(np.einsum("ij,ji->", product, product) for product in products) <= bound

    def _project(self, residual: Array, room: Array | float) -> Array:
        parts = zip(self.frames, self._split(self.kernel * residual), strict=True)
        return cholesky_solve(self.factor, _joined([frame.pencil.traces(E) for frame, E in parts]) - room)

    def _apply(self, flat: Array) -> Array:
        changes, images = self._split(flat), []
        EY = _joined([E @ self.Y[frame.columns] for frame, E in zip(self.frames, changes, strict=True)])
        for frame, E, Z, identity in zip(self.frames, changes, self.halved_Z, self.identities, strict=True):
            half = self.X[frame.columns] @ EY[:, frame.columns]
            half += Z @ E @ identity
            images.append((half + half.T).ravel())
        return _joined(images)

    def _split(self, flat: Array) -> list[Array]:
        return [flat[place].reshape(frame.Z.shape) for frame, place in zip(self.frames, self.places, strict=True)]


def _joined(parts: list[Array], axis: int = 0) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
