"""A frame in coordinates where its noise is white, and only in the directions in which its mean can move."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.compiler.schemes.whitening import whitening_maps
from infsup.model.affine import Affine, Space
from infsup.model.operators import Array, Explicit, Operator, dense

_LARGEST_MATRIX = 4_000_000  # entries of a mean's matrix that is searched for its range
_LARGEST_WORK = 500_000_000  # of its decomposition
_ROUNDING = 1e-13  # a smaller singular value of unit columns


@dataclass(frozen=True, eq=False)
class WhiteFrame:
    """A unit move along each of some orthogonal directions is a change of Euclidean size `stretches`, largest first.

    With `is_spanned`, the mean can move along all of them. `hardest` is a unit change of the largest stretch.
    """

    transform: Operator
    stretches: Array
    is_spanned: bool
    hardest: Array


def white_frame(mean: Affine, pattern: Array) -> WhiteFrame | None:
    """`None` if the noise is singular."""
    white, silent = whitening_maps(pattern)
    if silent.shape[0]:
        return None
    operator = Space(mean.terms).operator(mean)
    is_spanned = False
    if mean.terms and operator.entries <= _LARGEST_MATRIX:
        matrix = sp.csc_array(operator.matrix(), copy=True)
        matrix.eliminate_zeros()
        filled = np.diff(matrix.indptr)
        is_spanned = np.unique(matrix.indices[matrix.indptr[:-1][filled == 1]]).size == mean.rows
        rows, columns = mean.rows, int(np.count_nonzero(filled))
        is_small = 0 < rows * columns <= _LARGEST_MATRIX and rows * columns * min(rows, columns) <= _LARGEST_WORK
        if not is_spanned and is_small:
            # The rank is judged before whitening, which can make a real direction look like rounding.
            deviations = np.sqrt(pattern if pattern.ndim == 1 else pattern.diagonal())[:, None]
            moves = dense(matrix[:, np.flatnonzero(filled)]) / deviations
            basis, values, _ = np.linalg.svd(moves / np.abs(moves).max(axis=0), full_matrices=False)
            basis = basis[:, values > _ROUNDING * values[0]]
            if not (is_spanned := basis.shape[1] == rows):
                readers = np.asarray(white.T @ np.linalg.qr(white @ (deviations * basis))[0])
                changes = pattern @ readers if pattern.ndim == 2 else pattern[:, None] * readers
                directions, stretches, _ = np.linalg.svd(changes, full_matrices=False)
                return WhiteFrame(Explicit(readers.T), stretches, True, directions[:, 0])
    variances, hardest = axes(pattern)
    return WhiteFrame(Explicit(white), np.sqrt(np.sort(variances)[::-1]), is_spanned, hardest)


def axes(pattern: Array) -> tuple[Array, Array]:
    """The variances along the noise's principal axes, and a unit vector in which it is largest."""
    if pattern.ndim == 1:
        is_largest = pattern == pattern.max()
        return pattern, is_largest / np.sqrt(is_largest.sum())
    values, vectors = np.linalg.eigh(pattern)
    return np.maximum(values, 0.0), vectors[:, -1]
