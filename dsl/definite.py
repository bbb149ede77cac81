"""Positive semidefinite matrices: checking and factoring them.

Every judgement is made after scaling the diagonal to one, so it does not depend on the unit of any coordinate.
"""

import numpy as np
import scipy.sparse as sp

from infsup.dsl.messages import sized
from infsup.dsl.sizes import densified
from infsup.dsl.values import Term
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Matrix, diagonal, selection

_ASYMMETRY = 1e-6  # what writing a matrix to a file with seven digits can leave
_NEGATIVITY = 1e-9  # relative to the largest eigenvalue
_CLEAR_PIVOT = 1e-8  # a Cholesky pivot above this is not a zero in disguise
_EPSILON = float(np.finfo(float).eps)


def square(term: Term, size: int | None = None) -> Matrix:
    """The term as a finite square matrix. One number is a matrix of side one."""
    matrix = term.finite()
    matrix = matrix.reshape(1, 1) if matrix.shape in ((), (1,)) else matrix
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or size not in (None, matrix.shape[0]):
        hints = ["for a diagonal matrix, write `diag(v)`"] if matrix.ndim == 1 else []
        raise term.unlike("a square matrix" if size is None else f"a {sized((size, size))} matrix", *hints)
    return matrix


def is_diagonal(matrix: Matrix) -> bool:
    return bool(np.count_nonzero(matrix.data if sp.issparse(matrix) else matrix) == np.count_nonzero(matrix.diagonal()))


def nonnegative_diagonal(term: Term, matrix: Matrix) -> Array:
    entries = matrix.diagonal()
    if (np.abs(entries.imag) > _ASYMMETRY * np.abs(entries.real)).any():
        raise term.error("is not Hermitian: its diagonal is not real")
    if (entries.real < 0).any():
        place = int(np.argmin(entries.real))
        raise term.error(f"is not positive semidefinite: entry [{place}, {place}] is {entries.real[place]:g}")
    return np.asarray(entries.real)


def symmetrised(term: Term, matrix: Matrix) -> Matrix:
    """The matrix without the asymmetry of rounding. More than that is refused."""
    scales = np.sqrt(nonnegative_diagonal(term, matrix))
    gaps = sp.coo_array(matrix - matrix.conj().T)
    if (is_large := np.abs(gaps.data) > _ASYMMETRY * scales[gaps.row] * scales[gaps.col]).any():
        i, j = gaps.row[is_large][0], gaps.col[is_large][0]
        kind = "Hermitian" if np.iscomplexobj(matrix) else "symmetric"
        raise term.error(f"is not {kind}: entry [{i}, {j}] is {matrix[i, j]:g}, but [{j}, {i}] is {matrix[j, i]:g}")
    return matrix / 2 + matrix.conj().T / 2 if gaps.nnz else matrix


def factor(term: Term, matrix: Matrix) -> Matrix:
    """`M` with `M* M` equal to the matrix, with no row for a direction in which it vanishes."""
    entries = nonnegative_diagonal(term, matrix)
    used = np.flatnonzero(entries)
    if is_diagonal(matrix):
        return sp.csr_array((np.sqrt(entries[used]), used, np.arange(used.size + 1)), shape=(used.size, entries.size))
    matrix = symmetrised(term, matrix)
    if used.size < entries.size and abs(matrix[entries == 0]).sum() > 0:
        raise _indefinite(term, matrix)
    block = matrix[used][:, used] if used.size < entries.size else matrix
    found = _sparse_factor(block) if sp.issparse(block) and not np.iscomplexobj(block) else None
    if found is None:
        found = _dense_factor(densified(block))
    if found is None:
        raise _indefinite(term, matrix)
    return sp.csr_array(found) @ selection(used, entries.size) if used.size < entries.size else found


def _dense_factor(matrix: Array) -> Array | None:
    scales = np.sqrt(matrix.diagonal().real)
    unit = matrix / scales / scales[:, None]
    if not np.abs(unit).max() < 2:
        return None
    try:
        lower = np.linalg.cholesky(unit)
        if lower.diagonal().real.min() ** 2 > _CLEAR_PIVOT:
            return np.asarray(lower.conj().T * scales)
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(unit)
    if values[0] < -_NEGATIVITY * values[-1]:
        return None
    kept = values > len(values) * _EPSILON * values[-1]
    return np.asarray(np.sqrt(values[kept])[:, None] * vectors[:, kept].conj().T * scales)


def _sparse_factor(matrix: sp.csr_array) -> sp.csr_array | None:
    """By differences where the diagonal dominates, as in a graph's Laplacian; else by elimination, if that is safe."""
    entries, edges = matrix.diagonal(), sp.triu(matrix, 1, format="coo")
    spare = 2 * entries - abs(matrix).sum(axis=1)
    rounding = 4 * _EPSILON * entries * np.diff(matrix.indptr)
    if (spare >= -rounding).all():
        roots, rows = np.sqrt(np.abs(edges.data)), np.tile(np.arange(edges.nnz), 2)
        values, columns = np.concatenate([roots, np.sign(edges.data) * roots]), np.concatenate([edges.row, edges.col])
        differences = sp.csr_array((values, (rows, columns)), shape=(edges.nnz, entries.size))
        return sp.vstack([differences, diagonal(np.sqrt(np.abs(spare)))[spare > rounding]], format="csr")
    from scipy.sparse.linalg import splu

    scaling = diagonal(1 / np.sqrt(entries))
    try:
        lu = splu((scaling @ matrix @ scaling).tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    pivots = lu.U.diagonal()
    if not (pivots > _CLEAR_PIVOT).all() or (lu.perm_r != lu.perm_c).any():
        return None
    return sp.csr_array((diagonal(1 / np.sqrt(pivots)) @ lu.U).tocsc()[:, lu.perm_c] @ diagonal(np.sqrt(entries)))


def _indefinite(term: Term, matrix: Matrix) -> ModelError:
    least = np.linalg.eigvalsh(densified(matrix))[0]
    found = f"the eigenvalue {least:.6g}" if least < 0 else "a negative eigenvalue"
    return term.error(f"is not positive semidefinite: it has {found}")
