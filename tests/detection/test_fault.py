"""`detect N: H0 vs FAMILY`, against closed forms, exact tails and simulation."""

from pathlib import Path

import numpy as np
import pytest
from helpers import CONIC_BACKENDS, solved
from scipy import stats

import infsup
from infsup import examples
from infsup.compiler.detection import fault

z = stats.norm.isf
STEPS = """
signal u in reals(4)
signal nuisance in box(-0.1 * ones(4), 0.1)
signal rho in reals()
observe y ~ gaussian(response(0.5, 1, 1, u + nuisance), sigma = 1)
hypothesis calm: u == 0
hypothesis step[k in range(4)]: all(u[j] == 0 for j in range(k)) and u[k:] >= rho
detect fault: calm vs step with false_alarm = 0.01, miss = 0.01, magnitude = rho
"""
RESPONSE = np.tril(0.5 ** np.subtract.outer(np.arange(4), np.arange(4)))


def jumps(scheme, calm="u == 0", jump="u == rho * (range(5) >= k)", signals="", options="", backend="auto", **params):
    text = (
        "".join(f"param {name}\n" for name in params)
        + f"""
        signal u in reals(5)
        signal rho in reals()
        {signals}
        observe y ~ {scheme}
        hypothesis calm: {calm}
        hypothesis jump[k in [1, 3]]: {jump}
        detect fault: calm vs jump with false_alarm = 0.1, miss = 0.2, magnitude = rho{options}
    """
    )
    return solved(text, backend, **params)


def alarms(result, **data):
    return np.array([np.inf if row is None else row for row in result.apply(**data).alarm])


def sizes(deviations, tests=10):
    return pytest.approx((z(0.1 / tests) + z(0.2)) * np.array(deviations), rel=1e-5)


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
def test_the_reference_case(backend):
    result = solved(STEPS, backend)
    assert result.magnitude["step[1]"][3] == pytest.approx(2.443423, abs=3e-6)
    assert result.lower_bound["step[1]"][3] == pytest.approx(2.084547, abs=3e-6)
    assert result.to_dict()["magnitude"]["step[2]"][:2] == [None, None]


@pytest.mark.parametrize("iterations", [None, 3, 5])
def test_exact_tails_at_the_worst_inputs(iterations):
    result = infsup.compile(STEPS).solve("clarabel", iterations=iterations)["fault"]
    false_alarms = 0
    for checkpoint in result.checkpoints:
        row = checkpoint.row
        for weights, offset, k in zip(
            checkpoint.weights[:, 0], checkpoint.offsets[:, 0], checkpoint.shapes, strict=True
        ):
            gains, deviation = weights @ RESPONSE[: row + 1], np.linalg.norm(weights)
            margin, sway = result.threshold - offset, 0.1 * np.abs(gains).sum()
            false_alarms += stats.norm.sf((margin - sway) / deviation)
            if (size := result.magnitude[f"step[{k}]"][row]) < min([np.inf, *result.magnitude[f"step[{k}]"][:row]]):
                assert (gains[k:] >= -1e-10 * deviation).all()
                assert stats.norm.cdf((margin + sway - size * gains[k:].sum()) / deviation) <= 0.01 * (1 + 1e-9)
    assert 0 < false_alarms <= 0.01


def test_simulation_at_the_hardest_streams():
    result, noise = solved(STEPS), np.random.default_rng(0).standard_normal((15_000, 4))
    assert len(result.scenarios) == 8
    for scenario in result.scenarios:
        rows = alarms(result, y=RESPONSE @ (scenario.signals["u"] + scenario.signals["nuisance"]) + noise)
        error = np.mean(rows > scenario.row if scenario.is_change else rows <= scenario.row)
        assert 0.001 < error < 0.013


@pytest.mark.parametrize("backend", CONIC_BACKENDS)
def test_the_nile(backend):
    path = Path(examples.__file__).parent / "nile" / "nile.inf"
    text = path.read_text()
    if backend != "clarabel":
        text = text.replace("range(1, 100)", "[27, 28, 60]").replace("false_alarm = 0.05", "false_alarm = 0.05 / 33")
    result = infsup.compile(text, load_from=path.parent).solve(backend)["change"]
    assert result.magnitude["drop[28]"] == pytest.approx([140.26], abs=5e-3)
    assert (result.alarm, result.accepted[0]) == (99, "drop[28]")


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_an_unknown_level_in_any_unit(unit):
    result = jumps(f"gaussian(level + u, sigma = {unit})", signals="signal level in reals()")
    assert np.divide(result.magnitude["jump[1]"], unit) == sizes([np.inf, *np.sqrt(1 + 1 / np.arange(1, 5))])
    assert np.divide(result.lower_bound["jump[3]"][3:], unit) == sizes(np.sqrt(1 / 3 + 1 / np.arange(1, 3)), 1)
    assert result.apply(y=unit * (1e6 + np.array([0, 0, 0, 20, 20]))).alarm == 3


