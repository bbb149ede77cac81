"""The size of the factor that a sparse solver makes of [[I, A'], [A, I]], which the count of nonzeros does not tell.

A random pattern with five entries a row fills a dense core of over half its side, and a band fills nothing.
"""

import math

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array, ConicProgram

_SAMPLES = 30


def factor_entries(program: ConicProgram, harmless: float) -> float:
    """An estimate, or else any upper bound that is at most `harmless`, since those cost much less."""
    A = program.A if program.F is None else sp.vstack([program.A, program.F])
    side = sum(A.shape)
    if side**2 / 2 <= harmless:
        return side**2 / 2
    links = sp.csr_array(A, dtype=bool)
    graph = sp.block_array([[None, links.T], [links, None]], format="csr")
    # Solvers eliminate the long rows last, where each is at worst full.
    is_short = np.diff(graph.indptr) <= 10 * math.sqrt(side)
    long = side - int(is_short.sum())
    graph, full = graph[is_short][:, is_short], long * (side - long / 2)
    banded = _envelope(graph) if graph.nnz else 0.0
    return full + (min(banded, _sampled(graph)) if banded and full + banded > harmless else banded)


def _envelope(graph: sp.csr_array) -> float:
    """Fill stays between a row's first entry and the diagonal."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    places, is_linked = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True)), np.diff(graph.indptr) > 0
    firsts = np.minimum.reduceat(places[graph.indices], graph.indptr[:-1][is_linked])
    return float(np.maximum(places[is_linked] - firsts, 0).sum())


def _sampled(graph: sp.csr_array) -> float:
    """In the order of approximate minimum degree. Most fill is in the last columns, so most samples are too."""
    from cvxopt import amd, matrix, spmatrix

    lower, side = sp.tril(graph, format="coo"), graph.shape[0]
    pattern = spmatrix(1.0, matrix(lower.row.astype(int)), matrix(lower.col.astype(int)), graph.shape)
    order = np.ravel(amd.order(pattern))
    graph = graph[order][:, order]
    from_end: Array = np.unique(np.geomspace(1, side, _SAMPLES).astype(int))
    return float(np.trapezoid([_column_count(graph, side - back) for back in from_end], from_end))


def _column_count(graph: sp.csr_array, column: int) -> int:
    """A column of the factor holds the later nodes that its own reaches through earlier ones."""
    from scipy.sparse.csgraph import breadth_first_order

    stopped = np.minimum(graph.indptr, graph.indptr[column + 1])
    paths = sp.csr_array((graph.data[: stopped[-1]], graph.indices[: stopped[-1]], stopped), shape=graph.shape)
    return int(np.count_nonzero(breadth_first_order(paths, column, return_predecessors=False) > column))
