"""Work and memory grow no faster than the job needs, judged by counts."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from infsup.backends.conic import Cones, ConicProgram, Kind
from infsup.backends.ellitope.design import bayes_risk
from infsup.backends.fill import factor_entries
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.model.operators import Chain, Explicit, selection


def with_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_dense_row_among_empty_ones_stays_small():
    n = 3000
    placed = Chain((Explicit(selection(np.array([5]), n).T.tocsr()), Explicit(np.ones((1, n)))))
    matrix, peak = with_peak(placed.matrix)
    assert placed.entries == matrix.sum() == matrix[[5]].sum() == n
    assert peak < 200 * n


def test_a_bayes_risk_over_many_pieces_forms_no_square():
    observed, wanted = np.random.default_rng(0).normal(size=(2, 3, 3000))
    crossed = wanted @ observed.T
    expected = np.trace(wanted @ wanted.T - crossed @ np.linalg.solve(np.eye(3) + observed @ observed.T, crossed.T))
    risk, peak = with_peak(lambda: bayes_risk(observed, wanted))
    assert risk == pytest.approx(expected)
    assert peak < 10 * observed.nbytes


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_box_is_not_factorised(is_wide, monkeypatch):
    G = np.vstack([np.diag([2.0, 0.0, 1e-3]), np.diag([-1.0, 0.0, 5.0]), np.zeros((1, 3))])
    M = G.T if is_wide else G
    lengths = np.linalg.norm(M, axis=0)
    scales, r = np.divide(1, lengths, out=np.zeros(lengths.size), where=lengths > 0), np.arange(1.0, lengths.size + 1)
    expected = np.linalg.lstsq((M * scales).T, scales * r)[0]
    monkeypatch.delattr(np.linalg, "pinv")
    assert LeastNorm(sp.csr_array(M))(r) == pytest.approx(expected)


@pytest.mark.parametrize("pattern", ["random", "grid", "band"])
def test_fill_is_foreseen_within_a_small_factor(pattern):
    n = 1600
    A = {
        "random": sp.random_array((n, n), density=4 / n, rng=0) + sp.eye_array(n),
        "grid": sp.diags_array([1.0] * 3, offsets=[0, 1, 40], shape=(n, n)),
        "band": sp.vstack([sp.diags_array([1.0] * 3, offsets=[0, 1, 2], shape=(n - 1, n)), np.ones((1, n))]),
    }[pattern].tocsc()
    system = sp.block_array([[sp.eye_array(n), A.T], [A, -sp.eye_array(n)]], format="csc")
    real = splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).L.nnz
    program = ConicProgram(np.zeros(n), A, np.zeros(n), (Cones(Kind.NONNEGATIVE, 1, n),))
    assert real / 3 < factor_entries(program, harmless=0) < 3 * real