def test_an_unknown_initial_state_of_an_unstable_system():
    result = jumps("gaussian(response(3, 1, 1, u, initial = start), sigma = 1)", signals="signal start in reals()")
    free, forced = 3.0 ** np.arange(5), np.append(0, np.cumsum(3.0 ** np.arange(4)))
    left = [np.linalg.lstsq(free[:t, None], forced[:t])[1][0] for t in range(2, 6)]
    assert result.magnitude["jump[1]"][1:] == sizes(np.power(left, -0.5))


def test_an_unknown_initial_state_that_the_system_soon_forgets():
    result = solved(
        """
        signal u in reals(12)
        signal start in reals(2)
        signal wander in box(-0.1 * ones(12), 0.1)
        signal rho in reals()
        observe y ~ gaussian(response([[0.1, 0], [1, 0.05]], [1, 0], [0, 1], u + wander, initial = start), sigma = 1)
        hypothesis calm: u == 0
        hypothesis step[k in [5, 6, 7]]: u[:k] == 0 and u[k:] >= rho
        detect fault: calm vs step with false_alarm = 0.01, miss = 0.01, magnitude = rho, at = range(8, 12)
    """,
        "clarabel",
    )
    assert not result.notes
    assert all(1 < np.divide(result.magnitude[name], result.lower_bound[name]).max() < 1.3 for name in result.magnitude)


def test_noise_that_is_correlated_in_time():
    C = 0.6 ** np.abs(np.subtract.outer(np.arange(5), np.arange(5)))
    result, shape = jumps("gaussian(u, cov = C)", options=", at = [2, 4]", C=C), np.arange(5) >= 1
    assert result.magnitude["jump[1]"] == sizes(
        [(shape[:t] @ np.linalg.solve(C[:t, :t], shape[:t])) ** -0.5 for t in (3, 5)], 4
    )


def test_several_observations_with_complex_frames():
    result = jumps(
        "gaussian(u[:, None] * [1j, 0], var = 2)\nobserve w ~ gaussian(u, var = v)", signals="signal v in box(0.5, 1)"
    )
    assert result.magnitude["jump[3]"][3:] == sizes([0.5**0.5, 0.5])
    monitor = result.monitor()
    assert [monitor.update(y=[9j * (t > 2), 50], w=0) for t in range(5)] == [False, False, False, True, True]
    with pytest.raises(infsup.ModelError, match="by name"):
        result.monitor().update([0, 0])


def test_a_fault_of_either_sign_and_a_nominal_union():
    either = jumps("gaussian(u, sigma = 1)", jump="u == rho * (range(5) >= k) or u == -rho * (range(5) >= k)")
    assert either.magnitude["jump[3]"][3:] == sizes([1, 0.5**0.5], 20)
    assert either.apply(y=[[0, 0, 0, -9], [0, 0, 0, 9], [0, 0, 0, 0]]).alarm == [3, 3, None]
    modes = jumps("gaussian(u, sigma = 1)", calm="u == 0 or u == (range(5) >= 3)")
    assert modes.magnitude["jump[3]"][3] == pytest.approx(1 + z(0.01) + z(0.1), rel=1e-5)


def test_magnitudes_stop_at_the_ends_of_their_range():
    result = jumps("gaussian(u, sigma = 1)", signals="assume 2 <= rho <= 3")
    assert result.magnitude["jump[1]"] == pytest.approx([np.inf, np.inf, (z(0.01) + z(0.2)) / 2**0.5, 2, 2], rel=1e-5)


@pytest.mark.parametrize(
    ("scheme", "draw"),
    [
        ("poisson(10 * (base + u))", lambda rng, mean: rng.poisson(10 * mean)),
        ("poisson(1e10 * (base + u))", lambda rng, mean: rng.poisson(1e10 * mean)),
        ("subgaussian(base + u, sigma = 1)", lambda rng, mean: mean + rng.choice([-1, 1], mean.shape)),
        (
            "bernoulli((base + u)[:, None] * ones(16) / 4)",
            lambda rng, mean: (rng.random((*mean.shape, 16)) < mean[..., None] / 4) * 1,
        ),
    ],
)
def test_other_schemes_keep_both_promises(scheme, draw):
    result, rng = jumps(scheme, signals="signal base in box(1, 2)"), np.random.default_rng(1)
    size = result.magnitude["jump[3]"][4]
    assert size / 3.5 < result.lower_bound["jump[3]"][4] < size
    for base in (1, 2):
        mean = np.full((3000, 5), float(base))
        assert np.mean(alarms(result, y=draw(rng, mean)) <= 4) < 0.1
        assert np.mean(alarms(result, y=draw(rng, mean + size * (np.arange(5) >= 3))) > 4) < 0.2


