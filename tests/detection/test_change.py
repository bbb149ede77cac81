"""`detect N: change in y`, against closed forms and simulation."""

import pickle
import tracemalloc

import numpy as np
import pytest
from helpers import solved
from scipy import stats

import infsup

MOVIE = """
signal x in reals(256, 256)
signal v in box(50, 100)
observe y ~ gaussian(x, var = v)
detect cut: change in y with horizon = 9, false_alarm = 0.01, miss = 0.01
""".rstrip()
TRIALS = 8000


def watching(scheme="gaussian(x, sigma = 2)", options="", signals="signal x in reals(6)", **params):
    lines = [*(f"param {name}" for name in params), signals, f"observe y ~ {scheme}"]
    lines.append(f"detect cut: change in y with horizon = 6, false_alarm = 0.1, miss = 0.2{options}")
    return solved("\n".join(lines), **params)


def alarms(result, frames):
    return np.array([np.inf if row is None else row for row in result.apply(y=frames).alarm])


def errors(result, noise, shift):
    """The rates of false alarms and of misses, for noise of shape (trials, frames, ...)."""
    changed = noise.copy()
    changed[:, result.baseline :] += shift
    return np.mean(alarms(result, noise + 1e3) < np.inf), np.mean(alarms(result, changed) > result.baseline)


def slack(chance):
    return 4 * np.sqrt(chance * (1 - chance) / TRIALS)


def test_the_lectures_quadratic_detector():
    result = solved(MOVIE + ', method = "quadratic"')
    assert result.magnitude == pytest.approx(2717.426, abs=2e-3)
    assert 2 * result.threshold == pytest.approx(366.9272 / 2.71360e-5, rel=1e-5)
    assert result.lower_bound == pytest.approx(2621.154, abs=2e-3)


def test_the_chi_square_rule_is_the_default():
    result = solved(MOVIE)
    assert (result.method, result.magnitude) == ("chi-square", pytest.approx(2630.929, abs=2e-3))
    assert 2 * result.threshold == pytest.approx(13327199.1, rel=1e-7)


def test_a_baseline_of_two_learns_the_noise():
    result = solved(MOVIE + ", baseline = 2")
    assert (result.method, result.magnitude) == ("F", pytest.approx(645.165, abs=2e-3))
    assert result.lower_bound == pytest.approx(505.86, abs=1e-2)


def test_known_noise_is_better_used_than_learnt():
    result = watching(options=", baseline = 3")
    assert result.method == "chi-square"
    power = stats.ncx2.sf(stats.chi2.isf(0.1 / 3, 6), 6, result.magnitude**2 / 4 * 3 / 4)
    assert power == pytest.approx(0.8, abs=1e-7)


@pytest.mark.parametrize(("entries", "low"), [(1, 0.1), (3, 0.0), (20, 0.01), (60, 0.02), (400, 0.0), (400, 0.9)])
def test_the_magnitude_covers_every_noise_level_in_the_range(entries, low):
    result = watching("gaussian(x, var = v)", signals=f"signal x in reals({entries})\nsignal v in box({low}, 1)")
    levels = np.linspace(max(low, 1e-4) ** 0.5, 1, 400) ** 2
    misses = stats.ncx2.cdf(stats.chi2.isf(0.02, entries) / levels, entries, result.magnitude**2 / 2 / levels)
    assert 0.199 < misses.max() <= 0.2
    assert 0.7 * result.magnitude < result.lower_bound < result.magnitude


@pytest.mark.parametrize("options", ["", ", baseline = 2", ", baseline = 4", ', method = "quadratic"'])
def test_false_alarms_and_power_at_the_hardest_streams(options):
    result = watching("gaussian(x, var = v)", options, "signal x in reals(40)\nsignal v in box(0.5, 4)")
    quiet, changed = result.scenarios
    noise = np.random.default_rng(0).standard_normal((TRIALS, 6, 40))
    false_alarms = errors(result, noise * quiet.signals["v"] ** 0.5, 0)[0]
    misses = errors(result, noise * changed.signals["v"] ** 0.5, changed.shift)[1]
    assert np.linalg.norm(changed.shift) == pytest.approx(result.magnitude)
    assert false_alarms < 0.1 + slack(0.1) and misses < 0.2 + slack(0.2)
    if result.method != "quadratic":
        assert false_alarms > 0.085 and misses > 0.2 - slack(0.2)


