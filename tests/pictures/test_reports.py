import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from report_pages import Page, reported

import infsup
from infsup import examples
from infsup.cli import main
from infsup.model.errors import Source
from infsup.runtime.procedure import Designed, Procedure

pytestmark = pytest.mark.filterwarnings("error")

MEAN = """# The mean of a few draws.
param sigma = 2
signal x in reals()
observe y ~ gaussian(x, sigma = sigma) repeat 4
estimate level: x with confidence = 0.95
"""
ODD = r"<script>$\frac{$</b>&_日本"


def example(name):
    return infsup.load(Path(examples.__file__).parent / name / f"{name}.inf")


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("tomography", ["Estimate", "Data y", "Weights of entry 4, 4", "Hardest signal: image"]),
        ("rate_ratio", ["Estimate and 95% interval"]),
        ("exposure", ["Effort", "Hardest signals: amount"]),
        ("variance_change", ["The detector's quadratic form"]),
        ("fault", ["Alarm at row 7", "Smallest fault sure to be caught"]),
        ("model_choice", ["Fitted level", "Objective of each member"]),
    ],
)
def test_each_kind_of_target_has_its_guarantee_and_plots(name, titles, tmp_path):
    solution = example(name).solve()
    page = reported(solution, tmp_path)
    assert set(titles) <= set(page.plots)
    assert solution.source.text.strip() in page.text
    for text in (page.text, Page(solution._repr_html_()).text):
        words = " ".join(text.split())
        assert all(result.procedure.guarantee().partition("`")[0].strip() in words for result in solution.values())


@pytest.mark.parametrize("at", ["[11]", "range(12)"])
def test_many_faults(at, tmp_path):
    text = f"""signal x in reals(12)
    signal size in reals()
    observe y ~ gaussian(x, sigma = 1)
    hypothesis calm: x == 0
    hypothesis spike[k in range(9)]: x == size * (range(12) == k)
    detect d: calm vs spike with false_alarm = 0.05, miss = 0.05, magnitude = size, at = {at}"""
    page = reported(infsup.compile(text).solve(), tmp_path)
    assert "spike[0]" in page.plots["Smallest fault sure to be caught"]
    assert "by row 11" in page.text


def test_the_risk_stands_beside_the_lower_bound(tmp_path):
    solution = infsup.compile(MEAN).solve()
    for text in (reported(solution, tmp_path).text, Page(solution["level"]._repr_html_()).text):
        assert "1.96risk, proved for this procedure" in text  # 1.959964, rounded up
        assert re.search(r"1\.95\d*lower bound for every procedure", text)


def test_a_users_text_stays_text(tmp_path):
    text = f"""# {ODD}
    param word = "a"
    signal _x in reals(2)
    observe y ~ gaussian(_x, sigma = 1)
    data y = [0, 1]
    hypothesis _H[k in ["{ODD}", "$x$", "c"]]: _x == (k == "$x$") + 2 * (k == "c")
    estimate e[k in ["{ODD}", "$x$"]]: _x[0]
    test t: _H
    """
    model = infsup.compile(text)
    solution, rows = model.solve(), model.sweep({"word": [ODD, "$x$"]}, targets=["t"])
    page = reported(solution, tmp_path)
    assert f"e[{ODD}]" in page.text
    assert "e[$x$]" in page.plots["Estimate ± worst root mean squared error"]
    assert "_H[$x$]" in map(str.strip, page.plots["Hardest signals: _x"])
    assert "$x$" in reported(rows, tmp_path).plots["t: chance of error"]
    for shown in (solution, rows, solution["t"]):
        Page(shown._repr_html_()).check_is_inert()
        assert shown.plot()._repr_png_()
    assert ODD in Page(rows._repr_html_()).text


def test_data_that_contradict_the_model_are_flagged(tmp_path):
    text = "signal x in ball(3, p = 1)\nobserve y ~ gaussian(x, sigma = 0.01)\ndata y = [9, 9, 9]\nestimate a: x\n"
    solution = infsup.compile(text + 'estimate b: x with method = "polyhedral", confidence = 0.9').solve()
    text = reported(solution, tmp_path).text
    assert "contradict the model" in text
    assert text.count("see note") == 1


@pytest.mark.parametrize(
    "text",
    [
        "signal x in complex(2)\nobserve y ~ gaussian(x, sigma = 1)\ndata y = [1j, 2]\n"
        "estimate a: x\nestimate b: x[0]\nfit c: likelihood with confidence = 0.9",
        "signal x in reals(2, 3, 2)\nobserve y ~ gaussian(x, sigma = 1e-9)\ndata y = 1e6 * ones(2, 3, 2)\n"
        "estimate a: x\nestimate b: x[0, :1, :1]",
        "signal p in simplex(3)\nobserve y ~ discrete(p) repeat 30\ndata y = counts([10, 20, 0])\n"
        "observe z ~ poisson(p[0] + 1)\ndata z = 2\nestimate a: p\nestimate b: p[0] with confidence = 0.9",
        "signal x in box(0, 0)\nobserve y ~ gaussian(x, sigma = 1)\ndata y = 0\nestimate a: x",
        "signal x in reals()\nobserve y ~ gaussian(x, sigma = 1)\ndata y = 0\n"
        "hypothesis A: x <= 1\nhypothesis B: x >= 0\ntest t: A vs B",
    ],
    ids=["complex", "three axes", "two observations", "no risk", "overlap"],
)
def test_odd_shapes(text, tmp_path):
    solution = infsup.compile(text).solve()
    assert len(reported(solution, tmp_path).plots) >= 1
    assert solution.plot().axes


