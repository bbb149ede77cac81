"""From a file's name to its reader, and from any failure to a message."""

from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from infsup.model.errors import ModelError
from infsup.model.operators import Matrix
from infsup.model.table import Table
from infsup.runtime.files import arrays, limits
from infsup.runtime.files.delimited import read_delimited
from infsup.runtime.files.options import SHEET_OPTIONS, TEXT_OPTIONS, Options, checked
from infsup.runtime.files.workbook import read_workbook

_TABLES: dict[str, tuple[Callable[[Path, Options], Matrix | Table], tuple[str, ...]]] = {
    ".csv": (read_delimited, TEXT_OPTIONS),
    ".tsv": (read_delimited, TEXT_OPTIONS),
    ".txt": (read_delimited, TEXT_OPTIONS),
    ".xlsx": (read_workbook, SHEET_OPTIONS),
}
_ARRAYS: dict[str, Callable[[Path], Matrix | Table]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
    ".mtx": arrays.read_mtx,
    ".png": arrays.read_png,
}


def read(path: Path, /, **options: Any) -> Matrix | Table:
    """An array, a sparse array or a table. Raises `ModelError`, with no place in the model."""
    suffix = path.suffix.lower()
    if suffix not in _TABLES and suffix not in _ARRAYS:
        reason = "pickles are never read" if suffix in (".pkl", ".pickle") else "its format is not known"
        raise ModelError(f"cannot read {path.name}: {reason}", None, f"`load` reads {' '.join([*_TABLES, *_ARRAYS])}")
    try:
        if not path.is_file():
            raise _absent(path)
        limits.check_bytes(path, path.stat().st_size, text=suffix in _TABLES)
        if suffix in _ARRAYS:
            checked(path, options, ())
            return _ARRAYS[suffix](path)
        reader, allowed = _TABLES[suffix]
        found = reader(path, checked(path, options, allowed))
        return found if isinstance(found, Table) else arrays.as_vector_if_thin(found)
    except ModelError:
        raise
    except Exception as error:  # each library has its own words for a damaged file
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ModelError(f"cannot read {path.name} as a {suffix} file: {cause}") from error


def _absent(path: Path) -> ModelError:
    if path.exists():
        return ModelError(f"{path} is not a plain file")
    names = {entry.name.lower(): entry.name for entry in path.parent.glob("*")}
    near = get_close_matches(path.name.lower(), names, 1, cutoff=0.75)
    return ModelError(f"there is no file {path}", None, *(f"did you mean {names[name]}?" for name in near))
