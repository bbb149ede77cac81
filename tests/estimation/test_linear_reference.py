"""Linear designs whose values are known from closed forms and independent programs."""

import numpy as np
import pytest
from helpers import ALL_BACKENDS, solved

C = np.tril(np.ones((3, 3)))
CUBE = "signal x in reals(3)\nassume abs(x) <= 1\n"
THROUGH_C = "observe y ~ gaussian(C @ x, sigma = 0.5)\n"

CASES = {
    "ellipsoid": (
        "signal x in reals(4)\nassume sum((range(1, 5) * x)^2) <= 1\nobserve y ~ gaussian(x, sigma = 0.5)\n",
        0.25,
    ),
    "box": ("signal x in reals(3)\nassume abs(x) <= [1, 2, 3]\nobserve y ~ gaussian(x, sigma = 1)\n", 2.2),
    "l4 ball": ("signal x in ball(4, p = 4)\nobserve y ~ gaussian(x, sigma = 1)\n", 4 / 3),
    "cube": (CUBE + THROUGH_C, 0.855208),
    "intersection": (CUBE + "assume quad_form(x, diag([1, 2, 3])) <= 4\n" + THROUGH_C, 0.752487),
    "image": (
        "signal x in [[1, 0], [1, 1], [0, 2]] @ box([-1, -1], [1, 1])\n"
        "observe y ~ gaussian(C @ x, cov = toeplitz([1, 0.5, 0.25]) / 4)\n",
        0.353819,
    ),
    "cylinder": (
        "signal x in reals(5)\nassume abs(diff(x, order = 2)) <= 0.5\nobserve y ~ gaussian(x, sigma = 1)\n",
        2.466667,
    ),
    "discs": (
        "signal x in reals(2)\nassume norm(x - [2, 0]) <= 1 or norm(x - [-1, 0]) <= 0.5\n"
        "observe y ~ gaussian(x, sigma = 1)\n",
        1.144082,
    ),
    "monotone": ("signal x in reals(3)\nassume 0 <= x <= 1 and diff(x) >= 0\n" + THROUGH_C, 0.219482),
    "spectral box": (
        "signal x in reals(2, 3)\nassume spectral_norm(x) <= 1\nobserve y ~ gaussian(x, sigma = 0.5)\n",
        6 / 7,
    ),
    "poisson": ("signal x in reals(3)\nassume 1 <= x <= 3\nobserve y ~ poisson(C @ x) repeat 4\n", 1.691953),
}


@pytest.mark.parametrize("backend", ALL_BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_reference_values(name, backend):
    text, value = CASES[name]
    found = solved("param C\n" + text + "estimate e: x", backend, C=C)
    # The direct method takes each variance of a count at its largest, and says so.
    assert bool(found.notes) == ((name, backend) == ("poisson", "structured"))
    assert value * (1 - 2e-6) <= found.risk**2 <= value * (1.11 if found.notes else 1 + 2e-4)
    assert found.solver_gap <= 1e-4


@pytest.mark.parametrize("backend", ALL_BACKENDS[:3])
def test_l1_loss(backend):
    found = solved("param C\n" + CUBE + THROUGH_C + 'estimate e: x with loss = "l1"', backend, C=C)
    assert found.risk**2 == pytest.approx(2.527233, rel=1e-5)
    assert found.measure == "rms_loss"
