"""Files that earlier releases saved still open, and give what they gave then."""

import inspect
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from procedure_kinds import KINDS, outcome, solved_kind

import infsup
from infsup.runtime.procedure import Procedure
from infsup.runtime.saving import record_types

SAMPLES = sorted(path.with_suffix(".npz") for path in Path(__file__).parent.glob("*.json"))


def assert_holds(found, expected):
    """A later release may add fields."""
    if isinstance(expected, dict):
        for name in expected:
            assert_holds(found[name], expected[name])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-6, abs=1e-6) if isinstance(expected, float) else expected)


def records_in(path):
    with zipfile.ZipFile(path) as archive:
        return set(re.findall(r'"(?:record|enum)": "(\w+)"', archive.read("manifest.json").decode()))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_gives_what_it_gave(path):
    with np.load(path.with_suffix(".data.npz")) as data:
        found = outcome(infsup.restore(path), dict(data))
    assert_holds(found, json.loads(path.with_suffix(".json").read_text()))


def test_every_procedure_and_every_record_in_use_has_a_sample(tmp_path):
    procedures = [kind for kind in record_types().values() if issubclass(kind, Procedure)]
    wanted = {kind.__name__ for kind in procedures if not inspect.isabstract(kind)}
    for kind in KINDS:
        solved_kind(kind).save(tmp_path / "new.npz")
        wanted |= records_in(tmp_path / "new.npz")
    assert wanted <= set().union(*map(records_in, SAMPLES))
