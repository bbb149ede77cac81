"""Add the missing samples of this format version: `PYTHONPATH=tests python tests/saved/make.py`.

A sample stands for the files that users have saved, so it is never made again, edited or removed.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from procedure_kinds import KINDS, outcome, solved_kind

from infsup.model.operators import Identity, Kronecker, RunningSum, Total
from infsup.runtime.saving import VERSION


def add(name, solution, data):
    path = Path(__file__).with_name(f"{name}-{VERSION}.npz")
    if not path.exists():
        solution.save(path)
        np.savez(path.with_suffix(".data.npz"), **data)
        path.with_suffix(".json").write_text(json.dumps(outcome(solution, data)) + "\n")


def with_other_operators(solution):
    """Those that no small design gives. The risk is not this estimate's own."""
    result = solution["sharp"]
    operator = Total((Identity(16), RunningSum((4, 4), 1), Kronecker(2, np.tri(4), 2)))
    designed = replace(result.designed, procedure=replace(result.procedure, operator=operator))
    return replace(solution, results={"sharp": replace(result, designed=designed)})


for kind, (_, data) in KINDS.items():
    add(kind, solved_kind(kind), data)
add("operators", with_other_operators(solved_kind("periodic")), KINDS["periodic"][1])