def test_the_monitor_agrees_with_a_file_of_frames(tmp_path):
    infsup.compile(STEPS.rstrip() + ", at = [1, 3]").solve().save(tmp_path / "rule.npz")
    result, frames = infsup.restore(tmp_path / "rule.npz")["fault"], RESPONSE @ [0, 0, 4.5, 4.5]
    monitor, trace = result.monitor(), result.trace(frames)
    for row, frame in enumerate(frames):
        assert monitor.update(frame) == (row == 3)
        assert (monitor.statistic, monitor.threshold) == pytest.approx(np.array(trace)[:, row], nan_ok=True)
    applied = result.apply(y=frames)
    assert (monitor.alarm, monitor.accepted) == (applied.alarm, applied.accepted) and applied.accepted[0] == "step[2]"
    assert (result.apply(y=frames[:3]).alarm, result.apply(y=frames[:3]).accepted) == (None, [])
    quiet = result.monitor()
    assert not any(quiet.update(0) for _ in range(4))
    with pytest.raises(infsup.ModelError, match="5 frames"):
        quiet.update(0)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STEPS.replace(", magnitude = rho", ""), "magnitude = size"),
        (STEPS.replace("sigma = 1)", "sigma = 1) repeat 3"), "repeat"),
        (STEPS.replace("box(-0.1 * ones(4), 0.1)", "reals(4)"), "no fault can be told"),
        (STEPS.replace("hypothesis calm", "observe w ~ gaussian(u[:2], sigma = 1)\nhypothesis calm"), "first axis"),
        (STEPS.replace("u == 0\n", "u == 0 and u[0] >= 1\n"), "no signal satisfies `calm`"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(infsup.ModelError, match=words):
        solved(text)


def test_counts_with_no_bound_on_their_rate_get_no_guarantee():
    with pytest.raises(infsup.InfsupError, match=r"upper bound|no fault can be told"):
        jumps("poisson(base + u)", signals="signal base in box(0, inf)", backend="clarabel")


def test_discrete_frames_by_enumeration():
    text = """
        signal u in reals(6)
        signal rho in reals()
        observe y ~ discrete([0.9, 0.08, 0.02] + u[:, None] * [-1, 0, 1])
        hypothesis calm: u == 0
        hypothesis worn[k in [0, 2]]: u[:k] == 0 and u[k:] >= rho
        detect fault: calm vs worn with false_alarm = 0.1, miss = 0.2, magnitude = rho, at = [3, 5]
    """
    result, streams = solved(text), np.indices((3,) * 6).reshape(6, -1).T
    rows = alarms(result, y=streams)

    def chances(u):
        return (np.array([0.9, 0.08, 0.02]) + np.outer(u, [-1, 0, 1]))[range(6), streams].prod(axis=1)

    assert 0 < chances(np.zeros(6)) @ np.isfinite(rows) <= 0.1
    for k, step in [(0, 0), (0, 1), (2, 1)]:
        size = result.magnitude[f"worn[{k}]"][step]
        assert size < 0.9 and chances(size * (np.arange(6) >= k)) @ (rows > result.at[step]) <= 0.2


@pytest.mark.parametrize(
    ("signals", "scheme", "is_flat"),
    [
        ("signal m in reals()", "gaussian(m + u, cov = toeplitz(0.6 ^ range(5)))", True),
        ("signal m in reals(2)", "subgaussian(1e6 + m[0] + 1e-6 * m[1] * range(5) + u, sigma = 1e-2)", True),
        ("signal m in box(-100, 100)\nassume rho >= 0", "gaussian(m + u, sigma = [1, 2, 3, 4, 5])", True),
        ("signal m in box(-0.1, 0.1)", "gaussian(m + u, sigma = 1)", False),
        ("signal m in complex()", "gaussian(m + (1 + 2j) * u, sigma = 1)", True),
    ],
)
def test_the_closed_form_agrees_with_the_programs(signals, scheme, is_flat, monkeypatch):
    found, flat_contrast = [], fault.flat_contrast
    monkeypatch.setattr(fault, "flat_contrast", lambda each: found.append(flat_contrast(each)) or found[-1])
    direct = jumps(scheme, signals=signals)
    assert any(found) == is_flat
    bounds = direct.lower_bound
    monkeypatch.setattr(fault, "flat_contrast", lambda each: None)
    programmed = jumps(scheme, signals=signals)
    for name in direct.magnitude:
        assert direct.magnitude[name] == pytest.approx(programmed.magnitude[name], rel=1e-4)
        assert bounds[name] == pytest.approx(programmed.lower_bound[name], rel=1e-4)
    for mine, theirs in zip(direct.checkpoints, programmed.checkpoints, strict=True):
        assert mine.weights == pytest.approx(theirs.weights, abs=2e-3 * np.abs(theirs.weights).max())
