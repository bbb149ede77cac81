"""Files that hold arrays as such: NumPy's, MATLAB's, Matrix Market and PNG."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from infsup.backends.shared import NO_WARNINGS
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Matrix
from infsup.model.table import Table
from infsup.runtime.files import limits
from infsup.runtime.files.cells import shown

_PICKLE = "holds Python objects, and pickles are never read; save plain numbers instead"
_MATLAB_CONTAINERS = ("cell", "struct", "object", "function", "opaque", "unknown")
_PNG_DEPTH, _PNG_COLOUR = 24, 25  # places in the header


def read_npy(path: Path) -> Matrix | Table:
    # Mapping checks the header against the file's length, and its size against the limit, before memory is taken.
    mapped = _without_pickles(path.name, partial(np.lib.format.open_memmap, path, "r"))
    limits.check_entries(path, mapped.shape)
    if names := mapped.dtype.names:
        return _named(path, ((name, partial(np.array, mapped[name])) for name in names))
    return numbers(path.name, np.array(mapped))


def read_npz(path: Path) -> Matrix | Table:
    limits.check_expansion(path, text=False)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            limits.check_entries(path, archive["shape"].tolist(), stored=0)
            return numbers(path.name, sp.load_npz(path))

        def member(name: str) -> Array:
            found = np.asarray(_without_pickles(f"{path.name}, array {shown(name)}", lambda: archive[name]))
            limits.check_entries(path, found.shape)
            return found

        return _named(path, ((name, partial(member, name)) for name in archive.files))


def read_mat(path: Path) -> Table:
    import scipy.io

    if scipy.io.matlab.matfile_version(str(path))[0] == 2:
        raise ModelError(f"{path.name} is in MATLAB's version 7.3", None, "save it with `save(name, '-v7')`")
    listed = [entry for entry in scipy.io.whosmat(str(path)) if not entry[0].startswith("__")]
    kinds = {name: kind for name, _, kind in listed}
    sizes = (
        max(shape) if kind in ("sparse", "logical") else int(np.prod(shape, dtype=float)) for _, shape, kind in listed
    )
    limits.check_entries(path, [sum(sizes)])
    plain = [name for name, kind in kinds.items() if kind not in _MATLAB_CONTAINERS]
    found = scipy.io.loadmat(str(path), variable_names=plain) if plain else {}

    def variable(name: str) -> Matrix:
        if name not in plain:
            raise ModelError(f"{path.name}: {shown(name)} is a MATLAB {kinds[name]}; save its arrays as variables")
        value = found[name].astype(bool) if kinds[name] == "logical" else found[name]
        return value.reshape(()) if value.shape == (1, 1) and not sp.issparse(value) else value

    return _named(path, ((name, partial(variable, name)) for name in kinds))


def read_mtx(path: Path) -> Matrix:
    import scipy.io

    rows, columns, stored, form, *_ = scipy.io.mminfo(path)
    limits.check_entries(path, (rows, columns), stored if form == "coordinate" else None)
    if not rows * columns:
        raise ModelError(f"{path.name} holds no data")
    return numbers(path.name, scipy.io.mmread(path))


def read_png(path: Path) -> Matrix:
    from PIL import Image

    with path.open("rb") as file, NO_WARNINGS:  # of a large image, which has a limit here
        header = file.read(_PNG_COLOUR + 1)
        image = Image.open(file, formats=["PNG"])
        limits.check_entries(path, (*image.size, 4 if header[_PNG_COLOUR] else 1))
        if header[_PNG_DEPTH] == 16 and header[_PNG_COLOUR]:  # Pillow would drop the low bytes
            raise ModelError(f"{path.name} has 16-bit channels", None, "save it as plain grey, or as `.npy`")
        if not header[_PNG_COLOUR]:
            return numbers(path.name, np.asarray(image).astype(float))
        pixels = np.asarray(image.convert("RGBA"))
    if (pixels[..., 3] < 255).any():
        row, column = np.argwhere(pixels[..., 3] < 255)[0] + 1
        raise ModelError(
            f"{path.name}, row {row}, column {column}: the pixel is transparent", None, "flatten the image"
        )
    return numbers(path.name, pixels[..., 0] if (pixels[..., :3] == pixels[..., :1]).all() else pixels[..., :3])


def numbers(source: str, array: Matrix) -> Matrix:
    """An array in double precision, with no value missing. Masks stay masks."""
    if array.dtype.kind not in "biufc":
        raise ModelError(f"{source} holds no numbers, but values of type {array.dtype}")
    if 0 in array.shape:
        raise ModelError(f"{source} holds no data")
    kind = complex if array.dtype.kind == "c" else float
    if sp.issparse(array):
        if hasattr(array, "check_format"):  # SciPy's kernels trust the indices
            array.check_format(full_check=True)
        entries = sp.coo_array(array).astype(kind)
        gaps = np.transpose(entries.coords)[np.isnan(entries.data)]
        array = entries.tocsr()
    else:
        array = array if array.dtype == bool else array.astype(kind, order="C", copy=False)
        gaps = np.argwhere(np.isnan(array))
    if len(gaps):
        axes = ", ".join(f"{axis} {at + 1}" for axis, at in zip(("row", "column"), gaps[0], strict=False))
        place = axes if array.ndim < 3 else f"index {gaps[0].tolist()}"
        raise ModelError(f"{source}{', ' if place else ''}{place}: the value is missing (NaN)")
    return as_vector_if_thin(array)


def as_vector_if_thin(array: Matrix) -> Matrix:
    if sp.issparse(array):
        return array.toarray().ravel() if array.ndim == 1 or 1 in array.shape else array
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array


def _named(path: Path, loaders: Iterable[tuple[str, Callable[[], Matrix]]]) -> Table:
    columns, faults = {}, {}
    for name, load in loaders:
        try:
            array = load()
            is_text = array.dtype.kind in "SU"
            columns[name] = array.astype(str) if is_text else numbers(f"{path.name}, array {shown(name)}", array)
        except ModelError as error:
            columns[name], faults[name] = np.zeros(0), error.diagnostics[0].message
    if not columns:
        raise ModelError(f"{path.name} holds no data")
    return Table(columns, faults)


def _without_pickles(source: str, load: Callable[[], Array]) -> Array:
    try:
        return load()
    except ValueError as error:
        if "object" in str(error).lower():
            raise ModelError(f"{source} {_PICKLE}") from None
        raise
