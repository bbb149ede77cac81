"""Results do not depend on who computes them, and a lost worker loses no other job."""

import os
import signal
import threading

import numpy as np
import pytest

import infsup
from infsup.api.workers import WorkerLost, Workers

ESTIMATE = "param s = 1\nsignal x in box(-1, ones(3))\nobserve y ~ gaussian(cumsum(x), sigma = s)\nestimate e: x"
PAIRS = """
signal x in reals(2)
hypothesis H[k in range(5)]: norm(x - [3 * k + 2, 2]) <= 1
observe y ~ poisson(x)
test t: H
"""


def figures(**workers):
    model = infsup.compile(ESTIMATE)
    return (
        list(model.sweep({"s": np.linspace(0.1, 2, 6)}, **workers).to_frame().risk),
        model.simulate(500, seed=3, **workers)["e"].empirical,
        infsup.compile(PAIRS).solve("clarabel", **workers)["t"].log_risk,
    )


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local


def test_local_processes_change_nothing():
    assert figures(jobs=2) == figures()


def test_a_job_that_kills_its_process_loses_no_other():
    outcomes = list(Workers(2).outcomes(lambda n: os._exit(1) if n == 1 else n * n, range(5)))
    assert isinstance(outcomes.pop(1), WorkerLost)
    assert outcomes == [0, 4, 9, 16]


def test_a_cluster_changes_nothing(cluster):
    assert figures(scheduler=cluster.scheduler_address) == figures()


def test_a_worker_killed_mid_run_changes_nothing(cluster):
    model, values, killed = infsup.compile(ESTIMATE), {"s": np.linspace(0.1, 2, 40)}, threading.Event()

    def kill_one(progress):
        if progress.done == 2 and not killed.is_set():
            os.kill(next(iter(cluster.workers.values())).pid, signal.SIGKILL)
            killed.set()

    rows = model.sweep(values, scheduler=cluster.scheduler_address, progress=kill_one)
    assert killed.is_set()
    assert list(rows.to_frame().risk) == list(model.sweep(values).to_frame().risk)
