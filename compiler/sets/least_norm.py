"""The shortest d with M'd = r, or the shortest of those that come closest, for many r and a sparse M of any rank."""

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.compiler.memory import require
from infsup.compiler.sets.units import reciprocal
from infsup.model.operators import Matrix

_DENSE_WORK = 3e7  # rows times columns squared
_RANK_CUT = 1e-13
_FACTOR_BYTES = 1000  # for each entry of the matrix: SuperLU sets aside room for much fill


class LeastNorm:
    """Callers refine: they apply the answer, recompute the residual, and ask again."""

    def __init__(self, M: sp.sparray) -> None:
        self._matrix = M = sp.csc_array(M)
        rows, columns = M.shape
        lengths = np.sqrt(np.bincount(np.repeat(np.arange(columns), np.diff(M.indptr)), M.data**2, columns))
        self._scales = reciprocal(lengths)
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
        from scipy.sparse.csgraph import connected_components
        from scipy.sparse.linalg import splu

        scaled = M @ sp.diags_array(self._scales)
        # Unlike the normal equations, this system stays sparse beside a dense row and does not square the condition.
        require(_FACTOR_BYTES * (M.nnz + rows + columns), f"factorising a {rows:,} x {columns:,} matrix")
        system = sp.block_array([[1e-7 * sp.eye_array(rows), scaled], [scaled.T, -1e-14 * sp.eye_array(columns)]])
        # Pivoting on a long row would fill the factors, so such rows are made too small to be chosen.
        counts = np.diff((system := system.tocsr()).indptr)
        longest, is_short = 10 * np.sqrt(counts.size), counts <= 6
        self._order, is_long = np.arange(counts.size), counts > longest
        # A transport plan is many tiny pieces, tied by margins that SuperLU would take too early. They go last.
        is_plan = 20 < (~is_short).sum() < longest / 2 and np.median(counts[~is_short]) > 20
        if is_plan := is_plan and np.bincount(connected_components(system[is_short][:, is_short])[1]).max() <= 2:
            self._order, is_long = np.argsort(~is_short, kind="stable"), ~is_short
            system = system - sp.diags_array(1e-7 * (np.arange(counts.size) >= rows))  # the margins are dependent
        self._damping = np.where(is_long, 1e-30, 1.0)
        try:
            damped = (sp.diags_array(self._damping) @ system)[self._order][:, self._order]
            self._factors = splu(damped.tocsc(), "NATURAL" if is_plan else "COLAMD")
        except RuntimeError as error:
            raise (MemoryError if "alloc" in str(error).lower() else np.linalg.LinAlgError)(str(error)) from None

    def __reduce__(self) -> tuple[type, tuple[sp.sparray]]:
        return LeastNorm, (self._matrix,)  # sparse factors do not pickle

    def __call__(self, r: Array) -> Array:
        if self._inverse is not None:
            return np.asarray(self._inverse @ (self._scales * r))
        rows = self._matrix.shape[0]
        wanted = self._damping * np.concatenate([np.zeros(rows), self._scales * r])
        wanted[self._order] = self._factors.solve(wanted[self._order])
        return np.asarray(wanted[:rows])
