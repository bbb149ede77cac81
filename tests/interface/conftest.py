import json

import pytest
from click.testing import CliRunner

from infsup.cli import main

MODEL = """\
param sigma = 0.5
param bound = 3
signal x in box(-bound * ones(3), bound)
observe y ~ gaussian(x, sigma = sigma)
estimate whole: x
estimate entry[k in range(2)]: x[k] with confidence = 0.95
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with `m.inf` and `y.csv`. Each entry shrinks by bound^2 / (bound^2 + sigma^2)."""
    (tmp_path / "m.inf").write_text(MODEL)
    (tmp_path / "y.csv").write_text("1.5\n-2.5\n0.5\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(folder):
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout, parse_constant=pytest.fail) if "--json" in arguments else result.output

    return run
