"""Statistical inference with proof: state what is known, observed and wanted, and get a procedure with its risk."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infsup.api.inputs import counts as counts
    from infsup.api.model import Model as Model
    from infsup.api.model import compile as compile
    from infsup.api.model import load as load
    from infsup.api.result import Result as Result
    from infsup.api.solution import Solution as Solution
    from infsup.api.solution import restore as restore
    from infsup.backends.protocol import Progress as Progress
    from infsup.model.errors import InfsupError as InfsupError
    from infsup.model.errors import ModelError as ModelError
    from infsup.model.errors import SolveError as SolveError
    from infsup.runtime.testing.assembly import Assembly as Assembly
    from infsup.runtime.testing.assembly import assemble as assemble
    from infsup.runtime.testing.detectors import Detector as Detector

# Each is imported on first use, so that the command line can start as it likes, and pays only for what it runs.
_HOMES = {
    "api.inputs": ("counts",),
    "api.model": ("Model", "compile", "load"),
    "api.result": ("Result",),
    "api.solution": ("Solution", "restore"),
    "backends.protocol": ("Progress",),
    "model.errors": ("InfsupError", "ModelError", "SolveError"),
    "runtime.testing.assembly": ("Assembly", "assemble"),
    "runtime.testing.detectors": ("Detector",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"infsup.{home}"), name)
    raise AttributeError(f"module 'infsup' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext infsup` adds the `%%inf` cell magic."""
    from infsup.editors.magic import InfsupMagics

    shell.register_magics(InfsupMagics)