def test_a_long_signal_whose_weights_are_an_operator_gives_a_small_page(tmp_path):
    text = """signal x in reals(100000)
    observe y ~ gaussian(convolve(x, [1, 6, 1], mode = "wrap"), sigma = 1)
    data y = randn(100000)
    estimate e: x"""
    page = reported(infsup.compile(text).solve(), tmp_path)
    assert "Weights of entry 50000" in page.plots
    assert page.size < 300_000


def test_a_large_batch_gives_a_small_page(tmp_path):
    text = MEAN + "hypothesis low: x <= -1\nhypothesis high: x >= 1\ntest sign: low vs high"
    draws = np.repeat(np.linspace(-1, 3, 100_000), 4).reshape(-1, 4)
    page = reported(infsup.compile(text).solve().apply(y=draws), tmp_path)
    assert {"75%", "25%"} < set(page.plots["Accepted, of 100,000 data sets"])
    assert page.size < 150_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Novel(Procedure):
    kind = "novel"
    scores: object = None

    def reported(self):
        return ("scores",)

    def guarantee(self):
        return "Something holds."

    def apply(self, samples):
        return {}


def test_a_procedure_of_a_new_kind_shows_its_arrays(tmp_path):
    scores = {"full": np.arange(9.0), "empty": None}
    designs = [Designed(name, Novel(method="m", channels=(), scores=each), "b", 0.0) for name, each in scores.items()]
    solution = infsup.Solution(Source("m.inf", ""), {design.name: infsup.Result(design) for design in designs})
    page = reported(solution, tmp_path)
    assert (list(page.plots), page.text.count("Something holds.")) == (["scores"], 2)
    with pytest.raises(infsup.ModelError, match="no numbers to plot"):
        solution["empty"].plot()


class TestCommands:
    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        Path("mean.inf").write_text(MEAN)

    def page(self, command, status=0):
        done = CliRunner().invoke(main, [*command.split(), "--report", "out.html"], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return Page(Path("out.html").read_text(encoding="utf-8"))

    def test_run_and_apply(self):
        assert "sigma=4" in self.page("run mean.inf --set sigma=4 --save mean.npz --json").text
        page = self.page("apply mean.npz --data y=[9,9,11,11]")
        assert "[6.08, 13.92]" in page.text
        assert "Estimate and 95% interval" in page.plots

    def test_a_failed_target_is_on_the_page_with_the_others(self):
        Path("mean.inf").write_text(MEAN + "signal unseen in reals()\nestimate hopeless: unseen")
        text = self.page("run mean.inf", status=2).text
        assert "mean.inf:7:1" in text
        assert "with probability at least 95%" in text

    def test_sweep_with_a_failed_point(self):
        page = self.page("sweep mean.inf --over sigma=[1,-1,2]", status=2)
        assert "level: error at 95% confidence" in page.plots
        assert "failed sigma = -1" in page.text

    def test_compare(self):
        assert {"clarabel", "lower bound"} < set(self.page("compare mean.inf --backend clarabel").plots["level: risk"])

    def test_simulate(self):
        assert "on simulated data" in self.page("simulate mean.inf --trials 200").text

    @pytest.mark.parametrize("command", ["run", "compare", "simulate", "sweep --over sigma=[1]"])
    @pytest.mark.parametrize(("name", "cause"), [("mean.inf", "`.html`"), ("nowhere/out.html", "no folder")])
    def test_a_bad_name_is_refused_before_the_work(self, command, name, cause):
        done = CliRunner().invoke(main, [*command.split(), "mean.inf", "--report", name])
        assert (done.exit_code, done.stdout, Path("mean.inf").read_text()) == (2, "", MEAN)
        assert cause in done.stderr


def test_nothing_is_imported_before_it_is_needed_and_no_setting_changes(tmp_path):
    script = f"""
import sys, infsup, infsup.cli
solution = infsup.compile({MEAN!r}).solve(data={{"y": [1, 2, 3, 4]}})
assert not [name for name in sys.modules if name.startswith(("infsup.pictures", "infsup.editors", "pygls", "IPython"))]
solution._repr_html_()
assert "matplotlib" not in sys.modules
import matplotlib
before = list(dict.items(matplotlib.rcParams))
solution.plot(), solution.report(sys.argv[1])
assert "matplotlib.pyplot" not in sys.modules and list(dict.items(matplotlib.rcParams)) == before
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "out.html"], check=True)
