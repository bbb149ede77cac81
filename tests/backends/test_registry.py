import re
import subprocess
import sys
from pathlib import Path

import pytest
from conic_programs import MIXTURES, planted

from infsup.backends.adapters import solvers
from infsup.backends.conic import Kind
from infsup.backends.protocol import Settings, Status
from infsup.backends.registry import available, find


@pytest.mark.parametrize(
    ("typed", "name"),
    [("Clarabel", "clarabel"), ("CVXPY", "cvxpy"), ("cvxpy:scs", "cvxpy:SCS"), ("PICOS:ECOS", "picos:ecos")],
)
def test_names_in_any_case(typed, name):
    assert find(typed).name == name


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("clarabell", "`clarabel`"),
        ("structure", "`structured`"),
        ("scs", "`cvxpy:SCS`"),
        ("picos:scs", "`cvxpy:SCS`"),
        ("picos:qic", "`picos:qics`"),
        ("cvxpi:scs", "`cvxpy:SCS`"),
        ("picos:zzz", "picos:ecos, picos:cvxopt"),
        ("", "auto, structured, clarabel, cvxpy, picos"),
    ],
)
def test_a_wrong_name_gets_a_hint(typed, hint):
    with pytest.raises(LookupError, match=hint):
        find(typed)


def test_a_missing_solver_says_what_to_install(monkeypatch):
    monkeypatch.setattr(solvers, "find_spec", lambda module: None)
    with pytest.raises(LookupError, match=r"pip install 'infsup\[qics\]'"):
        find("picos:qics")


def test_finding_and_listing_import_no_library():
    script = """
import importlib.metadata, sys
from infsup.backends.registry import available, find
available()
importlib.metadata.entry_points = None
[find(name) for name in ("clarabel", "cvxpy", "cvxpy:SCS", "picos")]
assert not {"cvxpy", "picos", "scs", "cvxopt"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_listing():
    rows = {row.name: row for row in available()}
    assert rows["clarabel"].cones == rows["cvxpy"].cones == rows["picos"].cones == tuple(Kind)
    assert {"CLARABEL", "SCS"} <= set(rows["cvxpy"].solvers)
    assert {"ECOS", "CVXOPT"} <= set(rows["picos"].solvers)


@pytest.fixture
def distribution(tmp_path, monkeypatch):
    """The backend of the manual, installed beside a broken one."""
    manual = (Path(__file__).parents[2] / "docs" / "backends.md").read_text(encoding="utf-8")
    (tmp_path / "highs_backend.py").write_text(re.search(r"```python\n(# highs_backend.py.*?)```", manual, re.S)[1])
    info = tmp_path / "highs_backend-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: highs-backend\nVersion: 1.2\n")
    entries = "linprog = highs_backend:Linprog\nbroken = highs_backend:Absent\nclarabel = highs_backend:Linprog\n"
    (info / "entry_points.txt").write_text(f"[infsup.backends]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("highs_backend", None)


def test_a_backend_from_another_distribution(distribution):
    program, value = planted(MIXTURES["zero"] + MIXTURES["nonnegative"], variables=4)
    outcome = find("LinProg").solve(program, Settings())
    assert outcome.status is Status.SOLVED
    assert outcome.objective == pytest.approx(value)
    assert program.A.T @ outcome.z == pytest.approx(-program.c)
    assert find("clarabel").name == "clarabel"
    with pytest.raises(LookupError, match="`linprog`"):
        find("linprg")


def test_a_broken_backend_spoils_no_other(distribution):
    rows = {row.name: row for row in available()}
    assert rows["linprog"] == ("linprog", "1.2", (), (Kind.ZERO, Kind.NONNEGATIVE), None)
    assert "Absent" in rows["broken"].problem
    with pytest.raises(LookupError, match="highs-backend does not load"):
        find("broken")
