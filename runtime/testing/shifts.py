"""Shifts that share the risk fairly among many pairwise detectors.

With balanced detectors of log-risks L_ij, accept piece i if phi_ij > s_j - s_i against every rival j. For any shifts s,
the error under i is at most the sum over j of tail(L_ij + s_j - s_i). In general the tail is exp, and the best shifts
are the logarithm of the leading eigenvector of exp(L).

A normal detector with E exp(-phi) <= exp(x) has mean at least var / 2 - x, so its tail is Q(sqrt(-2 x)).
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import log_ndtr

from infsup.model.operators import Array

_DENSE_SIDE = 1200
_BALANCING_STEPS = 60
_ROUNDING = 8 * float(np.finfo(float).eps)
MOST_REPEATS = 2**62


class Shifted(NamedTuple):
    """`log_detector_risk` is the exponential bound, which the `shifts` meet or beat."""

    shifts: Array
    log_risk: float
    log_detector_risk: float


class _Rivalries:
    """Each pair from both of its sides, grouped by the piece that errs."""

    def __init__(self, pairs: Array, log_risks: Array, pieces: int) -> None:
        order = np.argsort(pairs.T.ravel(), kind="stable")
        self.own, self.rival = pairs.T.ravel()[order], pairs[:, ::-1].T.ravel()[order]
        self.log_risks, self.pieces = np.tile(log_risks, 2)[order], pieces
        self.starts = np.flatnonzero(np.diff(self.own, prepend=-1))
        self.groups = np.cumsum(np.diff(self.own, prepend=-1) > 0) - 1

    def exponents(self, shifts: Array) -> Array:
        exponents = self.log_risks + (shifts[self.rival] - shifts[self.own])
        return np.asarray(exponents + _ROUNDING * np.abs(exponents))

    def sums(self, logs: Array) -> Array:
        largest = np.maximum.reduceat(logs, self.starts)
        return np.asarray(largest + np.log(np.add.reduceat(np.exp(logs - largest[self.groups]), self.starts)))

    def perron(self) -> Array:
        """The eigenvector itself may have zeros. This one is positive, and loses a share of 1e-9."""
        entries = np.exp(self.log_risks - self.log_risks.max())
        matrix = sp.csc_array((entries, (self.own, self.rival)), shape=(self.pieces, self.pieces))
        if self.pieces <= _DENSE_SIDE:
            largest = np.linalg.eigvalsh(dense := matrix.toarray())[-1]
            vector = np.linalg.solve((1 + 1e-9) * largest * np.eye(self.pieces) - dense, np.ones(self.pieces))
        else:
            from scipy.sparse.linalg import eigsh, spsolve

            largest = eigsh(matrix, 1, which="LA", v0=np.ones(self.pieces), return_eigenvectors=False)[0]
            vector = spsolve(
                (1 + 1e-9) * largest * sp.eye_array(self.pieces, format="csc") - matrix, np.ones(self.pieces)
            )
        return np.asarray(np.log(np.maximum(vector, 1 / (2 * largest)) / np.abs(vector).max()))

    def normal(self, shifts: Array) -> tuple[float, Array]:
        """The log-risk with normal tails, and a step towards equal errors."""
        exponents = self.exponents(shifts)
        depths = np.sqrt(-2 * np.minimum(exponents, -1e-300))
        tails = np.where(exponents < 0, log_ndtr(-depths) * (1 - _ROUNDING), exponents)
        errors = self.sums(tails)
        shares = np.exp(tails - errors[self.groups])
        slopes = np.where(exponents < 0, (1 + np.sqrt(1 + 2.6 / np.maximum(depths, 1e-3) ** 2)) / 2, 1.0)
        by_piece, step = np.zeros(self.pieces), np.zeros(self.pieces)
        by_piece[self.own[self.starts]] = errors
        # A piece far safer than the worst is left alone, so that it does not give its safety away for nothing.
        wanted = np.maximum(np.add.reduceat(shares * by_piece[self.rival], self.starts), errors - 20)
        step[self.own[self.starts]] = (errors - wanted) / np.add.reduceat(shares * slopes, self.starts) / 4
        return float(errors.max()), step


def best_shifts(pairs: Array, log_risks: Array, pieces: int, is_normal: bool = False) -> Shifted:
    """`pairs` has one row for each pair of pieces that are not close. Without any, no error is possible."""
    unshifted = np.zeros(pieces)
    if not len(pairs):
        return Shifted(unshifted, -math.inf, -math.inf)
    rivalries = _Rivalries(pairs, log_risks, pieces)
    starts = [unshifted] if len(pairs) == 1 else [unshifted, rivalries.perron()]
    bounds = [float(rivalries.sums(rivalries.exponents(shifts)).max()) for shifts in starts]
    best, exponential = min(zip(starts, bounds, strict=True), key=lambda found: found[1])
    log_risk = exponential
    if is_normal:
        shifts, stale = min(starts, key=lambda shifts: rivalries.normal(shifts)[0]), 0
        for _ in range(_BALANCING_STEPS if len(pairs) > 1 else 1):
            bound, step = rivalries.normal(shifts)
            stale = 0 if bound < log_risk - 1e-9 else stale + 1
            if bound < log_risk:
                best, log_risk = shifts, bound
            if stale > 3:
                break
            shifts = shifts + step
    return Shifted(best if log_risk < 0 else unshifted, min(log_risk, 0.0), min(exponential, 0.0))


def least_repeats(pairs: Array, log_risks: Array, pieces: int, risk: float, is_normal: bool = False) -> int | None:
    """The least multiple of the observations that reaches this risk, or `None` if no multiple does."""
    if not len(pairs):
        return 1
    worst, wanted = float(log_risks.max()), math.log(risk)
    enough = (math.log(np.bincount(pairs.ravel()).max()) - wanted) * (1 + 1e-9)
    if not enough < -worst * MOST_REPEATS:
        return None
    low, high = 0 if is_normal else math.floor(wanted / worst * (1 - 1e-9)), max(math.ceil(enough / -worst), 1)
    while high - low > 1:
        middle = (low + high) // 2
        if best_shifts(pairs, middle * log_risks, pieces, is_normal).log_risk <= wanted:
            high = middle
        else:
            low = middle
    return high
