"""LAPACK without the checks and copies that, at n = 64, cost as much as the arithmetic."""

import numpy as np
from scipy.linalg import blas, lapack

from infsup.backends.conic import Array


def is_positive_definite(scratch: Array) -> bool:
    """The symmetric argument is overwritten."""
    factorise = lapack.spotrf if scratch.dtype == np.float32 else lapack.dpotrf
    factor, failure = factorise(scratch.T, lower=True, clean=False, overwrite_a=True)
    return bool(not failure and np.isfinite(factor[-1, -1]))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix."""
    factor, failure = lapack.dpotrf(matrix.T, lower=True)
    if failure or not np.isfinite(factor[-1, -1]):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return np.asarray(factor)


def nudged_cholesky(matrix: Array) -> Array:
    """The same for a matrix that rounding may have left indefinite."""
    for nudge in (0.0, 1e-15, 1e-13, 1e-11, 1e-9):
        nudged = matrix + np.diag(nudge * matrix.diagonal()) if nudge else matrix
        factor, failure = lapack.dpotrf(nudged.T, lower=True)
        if not failure:
            return np.asarray(factor)
    raise np.linalg.LinAlgError("the matrix is not positive semidefinite")


def cholesky_solve(factor: Array, vector: Array) -> Array:
    return np.asarray(blas.dtrsv(factor, blas.dtrsv(factor, vector, lower=True), lower=True, trans=1))


def solve_upper(R: Array, matrix: Array, transposed: bool = False) -> Array:
    """R, or its transpose, inverted and applied on the left."""
    return np.asarray(blas.dtrsm(1.0, R, matrix.T, side=1, trans_a=not transposed).T)


def ridge_root(matrix: Array) -> Array:
    """The upper triangular R with R'R = I + M M', without squaring the condition number."""
    side = len(matrix)
    return np.asarray(lapack.dtpqrt(0, min(side, max(8, side // 16), 32), np.eye(side).T, matrix.T)[0])


def eigenbasis(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors in the matrix's own precision, where NumPy always works in double."""
    if matrix.dtype != np.float32:
        return np.linalg.eigh(matrix)
    values, vectors, failure = lapack.ssyevd(matrix.T, lower=True)
    if failure:
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    return values, vectors.astype(float)


def common_basis(first: Array, second: Array) -> tuple[Array, Array]:
    """Unit vectors that diagonalise two symmetric matrices, the second positive definite; and the dual basis."""
    factor = cholesky(second)
    vectors = np.linalg.eigh(lapack.dsygst(first.T, factor, lower=True)[0])[1]
    basis = blas.dtrsm(1.0, factor, vectors.T, side=1, lower=True).T
    lengths = np.sqrt(np.einsum("ij,ij->j", basis, basis))
    return basis / lengths, factor @ vectors * lengths


def largest_ratio(first: Array, second: Array) -> float:
    """The least d with `first <= d * second`, where the second matrix is positive definite."""
    reduced = lapack.dsygst(first.T, nudged_cholesky(second), lower=True)[0]
    return float(np.linalg.eigvalsh(reduced)[-1])
