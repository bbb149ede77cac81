"""The files that a command writes. Their names are checked before the work starts."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from infsup.api.inputs import hint, refuse_unknown
from infsup.api.solution import Solution
from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.files import write


def destinations(texts: Iterable[str]) -> list[tuple[str, Path]]:
    """Each `--output [NAME=]FILE`, with an empty name where none is given."""
    found = [(name.strip(), Path(path)) for name, _, path in (text.rpartition("=") for text in texts)]
    for _, path in found:
        if path.suffix.lower() not in (".csv", ".npy"):
            raise ModelError(f"cannot tell the format of {path}", None, "end its name with `.csv` or `.npy`")
    return found


def check_writable(outputs: Iterable[Path | None], inputs: Iterable[object]) -> None:
    taken = {path.resolve() for path in inputs if isinstance(path, Path)}
    for path in filter(None, outputs):
        if not path.absolute().parent.is_dir():
            raise ModelError(f"cannot write {path}: there is no folder {path.parent}")
        if path.resolve() in taken:
            raise ModelError(f"{path} is also read or written by this command", None, "choose another name")
        taken.add(path.resolve())


def write_estimates(solution: Solution, wanted: Iterable[tuple[str, Path]]) -> None:
    arrays = _estimates(solution)
    values = [name for name in arrays if not name.endswith(".interval")]
    for name, path in wanted:
        if not arrays:
            raise ModelError("there is no estimate to write", None, "`--output` needs an estimate with data, or a fit")
        if not name and len(values) > 1:
            raise ModelError("there are several estimates", None, f"write `--output NAME={path}`; {hint('', arrays)}")
        refuse_unknown([name or values[0]], arrays, "estimate")
        array = arrays[name or values[0]]
        is_deep = array.ndim > 2 and path.suffix.lower() == ".csv"
        write(path, array.reshape(len(array), -1) if is_deep else array)


def _estimates(solution: Solution) -> dict[str, Array]:
    """`TARGET`, `TARGET.interval`, and for a fit of several signals `TARGET.SIGNAL` and `TARGET.SIGNAL.interval`."""
    found = {}
    for name, result in solution.items():
        for field, ending in (("value", ""), ("interval", ".interval")):
            value = getattr(result, field, None)
            for signal, entries in (value if isinstance(value, Mapping) else {"": value}).items():
                is_one_of_several = signal and len(result.value) > 1
                if entries is not None:
                    found[(f"{name}.{signal}" if is_one_of_several else name) + ending] = np.asarray(entries)
    return found
