"""The shortest d with M'd = r, or the shortest of those that come closest, for many r and a sparse M of any rank."""

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.compiler.memory import require
from infsup.model.operators import Matrix

_DENSE_WORK = 3e7  # rows times columns squared
_FEW_COLUMNS = 1500
_RANK_CUT = 1e-13
_FACTOR_BYTES = 1000  # for each entry of the matrix: SuperLU sets aside room for much fill


class LeastNorm:
    """Callers refine: they apply the answer, recompute the residual, and ask again."""

    def __init__(self, M: sp.sparray) -> None:
        self._matrix = M = sp.csc_array(M)
        rows, columns = M.shape
        lengths = np.sqrt(np.bincount(np.repeat(np.arange(columns), np.diff(M.indptr)), M.data**2, columns))
        self._scales = np.divide(1.0, lengths, out=np.zeros(columns), where=lengths > 0)
        self._inverse: Matrix | None = None
        if np.diff(M.indptr).max(initial=0) <= 1 or np.bincount(M.indices).max(initial=0) <= 1:
            # As in a box, the rows or the columns are orthogonal.
            shares = np.bincount(M.indices, M.data != 0, rows)[M.indices].clip(1)
            entries = M.data * np.repeat(self._scales, np.diff(M.indptr)) / shares
            self._inverse = sp.csc_array((entries, M.indices, M.indptr), shape=M.shape, copy=True)
            return
        if rows * columns * min(rows, columns) <= max(_DENSE_WORK, 30 * M.nnz * min(rows, columns)):
            require(48 * rows * columns, f"factorising a {rows:,} x {columns:,} matrix")
            self._inverse = np.linalg.pinv(M.toarray().T * self._scales[:, None], rtol=_RANK_CUT)
            return
        from scipy.sparse.linalg import aslinearoperator, splu

        scaled = M @ sp.diags_array(self._scales)
        if columns <= min(_FEW_COLUMNS, rows / 10):
            # As for the margins of a transport plan, whose sparse factors would fill in.
            values, vectors = np.linalg.eigh((scaled.T @ scaled).toarray())
            is_kept = values > 1e-6 * values[-1]
            if all(np.linalg.norm(scaled @ vector) < _RANK_CUT for vector in vectors.T[~is_kept]):
                inverse = vectors[:, is_kept] / values[is_kept] @ vectors[:, is_kept].T
                self._inverse = aslinearoperator(scaled) @ aslinearoperator(inverse)
                return
        # Unlike the normal equations, this system stays sparse beside a dense row and does not square the condition.
        require(_FACTOR_BYTES * (M.nnz + rows + columns), f"factorising a {rows:,} x {columns:,} matrix")
        system = sp.block_array([[1e-7 * sp.eye_array(rows), scaled], [scaled.T, -1e-14 * sp.eye_array(columns)]])
        # Pivoting on a long row would fill the factors, so such rows are made too small to be chosen.
        counts = np.diff((system := system.tocsr()).indptr)
        self._damping = np.where(counts > 10 * np.sqrt(counts.size), 1e-30, 1.0)
        try:
            self._factors = splu((sp.diags_array(self._damping) @ system).tocsc())
        except RuntimeError as error:
            raise (MemoryError if "alloc" in str(error).lower() else np.linalg.LinAlgError)(str(error)) from None

    def __reduce__(self) -> tuple[type, tuple[sp.sparray]]:
        return LeastNorm, (self._matrix,)  # sparse factors do not pickle

    def __call__(self, r: Array) -> Array:
        if self._inverse is not None:
            return np.asarray(self._inverse @ (self._scales * r))
        rows = self._matrix.shape[0]
        return np.asarray(
            self._factors.solve(self._damping * np.concatenate([np.zeros(rows), self._scales * r]))[:rows]
        )
