"""Start-up, the adapters' overhead, applying a saved solution, reading files, and every bundled example."""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import Table, timed

import infsup
from infsup.runtime.files import read

EXAMPLES = Path(__file__).parent.parent / "examples"


def whole_process(*arguments, repeats=7):
    return timed(lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), repeats, 20)[0]


def start_up(seed):
    table = Table("Whole process", "command", "seconds", "`import cvxpy` takes this many times as long")
    # pip compiles what it installs, but not an editable checkout.
    for folder in ("backends", "compiler", "dsl", "grammars", "interface", "model", "runtime"):
        compileall.compile_dir(EXAMPLES.parent / folder, quiet=1)
    peer = whole_process("-c", "import cvxpy")
    table.row('`python -c "import cvxpy"`', peer, "")
    for name in ("medicaid", "deblur", "orings", "hot_spot"):
        seconds = whole_process("-m", "infsup", "run", str(EXAMPLES / name / f"{name}.inf"))
        table.row(f"`infsup run {name}.inf`", seconds, peer / seconds)


def applying(seed, rows=1_000_000, n=64):
    table = Table(f"{rows:,} rows", "work", "infsup, s", "peer", "peer, s")
    y = np.random.default_rng(seed).standard_normal((rows, n))
    image = infsup.load(EXAMPLES / "deblur" / "deblur.inf").solve(targets="image")["image"]
    weights = image.weights
    table.row(
        f"`apply`, {n} columns", timed(lambda: image.apply(y=y))[0], "the product", timed(lambda: y @ weights.T)[0]
    )
    with tempfile.TemporaryDirectory() as folder:
        frame, path = pd.DataFrame(y[:, :5], columns=list("abcde")), Path(folder, "t.csv")
        for what, written in (("5 numeric columns", frame), ("with a text column", frame.assign(group="treated"))):
            written.to_csv(path, index=False)
            exact = timed(lambda: pd.read_csv(path, float_precision="round_trip"), 3)[0]
            table.row(f"CSV, {what}", timed(lambda: read(path), 3)[0], "pandas, round trip", exact)


def examples(seed):
    table = Table("The bundled examples, with lower bounds", "example", "Python, s", "command line, s")
    for path in sorted(EXAMPLES.glob("*/*.inf")):
        inside, _ = timed(lambda path=path: infsup.load(path).solve().to_dict(), 3)
        table.row(path.stem, inside, whole_process("-m", "infsup", "run", str(path), repeats=1))
