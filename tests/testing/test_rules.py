"""Applying tests to data, streams, the detector calculus, and many hypotheses."""

import math
import pickle

import numpy as np
import pytest
from helpers import solved

import infsup
from infsup import ModelError
from infsup.backends.protocol import Settings
from infsup.compiler import methods
from infsup.compiler.solve import Solve
from infsup.runtime.testing.assembly import assemble
from infsup.runtime.testing.detectors import Detector
from infsup.runtime.testing.shifts import best_shifts

DIE = """
signal p in simplex(3)
observe y ~ discrete(p) {repeats}
hypothesis fair: p == 1 / 3
hypothesis loaded: p[0] >= 0.8
test t: fair vs loaded {options}
"""
TRIAL = """
signal p in reals()
observe y ~ bernoulli(p) {repeats}
hypothesis poor: p <= 0.4
hypothesis good: p >= 0.6
test t: poor vs good with risk = 0.01, sequential = true
"""
MANY = """
param centres
signal x in reals(3)
observe y ~ poisson(x)
hypothesis H[k in range(len(centres))]: {}
test t: H
"""


def test_draws_tallies_and_batches_agree():
    result = solved(DIE.format(repeats="repeat 12", options=""))
    draws = np.random.default_rng(0).choice(3, (50, 12), p=[0.6, 0.2, 0.2])
    tallies = np.array([np.bincount(row, minlength=3) for row in draws])
    accepted = result.apply(y=draws).accepted
    assert (
        accepted == result.apply(y=infsup.counts(tallies)).accepted == [result.apply(y=row).accepted for row in draws]
    )
    # The likelihood ratio of (0.8, 0.1, 0.1) to a fair die decides.
    assert accepted == [["loaded" if row @ np.log([2.4, 0.3, 0.3]) > 0 else "fair"] for row in tallies]


def test_data_must_have_the_repeats_found():
    result = solved(DIE.format(repeats="repeat 2", options="with risk = 0.01"))
    assert result.repeats == math.ceil(math.log(0.01) / math.log((0.8 / 3) ** 0.5 + 2 * (0.1 / 3) ** 0.5) / 2)
    assert result.apply(y=np.zeros(2 * result.repeats)).accepted == ["loaded"]
    with pytest.raises(ModelError, match=f"should be {2 * result.repeats} entries"):
        result.apply(y=np.zeros(5))


def test_impossible_data_are_named_by_row():
    with pytest.raises(ModelError, match="have 3 in row 2"):
        solved(DIE.format(repeats="repeat 3", options="")).apply(y=[0, 3, 1])


def test_close_hypotheses_may_be_accepted_together():
    result = solved("""
        signal x in reals()
        observe y ~ gaussian(x, sigma = 0.1)
        hypothesis H[k in range(3)]: k <= x <= k + 1
        test t: H with close = [[H[0], H[1]], [H[1], H[2]]]
    """)
    assert result.apply(y=[0.2, 2.9]).accepted == [["H[0]", "H[1]"], ["H[1]", "H[2]"]]
    assert result.errs("H[0]", [["H[0]", "H[1]"], ["H[1]"], ["H[0]", "H[2]"], []]).tolist() == [False, True, True, True]
    assert [float(signal["x"]) for signal in result.hardest[::2]] == pytest.approx([1, 2], abs=1e-6)
    assert 1 <= result.hardest[1]["x"] <= 2


@pytest.mark.parametrize("repeats", ["", "repeat 50"])
def test_a_sequential_test_stops_when_the_evidence_reaches_its_threshold(repeats):
    result = solved(TRIAL.format(repeats=repeats))
    streams = 1 * (np.random.default_rng(0).random((40, 90)) < 0.5)
    applied = result.apply(y=streams)
    for stream, accepted, stopped_at in zip(streams, applied.accepted, applied.stopped_at, strict=True):
        walk = np.cumsum(2 * stream - 1)
        is_enough = np.abs(walk) * math.log(1.5) / 2 - np.arange(1, 91) * math.log(0.96) / 2 >= math.log(100)
        step = np.argmax(is_enough)
        expected = (["good" if walk[step] > 0 else "poor"], step + 1) if is_enough[step] else ([], None)
        assert (accepted, stopped_at) == expected
    assert None in applied.stopped_at and ["good"] in applied.accepted


def test_a_monitor_agrees_with_the_whole_stream_in_constant_memory():
    result = solved("""
        signal x in reals()
        observe a ~ poisson(x) repeat 4
        observe b ~ gaussian(x, sigma = 2) repeat 2
        hypothesis H[k in [3, 4, 5]]: x == k
        test t: H with risk = 1e-6, sequential = true
    """)
    rng = np.random.default_rng(1)
    a, b = rng.poisson(4, 2 * result.repeats), rng.normal(4, 2, result.repeats)
    monitor, sizes = result.monitor(), set()
    for step in range(result.repeats):
        if monitor.update(a=a[2 * step : 2 * step + 2], b=b[step]):
            break
        assert monitor.accepted == [] and "H[4]" in monitor.remaining
        sizes.add(len(pickle.dumps(monitor)))
    whole = result.apply(a=a, b=b)
    assert (monitor.accepted, monitor.stopped_at) == (whole.accepted, whole.stopped_at) == (["H[4]"], step + 1)
    assert len(sizes) == 1
    assert monitor.update(a=[0, 0], b=0) and monitor.steps == step + 1
    with pytest.raises(infsup.ModelError, match="by name"):
        result.monitor().update([0, 0])


