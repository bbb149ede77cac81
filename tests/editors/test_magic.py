import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import infsup

MODEL = """param sigma = 1
param n
signal x in reals()
observe y ~ gaussian(x * ones(n), sigma = sigma)
estimate level: x
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext infsup").raise_error()
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_params_and_data_come_from_variables(shell, capsys):
    shell.push({"n": 4, "sigma": 3.0, "seen": np.array([1.0, 2, 3, 6]), "x": "not a param"})
    cell = shell.run_cell("%%inf found --model model --data y=seen\n" + MODEL)
    assert cell.result is shell.user_ns["found"]
    assert cell.result["level"].risk == pytest.approx(3 / 2, rel=1e-4)
    assert cell.result["level"].value == pytest.approx(3)
    assert isinstance(shell.user_ns["model"], infsup.Model)
    assert "in place of the default: sigma\n" in capsys.readouterr().out


def test_results_and_figures_have_rich_displays(shell):
    shell.push({"n": 2})
    solution = shell.run_cell(f"%%inf\n{MODEL}").result
    for shown, kind in [(solution, "text/html"), (solution["level"], "text/html"), (solution.plot(), "image/png")]:
        assert set(shell.display_formatter.format(shown)[0]) == {"text/plain", kind}


def test_files_are_found_beside_the_notebook(shell, tmp_path):
    (tmp_path / "y.csv").write_text("1\n3\n")
    shell.push({"n": 2})
    assert shell.run_cell(f'%%inf\n{MODEL}data y = load("y.csv")').result["level"].value == pytest.approx(2)


def test_an_error_has_the_cells_line_and_no_traceback(shell, capsys):
    cell = shell.run_cell("%%inf found\n" + MODEL)
    shown = "".join(capsys.readouterr())
    assert isinstance(cell.error_in_exec, infsup.ModelError)
    assert "the param `n` has no value" in shown
    assert "<cell>:3:7" in shown
    assert "Traceback" not in shown
    assert ".py" not in shown
    assert "found" not in shell.user_ns


def test_a_failed_target_loses_no_other(shell):
    shell.push({"n": 4})
    cell = shell.run_cell(f"%%inf found\n{MODEL}signal unseen in reals()\nestimate hopeless: unseen")
    assert not cell.success
    assert list(shell.user_ns["found"]) == ["level"]


@pytest.mark.parametrize("line", ["--data y", "--nothing", "a.b"])
def test_a_wrong_option_is_one_line(shell, capsys, line):
    assert not shell.run_cell(f"%%inf {line}\n{MODEL}").success
    assert capsys.readouterr().err.startswith("UsageError")
