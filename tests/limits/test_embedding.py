"""The library inside someone else's program."""

import pickle
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import CONIC_BACKENDS
from procedure_kinds import KINDS, outcome, solved_kind
from threadpoolctl import threadpool_info, threadpool_limits

import infsup
from infsup.api.workers import Workers
from infsup.backends.adapters.solvers import alone_and_quiet
from infsup.backends.shared import NO_WARNINGS
from infsup.backends.threads import blas_threads
from infsup.compiler import memory, solve


def figures(kind, backend="auto"):
    return outcome(solved_kind(kind, backend), KINDS[kind][1])


def settings_of_the_process():
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    random = np.random.get_state()
    return pools, np.geterr(), list(warnings.filters), signal.getsignal(signal.SIGINT), random[1].tolist(), random[2]


@pytest.fixture(scope="module")
def alone():
    return {kind: figures(kind) for kind in KINDS}


def test_threads_agree_and_leave_the_process_as_it_was(alone):
    mixed = [(kind, backend) for kind in ("complex", "categories", "fit") for backend in CONIC_BACKENDS]
    expected = [*alone.values(), *alone.values(), *(figures(*job) for job in mixed)]
    jobs = [(kind, "auto") for kind in KINDS] * 2 + mixed
    before = settings_of_the_process()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: figures(*job), jobs)) == expected
    assert settings_of_the_process() == before


def test_one_model_serves_several_threads(alone):
    for kind in ("linear", "categories", "fault", "fit"):
        model, data = infsup.compile(KINDS[kind][0]), KINDS[kind][1]
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda model, data: outcome(model.solve(), data), [model] * 3, [data] * 3))
        assert found == [alone[kind]] * 3


def test_models_and_unread_results_travel_between_processes(alone):
    models = [infsup.compile(text) for text, _ in KINDS.values()]
    for kind, solution in zip(KINDS, Workers(2)(infsup.Model.solve, models), strict=True):
        assert outcome(solution, KINDS[kind][1]) == alone[kind]


@pytest.mark.parametrize("changed", [lambda: blas_threads(0), lambda: NO_WARNINGS, alone_and_quiet])
def test_settings_return_when_the_first_in_is_not_the_last_out(changed):
    with threadpool_limits(2):
        before = settings_of_the_process()
        first, second = changed(), blas_threads(0)
        for block in (first, second, NO_WARNINGS):
            block.__enter__()
        for block in (first, second, NO_WARNINGS):
            block.__exit__(None, None, None)
        assert settings_of_the_process() == before


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_strict_callers_see_no_warning_and_no_output(kind, alone, capfd):
    data = {name: values.copy() for name, values in KINDS[kind][1].items()}
    for values in data.values():
        values.flags.writeable = False
    with np.errstate(all="raise"):
        solution = solved_kind(kind)
        assert repr(solution)
        assert outcome(solution, data) == alone[kind]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("kind", "name"), [("sequential", "stops"), ("change", "exact"), ("fault", "jump")])
def test_a_monitor_goes_on_after_pickling(kind, name):
    result, frames = solved_kind(kind)[name], KINDS[kind][1]["y"]
    monitor, field = result.monitor(), "stopped_at" if kind == "sequential" else "alarm"
    for frame in frames:
        monitor = pickle.loads(pickle.dumps(monitor))
        monitor.update(y=frame)
    assert getattr(monitor, field) == getattr(result.apply(y=frames), field) is not None


def test_an_error_pickles_with_its_place_and_the_other_results():
    text = "signal x in reals(2)\nobserve y ~ gaussian(x[0], sigma = 2)\nestimate seen: x[0]\nestimate unseen: x[1]"
    with pytest.raises(infsup.ModelError) as caught:
        infsup.compile(text).solve()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.line) == (str(caught.value), 4)
    assert error.solution["seen"].risk == pytest.approx(2, rel=1e-3)


def test_inputs_are_left_alone():
    text = "param A\nsignal x in ball(2)\nobserve y ~ gaussian(A @ x, sigma = 1)\nestimate e: x\nfit f: likelihood"
    values, columns, y = [2.0, 1.0, 0.0, 3.0, 1.0], [1, 0, 0, 1, 1], np.array([1.0, 2.0])
    A = sp.csr_array((values, columns, [0, 2, 5]))  # unsorted, with a zero and a duplicate, which SciPy tidies in place
    infsup.compile(text, A=A).solve(data={"y": y}).to_dict()
    assert (A.data.tolist(), A.indices.tolist(), y.tolist(), y.flags.writeable) == (values, columns, [1, 2], True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_lower_bound_with_no_room_loses_no_result(kind, alone, monkeypatch, tmp_path):
    solution = solved_kind(kind)
    monkeypatch.setattr(memory, "ALWAYS_FITS", 0)
    monkeypatch.setattr(solve, "_TINY", 0)
    with memory.allowing(0):
        solution.save(tmp_path / "saved.npz")
    found = outcome(infsup.restore(tmp_path / "saved.npz"), KINDS[kind][1])
    assert [fields.get("risk") for fields in found.values()] == [fields.get("risk") for fields in alone[kind].values()]