def test_a_sequential_test_stops_by_its_horizon_and_needs_ordered_draws():
    result = solved("""
        signal x in reals()
        observe y ~ gaussian(x, sigma = 1)
        hypothesis H[k in [0, 1]]: x == k
        test t: H with risk = 0.01, sequential = true
    """)
    assert result.repeats == math.ceil(math.log(100) * 8)
    assert result.apply(y=np.full(result.repeats, 0.5)).stopped_at == result.repeats
    with pytest.raises(ModelError, match="in order"):
        solved(TRIAL.format(repeats="")).apply(y=infsup.counts(1))


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (DIE.format(repeats="repeat 3", options=""), [0, 0, 1]),
        (TRIAL.format(repeats=""), [1] * 30),
        (
            "signal s in reals()\nobserve y ~ gaussian([0, 0], var = s)\nhypothesis H[k in [1, 9]]: s == k\n"
            'test t: H with detector = "quadratic"',
            [4.0, 1.0],
        ),
    ],
)
def test_a_rule_survives_saving_and_pickling(tmp_path, text, data):
    solution = infsup.compile(text).solve()
    solution.save(tmp_path / "t.npz")
    for copy in (infsup.restore(tmp_path / "t.npz"), pickle.loads(pickle.dumps(solution))):
        assert copy["t"].apply(y=data).to_dict() == solution["t"].apply(y=data).to_dict()


def test_the_calculus_keeps_true_risks():
    """For N(1, 1) against N(-1, 1), the detector y has both log-risks -1/2."""
    detector, other = Detector.affine(1.0, 0.0, (-0.5, -0.5)), Detector.affine([1.0, 1.0], 0.0, (-1, -1), "z")
    shifted = detector.shifted(0.2)
    assert shifted.log_risks == pytest.approx((-0.3, -0.7)) and shifted(y=1.0) == pytest.approx(0.8)
    assert (-shifted).log_risks == pytest.approx((-0.7, -0.3)) and (-shifted)(y=1.0) == pytest.approx(-0.8)
    assert shifted.balanced().log_risks == pytest.approx((-0.5, -0.5))
    total, rng = shifted.repeated(2) + other, np.random.default_rng(0)
    assert total.log_risks == pytest.approx((-1.6, -2.4))
    values = total(y=rng.normal(1, 1, (200_000, 2)), z=rng.normal(1, 1, (200_000, 2)))
    assert np.log(np.exp(-values).mean()) == pytest.approx(-1.6, abs=0.06)
    with pytest.raises(ModelError, match="both detectors read `y`"):
        detector + shifted


def test_assembling_unions_gives_the_spectral_norm():
    risks = {("r0", "b0"): 0.1, ("r0", "b1"): 0.2, ("r1", "b0"): 0.05, ("r1", "b1"): 0.01}
    detectors = {pair: Detector.affine(1.0, 0.0, (math.log(risk),) * 2).shifted(0.3) for pair, risk in risks.items()}
    test = assemble(detectors, {"red": ["r0", "r1"], "brown": ["b0", "b1"]})
    assert test.risk == pytest.approx(0.225859, abs=1e-6)
    assert test(y=[9.0, -9.0]) == [["red"], ["brown"]]
    with pytest.raises(ModelError, match="at most one"):
        assemble({**detectors, ("b0", "r0"): -detectors["r0", "b0"]})


@pytest.mark.parametrize("pieces", [6, 40, 1300])
def test_shifts_reach_the_leading_eigenvalue_even_when_it_underflows(pieces):
    rng = np.random.default_rng(pieces)
    pairs = np.unique(np.sort(rng.integers(pieces, size=(2 * pieces, 2))), axis=0)
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    logs = -rng.exponential(rng.choice([1, 1000], len(pairs)))
    matrix = np.zeros((pieces, pieces))
    matrix[tuple(pairs.T)] = np.exp(logs)
    expected = np.log(np.linalg.eigvalsh(matrix + matrix.T)[-1]) - 5000
    assert best_shifts(pairs, logs - 5000, pieces).log_risk == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("formula", ["abs(x - centres[k]) <= 1", "norm(x - centres[k]) <= 1"])
def test_many_pairs_need_no_conic_solver_and_report_progress(formula):
    centres = 20 + 5.0 * np.array([[k % 3, k // 3 % 3, k // 9] for k in range(27)])
    problem = infsup.compile(MANY.format(formula), centres=centres).problem
    steps, jobs = [], []

    def mapper(work, items):
        jobs.append(len(items))
        return [pickle.loads(pickle.dumps(work))(pickle.loads(pickle.dumps(item))) for item in items]

    (plan,) = methods.plans(problem, problem.targets[0])
    rule = plan.design(Solve(None, Settings(progress=steps.append), True, mapper))
    assert len(rule.detectors) == 351 and len(jobs) == 1 and steps[-1].activity == "pairwise detectors"
    assert rule.detectors.log_risks.max() == pytest.approx(-((29**0.5 - 26**0.5) ** 2) / 2, rel=1e-6)


def test_unbounded_pieces_are_designed_directly_too():
    text = """
        signal x in reals(4)
        observe y ~ poisson(x + 1)
        hypothesis H[k in range(4)]: x[k] >= 8 and all(x[j] <= 3 for j in range(4) if j != k) and x >= 0
        test t: H
    """
    problem = infsup.compile(text).problem
    (plan,) = methods.plans(problem, problem.targets[0])
    assert plan.design(Solve(None, is_structured=True)).detectors.log_risks == pytest.approx(-np.ones(6), rel=1e-6)
