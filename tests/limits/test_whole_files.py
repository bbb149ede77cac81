"""A full disk or Ctrl-C leaves an existing file as it was, and no draft beside it."""

import errno
import os

import pytest
from click.testing import CliRunner

from infsup.cli import main

MODEL = "signal x in ball(2, p = 3)\nobserve y ~ gaussian(x, sigma = 1)\ndata y = [1, 2]\nestimate e: x[0]\n"
WRITERS = [
    ("run", "m.inf", "--save", "old.npz"),
    ("run", "m.inf", "--output", "old.csv"),
    ("run", "m.inf", "--output", "old.npy"),
    ("run", "m.inf", "--report", "old.html"),
    ("export", "m.inf", "old.cbf"),
]


@pytest.mark.parametrize("arguments", WRITERS, ids=lambda arguments: arguments[-1])
@pytest.mark.parametrize(
    ("trouble", "status", "message"),
    [(OSError(errno.ENOSPC, "No space left"), 2, "No space left"), (KeyboardInterrupt(), 130, "stopped")],
)
def test_an_existing_file_stays_whole(arguments, trouble, status, message, tmp_path, monkeypatch):
    def fail(_):
        raise trouble

    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.inf").write_text(MODEL)
    (old := tmp_path / arguments[-1]).write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code, message in result.output) == (status, True)
    assert old.read_text() == "old"
    assert sorted(os.listdir()) == ["m.inf", old.name]
