"""Exported files are read by QICS and PICOS, and solved."""

from dataclasses import replace

import numpy as np
import pytest
from conic_programs import MIXTURES, planted

from infsup.backends.builder import ProgramBuilder
from infsup.backends.export import cbf, sdpa

SYMMETRIC = ["nonnegative", "second-order", "semidefinite", "symmetric", "half-lines"]


def solved_by_qics(path, text):
    qics = pytest.importorskip("qics")
    path.write_text(text)
    found = qics.Solver(qics.io.read_file(str(path)), verbose=0).solve()
    assert "optimal" in found["sol_status"]
    return found["p_obj"]


@pytest.mark.filterwarnings("ignore:CBF file has a version", "ignore::DeprecationWarning")
@pytest.mark.parametrize("squares", [0, 2])
@pytest.mark.parametrize("mixture", SYMMETRIC)
def test_cbf_read_by_picos(tmp_path, mixture, squares):
    import picos

    program, value = planted(MIXTURES[mixture], variables=4, squares=squares)
    (tmp_path / "program.cbf").write_text(cbf(program))
    problem = picos.import_cbf(str(tmp_path / "program.cbf"))[0]
    problem.solve(solver="cvxopt", rel_ipm_opt_tol=1e-6, rel_prim_fsb_tol=1e-6, rel_dual_fsb_tol=1e-6)
    assert problem.value == pytest.approx(value, rel=1e-4)


def test_cbf_exponential_cones_by_their_definition():
    """Neither reader knows `EXP`, which the format defines as x1 >= x2 exp(x3 / x2)."""
    import cvxpy as cp

    program, value = planted(MIXTURES["exponential"], variables=4)
    sections = {head: body for head, *body in map(str.splitlines, cbf(program).split("\n\n"))}
    assert sections["CON"] == ["9 3", "EXP 3", "EXP 3", "EXP 3"]
    c, A, b = np.zeros(4), np.zeros((9, 4)), np.zeros(9)
    for array, keyword in ((c, "OBJACOORD"), (A, "ACOORD"), (b, "BCOORD")):
        for *place, entry in map(str.split, sections[keyword][1:]):
            array[tuple(map(int, place))] = float(entry)
    x = cp.Variable(4)
    x1, x2, x3 = ((A @ x + b)[i::3] for i in range(3))
    problem = cp.Problem(cp.Minimize(c @ x + float(sections["OBJBCOORD"][0])), [x3 + cp.rel_entr(x2, x1) <= 0])
    assert problem.solve(solver="CLARABEL") == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(("squares", "offset"), [(0, 0.0), (2, -7.0)])
@pytest.mark.parametrize("mixture", SYMMETRIC)
def test_sdpa_read_by_qics(tmp_path, mixture, squares, offset):
    program, value = planted(MIXTURES[mixture], variables=4, squares=squares)
    found = solved_by_qics(tmp_path / "program.dat-s", sdpa(replace(program, offset=offset)))
    # QICS minimises the negative of the file's dual problem.
    assert -found == pytest.approx(value - program.offset + offset, rel=1e-5)


def test_the_text_of_a_small_program():
    builder = ProgramBuilder()
    t = builder.variable()
    builder.second_order(t, 0.1)
    program = builder.minimise(2 * t)
    assert sdpa(program) == "1\n1\n2\n2.0\n0 1 1 2 -0.1\n1 1 1 1 1.0\n1 1 2 2 1.0\n"
    assert cbf(program).split("\n\n") == [
        *("VER\n3", "OBJSENSE\nMIN", "VAR\n1 1\nF 1", "CON\n2 1\nQ 2"),
        *("OBJACOORD\n1\n0 2.0", "ACOORD\n1\n0 0 1.0", "BCOORD\n1\n1 0.1\n"),
    ]


def test_what_cannot_be_written():
    program, _ = planted(MIXTURES["exponential"])
    with pytest.raises(ValueError, match=r"exponential cones.*\.cbf"):
        sdpa(program)
    with pytest.raises(ValueError, match="NaN"):
        cbf(replace(program, offset=np.nan))
