"""What each plot shows, read back from its figure."""

import pickle

import numpy as np
import pytest
from report_pages import line, panel
from scipy.stats import norm

import infsup
from infsup.pictures import marks
from infsup.pictures.canvas import Panel, figure

FREE = "signal x in reals(3)\nobserve y ~ gaussian(2 * x, sigma = 1)\n"
POINTS = """signal x in reals()
hypothesis H[k in [0, 2, 6]]: x == k
observe y ~ gaussian(x, sigma = 1)
"""


def solved(text, **params):
    return infsup.compile(text, **params).solve()


def test_a_vector_shows_its_estimate_and_weights():
    picture = solved(FREE + "data y = [2, 4, 8]\nestimate e: x")["e"].plot()
    assert line(panel(picture, "Estimate"), "estimate")[1] == pytest.approx([1, 2, 4])
    assert line(panel(picture, "Estimate"), "data y")[1] == pytest.approx([2, 4, 8])
    assert np.asarray(panel(picture, "Weights").images[0].get_array()) == pytest.approx(np.eye(3) / 2, abs=1e-6)
    assert "at most 0.867" in picture.get_suptitle()  # the root of 3 / 4, rounded up


def test_a_family_is_one_forest_plot():
    (axes,) = solved(FREE + "data y = [2, 4, 8]\nestimate e[k in range(3)]: x[k] with confidence = 0.9").plot().axes
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["e[0]", "e[1]", "e[2]"]
    ends = np.array(axes.collections[0].get_segments())[:, :, 0]
    assert ends == pytest.approx(np.add.outer([1, 2, 4], norm.interval(0.9, scale=0.5)), rel=1e-4)


def test_a_test_shows_log_likelihood_ratios_and_pairwise_risks():
    picture = solved(POINTS + "data y = 1.5\ntest t: H")["t"].plot()
    leads = panel(picture, "Lead")
    assert [tick.get_text() for tick in leads.get_yticklabels()] == ["H[2]", "H[0]", "H[6]"]
    assert [bar.get_width() > 0 for bar in leads.patches] == [True, False, False]
    risks = panel(picture, "each pair").images[0].get_array()
    expected = -(np.subtract.outer([0, 2, 6], [0, 2, 6]) ** 2) / 8 / np.log(10)
    assert risks.filled(0) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_sequential_trace_crosses_zero_where_the_test_stops(seed):
    text = POINTS.replace("sigma = 1)", "sigma = 4) repeat 2") + "test t: H with sequential = true, risk = 0.05"
    result = solved(text)["t"].apply(y=np.random.default_rng(seed).normal(2, 4, 400))
    axes = panel(result.plot(), "Evidence")
    traces = {name: line(axes, name) for name in result.hypotheses}
    crossings = {name: steps[evidence >= 0] for name, (steps, evidence) in traces.items()}
    assert [name for name, steps in crossings.items() if not steps.size] == result.accepted
    assert np.concatenate(list(crossings.values())).max() == result.stopped_at


def test_a_change_detector_shows_its_statistic_passing_the_threshold():
    text = "signal x in reals(2)\nobserve y ~ gaussian(x, sigma = 1)\n"
    frames = np.outer(np.arange(8) >= 5, [9, 9])
    result = solved(text + "detect d: change in y with horizon = 8, false_alarm = 0.01, miss = 0.1")["d"]
    axes = panel(result.apply(y=frames).plot(), "Alarm at row 5")
    rows, statistic = line(axes, "statistic")
    assert rows[statistic > line(axes, "threshold")[1]][0] == 5
    assert panel(result.plot(), "Smallest change").patches[0].get_width() == result.magnitude


def test_a_fit_shows_its_intervals():
    axes = panel(solved(FREE + "data y = [2, 4, 8]\nfit f: likelihood with confidence = 0.9")["f"].plot(), "Fitted")
    ends = np.array(axes.collections[0].get_segments())[:, :, 0]
    assert ends == pytest.approx(np.add.outer([1, 2, 4], norm.interval(0.9, scale=0.5)))


def test_a_sweep_shows_a_band_with_a_gap_where_a_point_failed():
    text = "param M = 1\nsignal x in reals()\nsignal bias in box(-M, M)\nobserve y ~ gaussian(x + bias, sigma = 1e-6)\n"
    rows = infsup.compile(text + "data y = 5\nestimate e: x with confidence = 0.9").sweep({"M": [3, 1, -1, 2]})
    picture = rows.plot()
    corners = panel(picture, "90% interval").collections[0].get_paths()[0].vertices
    assert np.abs(corners[:, 1] - 5) == pytest.approx(corners[:, 0], rel=1e-3)
    at, risks = line(panel(picture, "error at 90% confidence"), "risk")
    assert (list(at), risks) == ([-1, 1, 2, 3], pytest.approx([np.nan, 1, 2, 3], rel=1e-3, nan_ok=True))


def test_a_sweep_over_two_params_has_a_line_for_each_value_of_one():
    text = "param n = 1\nparam s = 1\nsignal x in reals()\nobserve y ~ gaussian(x, sigma = s) repeat n\nestimate e: x"
    rows = infsup.compile(text).sweep({"n": [1, 16, 400], "s": [1, 2]})
    (axes,) = rows.plot().axes
    assert (axes.get_xlabel(), axes.get_xscale()) == ("n", "log")
    assert line(axes, "s = 2")[1] == pytest.approx([2, 0.5, 0.1], rel=1e-4)
    assert line(rows.plot(["e"], over="s").axes[0], "n = 16")[1] == pytest.approx([0.25, 0.5], rel=1e-4)
    with pytest.raises(infsup.ModelError, match="no swept param `t`"):
        rows.plot(over="t")


@pytest.mark.parametrize("size", [1, 1200, 1201, 2399, 100_003])
def test_thinning_keeps_the_extremes(size):
    values = np.random.default_rng(size).normal(size=size)
    values[size // 3 : size // 2] = np.nan
    places = marks.thinned(values)
    assert places.size <= marks.POINTS + 2
    assert {0, size - 1, np.nanargmin(values), np.nanargmax(values)} <= set(places)


def test_a_large_image_keeps_its_spikes():
    values = np.zeros((700, 1500))
    values[3, 5], values[600, 1400] = 7, -2
    shown = figure([Panel("", lambda axes: marks.image(axes, values))]).axes[0].images[0].get_array()
    assert (shown.shape, shown.min(), shown.max()) == ((marks.PIXELS, marks.PIXELS), -2, 7)


def test_a_figure_shows_in_a_notebook_and_pickles():
    picture = solved(FREE + "estimate e: x")["e"].plot()
    assert pickle.loads(pickle.dumps(picture))._repr_png_()[0].startswith(b"\x89PNG")


def test_a_narrow_filter_on_a_large_image_is_shown_close_up():
    values = np.zeros((600, 600))
    values[300, 400:402] = 1, -2
    (drawn,) = figure([Panel("", lambda axes: marks.signed_image(axes, values))]).axes[0].images
    left, right, bottom, top = (round(edge + 0.5) for edge in drawn.get_extent())
    assert np.array_equal(drawn.get_array(), values[top:bottom, left:right])
    assert (drawn.get_array().min(), right - left < 20) == (-2, True)
