import pickle
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import threadpoolctl
from helpers import ALL_BACKENDS
from pytest import approx

import infsup

TEXT = """
param A
param sigma = 1
signal x in ball(3)
observe y ~ gaussian(A @ x, sigma = sigma)
estimate e: x
"""
DOUBLE = 2 * np.eye(3)
RISK = np.sqrt(3 / 7)  # shrinking by c has risk^2 (1 - c)^2 + 3 c^2 / 4, least at c = 4 / 7


@pytest.mark.parametrize("kind", [np.array, np.ndarray.tolist, sp.csr_matrix, sp.coo_array, pd.DataFrame])
def test_params_of_every_kind(kind):
    assert infsup.compile(TEXT, A=kind(DOUBLE)).solve()["e"].risk == approx(RISK, rel=1e-4)


def test_weights_are_what_apply_uses():
    result = infsup.compile(TEXT, A=DOUBLE).solve()["e"]
    batch = np.random.default_rng(0).standard_normal((4, 3))
    assert result.weights == approx(np.eye(3) * 2 / 7, abs=1e-3)
    assert result.apply(y=batch).value == approx(batch @ result.weights.T + result.offset)
    assert result.apply(y=batch[0]).value.shape == (3,)
    assert result.apply(y=batch[:1]).value.shape == (1, 3)
    with pytest.raises(AttributeError, match="needs data"):
        _ = result.value


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({}, "needs data for `y`"),
        ({"z": 1}, "no observation `z`"),
        ({"y": [1, np.nan, 2]}, "nan in row 2"),
        ({"y": [[1, 2], [3]]}, "different lengths"),
        ({"y": ["a", "b", "c"]}, "not all numbers"),
        ({"y": None}, "not all"),
    ],
)
def test_bad_data_are_named(data, words):
    with pytest.raises(infsup.ModelError, match=words):
        infsup.compile(TEXT, A=DOUBLE).solve()["e"].apply(**data)


def test_errors_know_their_place_and_pickle():
    with pytest.raises(infsup.ModelError) as caught:
        infsup.compile(TEXT, A=np.eye(2))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.file, error.line, error.column) == ("<model>", 5, 22)
    assert str(error) == str(caught.value)


def test_the_error_keeps_the_other_targets():
    text = "signal x in reals(2)\nobserve y ~ gaussian(x[0], sigma = 2)\nestimate hidden: x[1]\nestimate seen: x[0]"
    with pytest.raises(infsup.ModelError) as caught:
        infsup.compile(text).solve()
    assert caught.value.solution["seen"].risk == approx(2)


def test_text_from_strangers_opens_no_file(folder):
    text = 'let y = load("y.csv")\nsignal x in box(y, 9)\nobserve z ~ gaussian(x, sigma = 1)\nestimate e: x'
    assert infsup.compile(text).targets == ["e"]
    with pytest.raises(infsup.ModelError, match="load"):
        infsup.compile(text, allow_load=False)


def test_models_and_results_pickle():
    model = pickle.loads(pickle.dumps(infsup.compile(TEXT, A=DOUBLE)))
    result = pickle.loads(pickle.dumps(model.solve(progress=lambda _: None)))["e"]
    assert 0 < result.lower_bound <= result.risk == approx(RISK, rel=1e-4)


def test_solving_from_threads_leaves_no_trace():
    A = np.random.default_rng(0).standard_normal((3, 3))
    original, model = A.copy(), infsup.compile(TEXT, A=A)
    expected = {backend: model.solve(backend)["e"].risk for backend in ALL_BACKENDS}
    before = threadpoolctl.threadpool_info(), signal.getsignal(signal.SIGINT), np.geterr()
    with ThreadPoolExecutor(4) as pool:
        risks = list(pool.map(lambda backend: model.solve(backend)["e"].risk, ALL_BACKENDS * 3))
    assert risks == approx([expected[backend] for backend in ALL_BACKENDS * 3], rel=1e-9)
    assert (threadpoolctl.threadpool_info(), signal.getsignal(signal.SIGINT), np.geterr()) == before
    assert (original == A).all()


def test_later_changes_to_a_param_change_no_model():
    A = DOUBLE.copy()
    model = infsup.compile(TEXT, A=A)
    A[:] = 0
    assert model.solve()["e"].risk == approx(RISK, rel=1e-4)
    assert model.sweep({"sigma": [1]}).to_frame().risk[0] == approx(RISK, rel=1e-4)


def test_a_memory_cap_is_kept():
    with pytest.raises(infsup.SolveError, match="would need about"):
        infsup.compile(TEXT, A=DOUBLE).solve(memory=10)


def test_masked_data_are_missing_and_not_what_lies_under_the_mask():
    model = infsup.compile("signal x in reals(2)\nobserve y ~ gaussian(x, sigma = 1)\nestimate e: x")
    result = model.solve()["e"]
    with pytest.raises(infsup.ModelError, match="row 2"):
        result.apply(y=np.ma.array([1, 999], mask=[False, True]))
    with pytest.raises(infsup.ModelError, match="Path"):
        result.apply(y="y.csv")
    assert result.apply(y=np.array([1, 2], object)).value == pytest.approx([1, 2])


def test_a_lower_bound_above_the_risk_is_never_hidden():
    procedure = infsup.compile(TEXT, A=DOUBLE).solve()["e"].procedure
    with pytest.raises(infsup.SolveError, match="contradicts"):
        _ = replace(procedure, risk=RISK / 10).lower_bound


def test_a_model_may_hold_the_first_frames_of_a_stream():
    text = """
    signal u in reals(4)
    signal size in reals()
    observe y ~ gaussian(u, sigma = 1)
    data y = [0, 50]
    hypothesis quiet: u == 0
    hypothesis step[k in [1]]: u[:k] == 0 and u[k:] >= size
    detect d: quiet vs step with false_alarm = 0.01, miss = 0.01, magnitude = size
    """
    assert infsup.compile(text).solve()["d"].alarm == 1
