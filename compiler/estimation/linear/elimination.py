"""Remove free directions and noiseless rows from a design, by subtracting rows from each other.

Along lines L the estimate must be unbiased. With P the pseudo-inverse of A L, the weights are B L P + H (I - A L P)
for any H, and the variances of the two parts add. Noiseless rows go first, since they cost nothing.
"""

from typing import NamedTuple

import numpy as np

from infsup.compiler.sets.units import reciprocal
from infsup.model.operators import Array

_INVISIBLE = 1e-12  # of the terms that make it up: a smaller slope is rounding
_UNWANTED = 1e-11


class Seen(NamedTuple):
    """Some rows on the region's columns and on its lines, and the scale of the rounding on the lines."""

    columns: Array
    lines: Array
    sizes: Array

    def less(self, coefficients: Array, other: "Seen") -> "Seen":
        sizes = self.sizes + np.abs(coefficients) @ other.sizes
        return Seen(self.columns - coefficients @ other.columns, self.lines - coefficients @ other.lines, sizes)


class Unseen(Exception):
    """The target moves along `lines @ mixture`, and the observations do not."""

    def __init__(self, mixture: Array) -> None:
        self.mixture = mixture


class Reduced:
    """The bias on the columns is `wanted - H @ noisy - G @ exact`. The rows of `exact` are orthonormal.

    The weights on the noisy rows are `forced + H (I - taken taken')`.
    """

    def __init__(self, wanted: Seen, noisy: Seen, exact: Seen, exact_sizes: Array, ones: Array) -> None:
        k, m, count = len(wanted.columns), len(noisy.columns), len(exact.columns)
        self.forced, self.taken = np.zeros((k, m)), np.zeros((m, 0))
        self._by_lines = np.zeros((k, count)), np.zeros((m, count)), np.zeros((count, 0)), np.zeros((0, count))
        if wanted.lines.size:
            _check_identified(wanted, noisy, exact)
            if count:
                balance = reciprocal(exact.sizes.max(axis=1))
                inverse = _pseudo_inverse(exact.lines * balance[:, None], exact.sizes * balance[:, None])[0] * balance
                self._by_lines = wanted.lines @ inverse, noisy.lines @ inverse, exact.lines, inverse
                wanted, noisy = wanted.less(self._by_lines[0], exact), noisy.less(self._by_lines[1], exact)
                exact_sizes = exact_sizes + np.abs(exact.lines) @ (np.abs(inverse) @ exact_sizes)
                exact = exact._replace(columns=exact.columns - exact.lines @ (inverse @ exact.columns))
            inverse, self.taken = _pseudo_inverse(noisy.lines, noisy.sizes)
            self.forced = wanted.lines @ inverse
            self.forced += (wanted.lines - self.forced @ noisy.lines) @ inverse
        self.wanted, self.noisy = wanted.columns, noisy.columns
        if self.taken.size:
            self.wanted = self.wanted - self.forced @ self.noisy
            self.noisy = self.noisy - self.taken @ (self.taken.T @ self.noisy)

        # The offset is a weight on one more noiseless row.
        self.exact, self._to_exact = np.zeros((0, ones.size)), np.zeros((0, count + 1))
        if count or ones.any():
            balance = reciprocal(np.append(exact_sizes, np.linalg.norm(ones)))
            left, values, right = np.linalg.svd(np.vstack([exact.columns, ones]) * balance[:, None], False)
            is_kept = values > _INVISIBLE
            self.exact, self._to_exact = right[is_kept], (left[:, is_kept] / values[is_kept]).T * balance
        self._shares = self.wanted @ self.exact.T, self.noisy @ self.exact.T
        if self.exact.size:
            self.wanted = self.wanted - self._shares[0] @ self.exact
            self.noisy = self.noisy - self._shares[1] @ self.exact

    def restored(self, H: Array, G: Array) -> tuple[Array, Array, Array]:
        """The weights on the original noisy rows and noiseless rows, and the estimate's shift at the origin."""
        if self.taken.size:
            H = H - (H @ self.taken) @ self.taken.T
        G = (G + self._shares[0] - H @ self._shares[1]) @ self._to_exact
        H, G, shift = H + self.forced, G[:, :-1], G[:, -1]
        wanted, noisy, lines, inverse = self._by_lines
        return H, G - (G @ lines) @ inverse + wanted - H @ noisy, shift


def _check_identified(wanted: Seen, noisy: Seen, exact: Seen) -> None:
    sizes = np.vstack([noisy.sizes, exact.sizes])
    lines = np.vstack([noisy.lines, exact.lines])
    balance = reciprocal(sizes.max(axis=1, initial=0.0))[:, None]
    scales = reciprocal(np.linalg.norm(sizes * balance, axis=0))
    is_touched = scales > 0
    _, values, right = np.linalg.svd((lines * balance * scales)[:, is_touched], len(lines) < is_touched.sum())
    hidden = right[(values > _INVISIBLE).sum() :].T
    mixtures = np.zeros((scales.size, hidden.shape[1]))
    mixtures[is_touched] = hidden * scales[is_touched, None]
    moves = np.hstack([wanted.lines @ mixtures, wanted.lines[:, ~is_touched]])
    doubts = np.hstack([np.outer(wanted.sizes @ scales, np.ones(hidden.shape[1])), wanted.sizes[:, ~is_touched]])
    excess = (np.abs(moves) * reciprocal(doubts)).max(axis=0, initial=0.0)
    if excess.max(initial=0.0) > _UNWANTED:
        raise Unseen(np.hstack([mixtures, np.eye(scales.size)[:, ~is_touched]])[:, excess.argmax()])


def _pseudo_inverse(lines: Array, sizes: Array) -> tuple[Array, Array]:
    """A generalised inverse that gives the shortest weights, and an orthonormal basis of the range."""
    balance = reciprocal(sizes.max(axis=1, initial=0.0))[:, None]
    scales = reciprocal(np.linalg.norm(sizes * balance, axis=0))
    _, values, right = np.linalg.svd(lines * balance * scales, full_matrices=False)
    visible = right[values > _INVISIBLE].T * scales[:, None]
    order = np.argsort(-sizes.max(axis=1, initial=0.0), kind="stable")
    basis, triangle = np.linalg.qr((lines @ visible)[order])
    basis = basis[np.argsort(order)]
    return visible @ np.linalg.solve(triangle, basis.T), basis
