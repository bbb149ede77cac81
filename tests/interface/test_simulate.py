"""Simulated figures against closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

import infsup


def simulated(text, trials=20_000, **options):
    return next(iter(infsup.compile(text).simulate(trials, **options).values()))


def near(result, expected):
    return abs(result.empirical - expected) < 4 * result.empirical_stderr < 0.3 * expected


def test_the_risk_of_a_box_is_met_at_its_corner():
    result = simulated("signal x in box(-1, ones(4))\nobserve y ~ gaussian(x, sigma = 2) repeat 4\nestimate e: x")
    assert near(result, np.sqrt(4 / 2))


def test_at_a_given_truth_only_the_noise_is_left():
    text = "signal x in box(-1, ones(4))\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x"
    assert near(simulated(text, truth={"x": 0}), 1)
    assert "outside" in simulated(text, truth={"x": 2}).notes[-1]


def test_an_interval_has_its_coverage():
    result = simulated("signal x in reals()\nobserve y ~ gaussian(x, sigma = 3)\nestimate e: x with confidence = 0.9")
    assert near(result, 3 * norm.isf(0.05))
    assert result.coverage == approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("scheme", "variance"),
    [("poisson(x)", 0.25), ("bernoulli(x)", 0.1875), ("bounded(x, support = box(-1, 1))", 1 - 0.25**2)],
)
def test_each_scheme_draws_with_its_variance(scheme, variance):
    text = f"signal x in box(0, 1)\nobserve y ~ {scheme} repeat 10\nestimate e: x with weights = 1"
    assert near(simulated(text, truth={"x": 0.25}), np.sqrt(variance / 10))


def test_categories_and_complex_noise_have_their_variances():
    text = "signal p in simplex(2)\nobserve y ~ discrete(p) repeat 1e9\nestimate e: p with weights = eye(2)"
    assert near(simulated(text, truth={"p": [0.5, 0.5]}), np.sqrt(0.5e-9))
    text = "signal z in complex(3)\nobserve y ~ gaussian(z, sigma = 2)\nestimate e: z"
    assert near(simulated(text, truth={"z": [1j, 2, 3]}), np.sqrt(12))


PAIR = "signal x in reals()\nhypothesis low: x <= 0\nhypothesis high: x >= 2\nobserve y ~ gaussian(x, sigma = 1)\n"


def test_a_test_errs_as_the_normal_tail_says():
    assert near(simulated(PAIR + "test t: low vs high"), norm.sf(1))
    assert near(simulated(PAIR + "test t: low vs high", truth={"x": -0.5}), norm.sf(1.5))
    with pytest.raises(infsup.ModelError, match="no hypothesis holds"):
        simulated(PAIR + "test t: low vs high", truth={"x": 1})


def test_a_sequential_test_stays_within_its_risk():
    result = simulated(PAIR + "test t: low vs high with risk = 0.1, sequential = true", 4000)
    assert 0 < result.empirical <= 0.1
    assert 1 < result.mean_steps < result.repeats


def test_a_change_of_the_stated_magnitude_is_missed_as_often_as_stated():
    text = "signal x in reals(4)\nobserve y ~ gaussian(x, sigma = 2)\n"
    result = simulated(text + "detect d: change in y with horizon = 2, false_alarm = 0.1, miss = 0.2")
    assert near(result, 0.2)
    assert result.empirical_false_alarm == approx(0.1, abs=0.01)


REGRESSION = "signal x in reals(3)\nobserve y ~ gaussian(randn(20, 3) @ x{})\nfit f: likelihood with confidence = 0.9"


def test_least_squares_on_a_random_design_follows_its_law():
    result = simulated(REGRESSION.format(""), 400, truth={"x": [1, 2, 3], "sigma": 2})
    assert near(result, np.sqrt(4 * 3 / (20 - 3 - 1)))
    assert result.coverage == approx(0.9, abs=0.04)
    assert result.estimates["x"].mean(axis=0) == approx([1, 2, 3], abs=0.1)


def test_a_fit_needs_data_or_a_truth():
    with pytest.raises(infsup.ModelError, match="needs a truth"):
        simulated(REGRESSION.format(", sigma = 1"))


def test_trials_with_no_fit_are_counted():
    text = "signal w in reals()\nobserve y ~ bernoulli(logit = w * ones(3))\nfit f: likelihood"
    assert simulated(text, 200, truth={"w": 0}).failed_trials == approx(200 / 4, abs=20)


def test_the_seed_decides(command):
    runs = [command("simulate", "m.inf", "--trials", "50", "--seed", seed, "--json") for seed in "112"]
    first, again, other = (run["targets"]["whole"]["empirical"] for run in runs)
    assert first == again != other


def test_a_truth_may_use_the_models_names(command):
    arguments = ("--set", "sigma=3", "--truth", "x=bound * ones(3)", "--target", "whole", "--json")
    assert command("simulate", "m.inf", *arguments)["targets"]["whole"]["empirical"] == approx(13.5**0.5, rel=0.02)