@pytest.mark.parametrize("seed", range(6))
def test_correlated_uneven_and_singular_noise(seed):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((6, 6 if seed % 3 else 4)) * rng.uniform(0.1, 3, (6, 1))
    root = np.diag(rng.uniform(0.9, 1.1, 6)) if seed == 1 else root
    result = watching("gaussian(x, cov = C)", f", baseline = {1 + seed % 2}", C=root @ root.T)
    noise = rng.standard_normal((TRIALS, 6, root.shape[1])) @ root.T
    for direction in np.linalg.eigh(root @ root.T)[1].T[[0, -1]]:
        false_alarms, misses = errors(result, noise, result.magnitude * direction)
        assert false_alarms < 0.1 + slack(0.1) and misses < 0.2 + slack(0.2)
    assert result.lower_bound is None or result.lower_bound < result.magnitude


def test_an_unknown_multiple_of_a_covariance_costs_little_in_a_narrow_range():
    C = np.eye(6) + 0.05
    known = watching("gaussian(x, cov = 3 * C)", C=C)
    scaled = watching("gaussian(x, cov = v * C)", signals="signal x in reals(6)\nsignal v in box(2.9, 3)", C=C)
    assert known.magnitude <= scaled.magnitude < 1.005 * known.magnitude


@pytest.mark.parametrize("entries", [5, 80])
def test_variances_that_move_separately(entries):
    highs = np.linspace(1, 4, entries)
    signals = f"signal x in reals({entries})\nsignal v in box(highs / 2, highs)"
    result = watching("gaussian(x, var = v)", ", baseline = 2", signals, highs=highs)
    assert result.method == "quadratic"
    assert result.scenarios[0].signals["v"] == pytest.approx(highs, rel=1e-5)
    noise = np.random.default_rng(1).standard_normal((TRIALS // 4, 6, entries))
    for variances in (highs, highs / 2):
        false_alarms, misses = errors(result, noise * variances**0.5, result.magnitude * np.eye(entries)[-1])
        assert false_alarms < 0.11 and misses < 0.2


@pytest.mark.parametrize("variance", ["x[0]", "v"])
def test_noise_that_changes_with_the_mean_is_not_learnt(variance):
    signals = "signal x in reals(400)\nsignal v in box(1, 4)\nassume x[0] == v"
    assert watching(f"gaussian(x, var = {variance})", ", baseline = 3", signals).method == "chi-square"


def test_subgaussian_noise_may_vanish():
    result = watching("subgaussian(x, sigma = 1)", ", baseline = 2", "signal x in reals(50)")
    signs = np.random.default_rng(2).choice([-1.0, 1.0], (2000, 6, 50))
    for noise in (signs, 0 * signs):
        false_alarms, misses = errors(result, noise, result.magnitude / 50**0.5)
        assert false_alarms < 0.1 and misses < 0.2


def test_only_directions_in_which_the_mean_moves_are_watched():
    result = watching("gaussian(level * ones(100), sigma = 1)", signals="signal level in reals()")
    assert result.magnitude == pytest.approx(2**0.5 * (stats.norm.isf(0.01) + stats.norm.isf(0.2)), rel=1e-6)
    assert result.scenarios[1].shift == pytest.approx(np.full(100, result.scenarios[1].shift[0]))


def test_complex_frames():
    result = watching(signals="signal x in complex(3)")
    assert result.magnitude == pytest.approx(watching("gaussian(x, var = 2)").magnitude)
    assert result.apply(y=[[0, 0, 0], [0, 0, 0], [0, 20j, 0]]).alarm == 2


def test_bounded_frames_keep_the_guarantee_and_lose_the_lower_bound():
    result = watching(signals="signal x in box(zeros(6), 1)")
    assert (result.magnitude, result.lower_bound) == (watching().magnitude, None)


def test_noise_without_a_bound_needs_a_baseline():
    signals = "signal x in reals(6)\nsignal v in box(0, inf)"
    with pytest.raises(infsup.ModelError, match="baseline = 2"):
        watching("gaussian(x, var = v)", "", signals)
    result = watching("gaussian(x, var = v)", ", baseline = 2", signals)
    assert result.to_dict()["magnitude"] is None
    noise = 1e7 * np.random.default_rng(3).standard_normal((TRIALS, 6, 6))
    assert errors(result, noise, 0)[0] == pytest.approx(1 - 0.975**4, abs=slack(0.1))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    def design(size):
        signals = f"signal x in reals(50)\nsignal v in box({size**2}, {2 * size**2})"
        result = watching("gaussian(x, var = v)", signals=signals)
        return np.array([result.magnitude, result.lower_bound])

    assert design(unit) == pytest.approx(unit * design(1), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("scheme", "signals", "words"),
    [
        ("poisson(x)", "signal x in box(1, 2)", "H0 vs FAMILY"),
        ("gaussian(x, cov = C)", "signal x in reals(2)\nsignal C in psd(2)", "cov = v \\* C"),
        ("gaussian(x, sigma = 0)", "signal x in reals(2)", "no noise"),
        ("gaussian(x)", "signal x in reals(2)", "not stated"),
    ],
)
def test_what_has_no_valid_rule_is_refused(scheme, signals, words):
    with pytest.raises(infsup.ModelError, match=words):
        watching(scheme, signals=signals)


def test_the_horizon_comes_from_the_repeats_or_the_data():
    text = "signal x in reals(2)\nobserve y ~ gaussian(x, sigma = 1) {}\n"
    text += "detect cut: change in y with false_alarm = 0.1, miss = 0.1"
    assert solved(text.format("repeat 7")).horizon == 7
    result = solved(text.format("\ndata y = [[0, 0], [0, 1], [9, 9]]"))
    assert (result.horizon, result.alarm) == (3, 2)
    with pytest.raises(infsup.ModelError, match="horizon = "):
        solved(text.format(""))


@pytest.mark.parametrize("options", ["", ", baseline = 2", ', baseline = 2, method = "quadratic"'])
def test_the_monitor_agrees_with_a_file_of_frames(options, tmp_path):
    text = f"""
        signal x in reals(4, 5)
        signal v in box(0.1, {"inf" if options == ", baseline = 2" else 1})
        observe y ~ gaussian(x, var = v)
        detect cut: change in y with horizon = 6, false_alarm = 0.01, miss = 0.1{options}
    """
    infsup.compile(text).solve().save(tmp_path / "rule.npz")
    result = pickle.loads(pickle.dumps(infsup.restore(tmp_path / "rule.npz")["cut"]))
    frames = 1e6 + np.random.default_rng(4).standard_normal((6, 4, 5)) / 2
    frames[4:] += 3
    monitor, trace = result.monitor(), result.trace(frames)
    for row, frame in enumerate(frames[:5]):
        assert monitor.update(frame if row % 2 else frame.ravel()) == (row == 4)
        assert (monitor.statistic, monitor.threshold) == pytest.approx(np.array(trace)[:, row], nan_ok=True)
    assert monitor.alarm == result.apply(y=frames.reshape(6, 20)).alarm == 4
    assert result.apply(y=frames[:4]).alarm is None
    assert monitor.update(frames[5]) and (monitor.steps, monitor.alarm) == (5, 4)
    with pytest.raises(infsup.ModelError, match="12 frames"):
        result.apply(y=np.concatenate([frames, frames]))


def test_the_statistic_is_the_f_ratio_of_the_frames():
    result = watching("gaussian(x, var = v)", ", baseline = 2", "signal x in reals(30)\nsignal v in box(0, inf)")
    frames = np.random.default_rng(5).standard_normal((6, 30))
    q = [t / (t + 1) * np.sum((frames[t] - frames[:t].mean(axis=0)) ** 2) for t in range(1, 6)]
    trace = result.trace(y=frames)
    assert trace.statistic[2:] == pytest.approx([q[t] / np.mean(q[:t]) for t in range(1, 5)])
    assert trace.threshold[2:] == pytest.approx(stats.f.isf(0.1 / 4, 30, 30 * np.arange(1, 5)))


def test_a_monitor_survives_a_bad_frame_and_does_not_grow():
    text = "signal x in reals(1000)\nobserve y ~ gaussian(x, sigma = 1)\n"
    monitor = solved(text + "detect cut: change in y with horizon = 1e9, false_alarm = 0.1, miss = 0.1").monitor()
    for wrong in (np.zeros(999), np.full(1000, np.nan)):
        with pytest.raises(infsup.ModelError):
            monitor.update(wrong)
    tracemalloc.start()
    assert not any(monitor.update(np.zeros(1000)) for _ in range(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert monitor.steps == 200 and peak < 40 * 8000
