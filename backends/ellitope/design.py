"""The data of an ellitope design, its answer, and the bound that a prior gives on its value.

For any priors Q_j that respect their sets, the value is at least the Bayes risk

    min over H of  |H|^2 + sum of Tr((B_j - H'A_j) Q_j (B_j - H'A_j)').
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.ellitope.budgets import Ball, Budget, boxed, gauge
from infsup.backends.ellitope.forms import Forms, Multipliers, Prior
from infsup.backends.protocol import Status


class Piece(NamedTuple):
    A: Array  # m x n
    B: Array  # k x n
    forms: Forms


@dataclass(frozen=True, eq=False)
class Diagonals:
    """`a` and `b` are the diagonals of A and B. Row k of `forms` is the diagonal of S_k; no column is zero."""

    a: Array
    b: Array
    forms: sp.csr_array
    budgets: tuple[Budget, ...] = ()

    def bayes_risk(self, variances: Array) -> float:
        return float(np.sum(self.b**2 * variances / (1 + self.a**2 * variances)))

    def dual_bound(self, prior: Prior) -> float:
        """The Bayes risk of the prior, scaled until it just fits; `t` is taken to lie in each conic budget."""
        used = gauge(self.budgets, self.forms @ prior.V**2, prior.t)
        return self.bayes_risk(prior.V**2 / used) if 0 < used < np.inf else 0.0


@dataclass(frozen=True, eq=False)
class Answer:
    """A solver's proposal, with multipliers and a prior for each piece. In a separable design H and V are diagonals."""

    status: Status
    H: Array  # m x k
    multipliers: tuple[Multipliers, ...]
    priors: tuple[Prior, ...]
    objective: float  # the solver's own claim, which proves nothing
    iterations: int


def nothing_to_estimate(H: Array, multipliers: Sequence[Multipliers], factors: Sequence[Array]) -> Answer:
    """The answer that is all zeros. Its priors have no share, and so need no point of T."""
    priors = tuple(Prior(V, np.zeros(own.scalars.size), share=0.0) for V, own in zip(factors, multipliers, strict=True))
    return Answer(Status.SOLVED, H, tuple(multipliers), priors, 0.0, 0)


def bayes_risk(observed: Array, wanted: Array) -> float:
    """The least mean squared error in `wanted @ x` from `observed @ x` plus white noise, for a white x."""
    n = observed.shape[1]
    if not wanted.size:
        return 0.0
    if n > 2 * (len(observed) + len(wanted)):  # as in a union of many pieces: only the span of the rows matters
        rotated = np.asarray(np.linalg.qr(np.vstack([observed, wanted]).T, mode="r")).T
        return bayes_risk(*np.split(rotated, [len(observed)]))
    # R'R = I + observed'observed, without squaring the condition number.
    R = np.linalg.qr(np.vstack([observed, np.eye(n)]), mode="r")
    return float(np.sum(la.solve_triangular(R, wanted.T, trans="T", check_finite=False) ** 2))


def dual_bound(pieces: Sequence[Piece], priors: Sequence[Prior]) -> float:
    """A lower bound on the design's value: the Bayes risk of the priors, scaled together until they just fit.

    Boxes and balls are checked here. The point `t` is taken to lie in each conic budget.
    """
    pairs = list(zip(pieces, priors, strict=True))
    used = sum(gauge(piece.forms.budgets, piece.forms.traces(prior.V), prior.t) for piece, prior in pairs)
    if not 0 < used < np.inf:
        return 0.0
    observed = np.hstack([piece.A @ prior.V for piece, prior in pairs]) / np.sqrt(used)
    return bayes_risk(observed, np.hstack([piece.B @ prior.V for piece, prior in pairs]) / np.sqrt(used))


def fitted(
    budgets: Sequence[tuple[Budget, ...]], traces: Sequence[Array], priors: Sequence[Prior]
) -> tuple[Prior, ...]:
    """The priors, whose traces are given, scaled together until they just fit, each with the share that it needs."""
    used = [gauge(own, needed, prior.t) for own, needed, prior in zip(budgets, traces, priors, strict=True)]
    found = []
    for own, needed, prior, share in zip(budgets, traces, priors, used, strict=True):
        t = prior.t.copy()
        t[boxed(own, t.size)] = 1.0
        for ball in (budget for budget in own if isinstance(budget, Ball)):
            t[ball.groups] = needed[ball.groups] / share
        found.append(Prior(prior.V / np.sqrt(sum(used)), t, prior.auxiliary, share / sum(used)))
    return tuple(found)


def compressed(pieces: Sequence[Piece], graded: bool = False) -> tuple[tuple[Piece, ...], Callable[[Array], Array]]:
    """The same design with no more observations or outputs than unknowns, and the way back for H.

    If `graded`, the observations are rotated in any case, so that the precise ones do not drown the rest in rounding.
    """
    left, observed = _short([piece.A for piece in pieces], graded)
    right, wanted = _short([piece.B for piece in pieces], False)

    def expand(H: Array) -> Array:
        H = H if left is None else left @ H
        return H if right is None else H @ right.T

    return tuple(Piece(A, B, piece.forms) for A, B, piece in zip(observed, wanted, pieces, strict=True)), expand


def _short(matrices: list[Array], always: bool) -> tuple[Array | None, list[Array]]:
    widths = np.cumsum([matrix.shape[1] for matrix in matrices])
    if not len(matrices[0]) and always:
        return np.zeros((0, 1)), [np.zeros((1, matrix.shape[1])) for matrix in matrices]
    if len(matrices[0]) <= widths[-1] and not always:
        return None, matrices
    # Householder's method keeps small rows accurate beside huge ones if the huge ones come first.
    joined = np.hstack(matrices)
    order = np.argsort(-np.abs(joined).max(axis=1, initial=0.0))
    basis, short, columns = la.qr(joined[order], mode="economic", pivoting=True, check_finite=False)
    return basis[np.argsort(order)], np.split(short[:, np.argsort(columns)], widths[:-1], axis=1)
