"""The real command line, under a cap on memory and on processor time, at and past each limit."""

import re
import sys

import pytest
from capped_command import run_capped

import infsup
from infsup.dsl import checker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on the address space")

WHITE = "observe y ~ gaussian(x, sigma = 1)"
SMALL = f"signal x in ball(2); {WHITE}"
DISCS = "signal x in reals(2); assume any(norm(x - [k, 0]) <= 0.3 for k in range({}))"
CHANCES = "false_alarm = 0.1, miss = 0.1"
SIDES = "hypothesis low: x[0, 0] <= 0.1; hypothesis high: x[0, 0] >= 0.5; test t: low vs high"
IMAGE = (
    "signal x in reals(512, 512); assume abs(x) <= 1 and norm(diff(x, axis = 0)) <= 5; "
    'observe y ~ gaussian(convolve(x, ones(3, 3), mode = "same"), sigma = 1)'
)
MATRIX = f"signal x in psd(400); assume trace(x) <= 1; {WHITE}"

# The fault is on the last line of each.
PAST_A_LIMIT = {
    "nesting": ("let a = " + "abs(" * 5000 + "1" + ")" * 5000, "nest|deep"),
    "array": ("let a = ones(100000, 100000)", "200,000,000"),
    "loops": ("let a = [i + j for i in range(100000) for j in range(100000)]", "1,000,000 turns"),
    "family": (f"{SMALL}; estimate e[k in range(900000)]: k * x[0]", "100,000 members"),
    "union": (f"signal x in reals(40); {WHITE}; assume all(e <= 0 or e >= 1 for e in x); estimate e: x", "10,000"),
    "pairs": (f"{SMALL}; hypothesis h[k in range(1100)]: x[0] == k; test t: h", "500,000"),
    "bins": (f"{SMALL}; estimate e: x[0] with confidence = 0.9, bins = 1e9", "500,000"),
    "pieces": (f"{DISCS.format(9000)}; observe y ~ poisson(x + 1); estimate e: x[0] with confidence = 0.9", "500,000"),
    "repeat": (f"{SMALL} repeat 1e300", "too large"),
}
TOO_LARGE = {
    "dense target": f"signal x in box(-ones(1000000), 1); {WHITE}; estimate e: cumsum(x)",
    "image": f"{IMAGE}; estimate e: x",
    "image's mean": f"{IMAGE}; estimate e: mean(x)",
    "image's test": f"{IMAGE}; {SIDES}",
    "transform": "signal x in complex(256, 256); assume norm(x, 1) <= 1; observe y ~ gaussian(dft(x), sigma = 1); "
    "estimate e: re(x[0, 0])",
    "counts": "signal x in ball(5000000); observe y ~ poisson(x + 1); estimate e: x[0] with confidence = 0.9",
    "tall": "signal x in ball(900); observe y ~ gaussian(concat([x for k in range(400)]), sigma = 1); "
    "estimate e: cumsum(x)",
    "fill": "let n = 40000; let j = round(1e7 * abs(randn(3, n))); let k = j - n * round(j / n - 0.49999); "
    "signal x in ball(n); observe y ~ gaussian(x + x[k[0]] + x[k[1]] + x[k[2]], sigma = 0.01); estimate e: x[0]",
    "psd": f"{MATRIX}; estimate e: x[0, 1]",
    "kernel": "signal w in reals(); observe y ~ gaussian_process(range(50000), length = w, variance = 1, noise = 1); "
    "data y = ones(50000); fit f: likelihood",
}


@pytest.fixture
def capped(tmp_path):
    def run(model, command="run", *options):
        (tmp_path / "m.inf").write_text(model.replace("; ", "\n"))
        status, output = run_capped(tmp_path, [command, "m.inf", *options])
        assert "Traceback" not in output
        return status, output

    return run


def last_line(model):
    return f"m.inf:{model.count('; ') + 1}:"


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit_the_line_is_named(name, capped):
    model, cause = PAST_A_LIMIT[name]
    status, output = capped(model)
    assert status == 2 and re.search(cause, output) and last_line(model) in output, output[:500]


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_would_not_fit_is_refused_by_prediction(name, capped):
    status, output = capped(TOO_LARGE[name])
    assert status == 1 and "would need about" in output and last_line(TOO_LARGE[name]) in output, output


@pytest.mark.parametrize("backend", ["clarabel", "cvxpy", "picos"])
def test_each_backend_refuses_by_prediction(backend, capped):
    status, output = capped(f"{MATRIX}; estimate e: x", "run", "--backend", backend)
    assert status == 1 and "would need about" in output, output


def test_explain_describes_what_would_not_fit(capped):
    status, output = capped(TOO_LARGE["image's mean"], "explain")
    assert status == 0 and "would need about" in output, output


def test_repeats_and_horizons_take_no_memory(capped):
    assert capped(f"{SMALL} repeat 1e15; estimate e: x")[0] == 0
    assert capped(f"{SMALL}; detect d: change in y with horizon = 1e12, {CHANCES}")[0] == 0


def test_sweeps_and_trials_have_limits(capped):
    model = f"param a = 1; param b = 1; {SMALL}; estimate e: x"
    status, output = capped(model, "sweep", "--over", "a=range(1000)", "--over", "b=range(1000)")
    assert status == 2 and "100,000 points" in output
    status, output = capped(model, "simulate", "--trials", "1000000000")
    assert status == 2 and "100,000,000" in output


def test_a_trial_too_large_to_draw_is_refused(capped):
    status, output = capped(f"{SMALL} repeat 1e12; fit f: likelihood", "simulate", "--truth", "x=[0, 0]")
    assert status == 1 and "would need about" in output, output


def test_named_arrays_share_one_limit(monkeypatch):
    monkeypatch.setattr(checker, "MODEL_ENTRIES", 2500)
    with pytest.raises(infsup.ModelError, match="2,500 numbers in all") as caught:
        infsup.compile("\n".join(f"let a{k} = ones(1000)" for k in range(9)))
    assert [found.span.line for found in caught.value.diagnostics] == [3]


def test_the_callers_figure_for_memory_binds_planning_too():
    model = infsup.compile("signal x in ball(5000)\nobserve y ~ gaussian(cumsum(x), sigma = 1)\nestimate e: sum(x)")
    with pytest.raises(infsup.SolveError, match=r"writing out a .* and 200 MB is available"):
        model.solve(memory=2e8)
