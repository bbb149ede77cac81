"""The examples on real data, against the figures that others print for them."""

from pathlib import Path

import numpy as np
import pytest
from helpers import ALL_BACKENDS

import infsup

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, backend="auto"):
    return infsup.load(EXAMPLES / name / f"{name}.inf").solve(backend=backend)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_orings(backend):
    fit = example("orings", backend)["damage"]
    assert list(fit.value.values()) == pytest.approx([11.66299, -0.21623], abs=1e-5)
    assert list(fit.stderr.values()) == pytest.approx([3.29626, 0.05318], abs=1e-5)


@pytest.mark.parametrize("backend", ALL_BACKENDS)
def test_dobson(backend):
    fit = example("poisson_regression", backend)["table"]
    assert np.hstack(list(fit.value.values())) == pytest.approx([3.045, -0.4543, -0.2930, 0, 0], abs=5e-4)


def test_nile():
    fit = example("model_choice")["change"]
    assert list(fit.accepted) == ["Change[1898]"]
    assert fit.objective == pytest.approx(50 * (np.log(2 * np.pi * 1597457 / 100) + 1), abs=1e-4)
