import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from pytest import approx


def box_risk(sigma, bound=3.0, entries=3):
    return np.sqrt(entries * bound**2 * sigma**2 / (bound**2 + sigma**2))


def test_run_says_what_is_guaranteed(command):
    report = command("run", "m.inf", "--target", "whole")
    assert "the root mean squared Euclidean error is at most 0.854" in report
    assert "value" not in report


def test_json_has_the_result_fields(command):
    targets = command("run", "m.inf", "--set", "sigma=2*0.5", "--data", "y=y.csv", "--json")["targets"]
    assert list(targets) == ["whole", "entry[0]", "entry[1]"]
    whole = targets["whole"]
    assert {"kind", "method", "backend", "seconds", "measure", "lower_bound", "solver_gap", "leak"} <= set(whole)
    assert whole["risk"] == approx(box_risk(1), rel=1e-4)
    assert whole["value"] == approx(0.9 * np.array([1.5, -2.5, 0.5]), abs=0.01)
    entry = targets["entry[1]"]
    assert entry["interval"] == approx([entry["value"] - entry["risk"], entry["value"] + entry["risk"]])


def test_a_family_is_chosen_by_its_name(command):
    assert list(command("run", "m.inf", "--target", "entry", "--json")["targets"]) == ["entry[0]", "entry[1]"]


def test_a_wrong_truth_is_refused_before_any_design(command):
    assert "risk" not in command("simulate", "m.inf", "--truth", "x=[1, 2]", status=2)


def test_data_may_be_an_expression(command):
    whole = command("run", "m.inf", "--data", "y=[1, 2, 0.5]", "--set", "sigma=1", "--json")["targets"]["whole"]
    assert whole["value"] == approx([0.9, 1.8, 0.45], abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.inf"], "cannot read absent.inf"),
        (["run", "m.inf", "--set", "sigma"], "NAME=VALUE"),
        (["run", "m.inf", "--set", "sigam=1"], "`sigma`"),
        (["run", "m.inf", "--target", "hole"], "did you mean `whole`?"),
        (["run", "m.inf", "--backend", "clarable"], "did you mean `clarabel`?"),
        (["run", "m.inf", "--data", "z=y.csv"], "there is no observation `z`"),
        (["run", "m.inf", "--data", "y=z.csv"], "there is no file z.csv"),
        (["run", "m.inf", "--data", "y=[1, 2]"], "are 2 entries, but should be 3 entries"),
        (["run", "m.inf", "--data", "y=ones(3, 2)"], "one column of a file"),
        (["sweep", "m.inf", "--over", "sigma=1,2"], "a list needs brackets"),
        (["run", "m.inf", "--data", "y=1"], "should be 3 entries"),
        (["run", "m.inf", "--gap", "0"], "`gap` must be a positive number"),
        (["run", "m.inf", "--save", "m.inf"], "also read or written"),
        (["run", "m.inf", "--data", "y=y.csv", "--output", "whole=y.csv"], "also read or written"),
        (["run", "m.inf", "--data", "y=y.csv", "--output", "out.csv"], "several estimates"),
        (["run", "m.inf", "--save", "absent/s.npz"], "there is no folder absent"),
        (["apply", "y.csv"], "not a saved solution"),
        (["export", "m.inf", "p.lp", "--target", "whole"], "`.cbf` or `.dat-s`"),
        (["export", "m.inf", "p.cbf"], "name the target"),
        (["sweep", "m.inf", "--over", "sigma=1"], "needs a list"),
        (["sweep", "m.inf", "--over", "sgima=[1, 2]"], "`sigma`"),
        (["simulate", "m.inf", "--truth", "x=[1, 2]"], "must be 3 finite"),
        (["examples", "debler"], "did you mean `deblur`?"),
    ],
)
def test_a_wrong_command_gets_a_remedy(command, arguments, words):
    assert words in command(*arguments, status=2)


def test_check_reports_without_solving(command, folder):
    assert "no errors" in command("check", "m.inf")
    (folder / "bad.inf").write_text("signal x in reals(2)\nassume z <= 1\nestimate e: w\n")
    report = command("check", "bad.inf", status=2)
    assert "bad.inf:2:8" in report
    assert "bad.inf:3:13" in report


def test_a_failing_target_loses_no_other(command, folder):
    text = "signal x in reals(2)\nobserve y ~ gaussian(x[0], sigma = 2)\nestimate hidden: x[1]\nestimate seen: x[0]\n"
    (folder / "part.inf").write_text(text)
    targets = command("run", "part.inf", "--json", "--save", "s.npz", status=2)["targets"]
    assert targets["seen"]["risk"] == approx(2)
    assert "x[1] = 1" in targets["hidden"]["error"]
    assert list(command("apply", "s.npz", "--json")["targets"]) == ["seen"]


