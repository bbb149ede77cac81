"""Statistical inference with proof: state what is known, observed and wanted, and get a procedure with its risk."""

from typing import Any

from infsup.api.inputs import counts
from infsup.api.model import Model, compile, load
from infsup.api.result import Result
from infsup.api.solution import Solution, restore
from infsup.backends.protocol import Progress
from infsup.model.errors import InfsupError, ModelError, SolveError
from infsup.runtime.testing.assembly import Assembly, assemble
from infsup.runtime.testing.detectors import Detector

__all__ = [
    "Assembly",
    "Detector",
    "InfsupError",
    "Model",
    "ModelError",
    "Progress",
    "Result",
    "Solution",
    "SolveError",
    "assemble",
    "compile",
    "counts",
    "load",
    "restore",
]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext infsup` adds the `%%inf` cell magic."""
    from infsup.editors.magic import InfsupMagics

    shell.register_magics(InfsupMagics)