def test_a_program_too_large_is_refused_with_the_alternative(command, folder):
    text = "signal x in ball(400)\nobserve y ~ gaussian(randn(400, 400) @ x, sigma = 1)\nestimate e: x\n"
    (folder / "large.inf").write_text(text)
    assert "the `structured` backend needs about" in command("run", "large.inf", "--backend", "clarabel", status=1)
    explained = command("explain", "large.inf")
    assert "semidefinite of side 800" in explained
    assert "backend    structured" in explained


def test_design_once_and_apply_to_a_batch(command, folder):
    command("run", "m.inf", "--set", "sigma=1", "--save", "s.npz")
    (folder / "m.inf").unlink()
    batch = np.random.default_rng(0).standard_normal((5, 3))
    np.save("batch.npy", batch)
    command("apply", "s.npz", "--data", "y=batch.npy", "--output", "whole=x.csv", "--output", "entry[0].interval=i.npy")
    assert np.loadtxt("x.csv", delimiter=",") == approx(0.9 * batch, abs=0.01)
    assert np.load("i.npy").shape == (5, 2)


def test_compare_shows_each_backend_beside_its_claim(command):
    rows = command("compare", "m.inf", "--backend", "clarabel", "--backend", "structured", "--json")["rows"]
    assert [row["backend"] for row in rows] == ["clarabel", "structured"]
    for row in rows:
        whole = row["targets"]["whole"]
        assert [whole["risk"], whole["solver_claim"]] == approx([box_risk(0.5)] * 2, rel=1e-4)
        assert row["megabytes"] > 10


SLOW = "signal x in box(-1, ones(45))\nobserve y ~ gaussian(randn(45, 45) @ x, sigma = 1)\nestimate e: x\n"


def test_compare_stops_a_backend_at_the_limit(command, folder):
    (folder / "slow.inf").write_text(SLOW)
    assert "stopped at the time limit" in command(
        "compare", "slow.inf", "--backend", "clarabel", "--seconds", "0.3", status=1
    )


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_long_solve_and_keeps_the_old_file(folder):
    (folder / "slow.inf").write_text(SLOW)
    (folder / "s.npz").write_text("old")
    script = "import infsup.dsl; from infsup.cli import main; print(flush=True); main()"
    arguments = ["run", "slow.inf", "--backend", "clarabel", "--save", "s.npz"]
    with subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.split("\n")[-2]) == (130, "stopped")
    assert (folder / "s.npz").read_text() == "old"


def test_sweep_keeps_the_points_that_work(command):
    arguments = ("sweep", "m.inf", "--over", "sigma=[1, -1]", "--over", "bound=[1, 2]", "--target", "whole")
    rows = command(*arguments, "--json", status=2)["rows"]
    assert [row["params"] for row in rows] == [{"sigma": s, "bound": b} for s in (1, -1) for b in (1, 2)]
    assert [row["targets"]["whole"]["risk"] for row in rows[:2]] == approx([box_risk(1, 1), box_risk(1, 2)], rel=1e-4)
    assert all("negative" in row["error"] for row in rows[2:])
    assert "1.2248" in command(*arguments, status=2)


@pytest.mark.filterwarnings("ignore:::picos")
def test_export_writes_the_design_program(command):
    import picos

    command("export", "m.inf", "p.cbf", "--target", "whole")
    problem = picos.import_cbf("p.cbf")[0]
    problem.solve(solver="cvxopt")
    assert 0 < problem.value < np.inf


def test_examples_are_listed_and_never_overwrite(command, folder):
    assert "deblur" in command("examples")
    command("examples", "deblur")
    (folder / "deblur" / "deblur.inf").write_text("mine")
    command("examples", "deblur", status=2)
    assert (folder / "deblur" / "deblur.inf").read_text() == "mine"


def test_backends_are_listed(command):
    assert all(name in command("backends") for name in ("clarabel", "cvxpy", "picos", "structured", "auto"))


def test_a_small_run_imports_nothing_heavy(folder):
    script = (
        "import sys; from infsup.cli import main; main(['run', 'm.inf', '--data', 'y=y.csv'], standalone_mode=False);"
        "print({'cvxpy', 'picos', 'pandas', 'matplotlib', 'scipy.stats', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("set()\n")
