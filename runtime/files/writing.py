"""Arrays as CSV or `.npy` files, which `read` brings back exactly."""

from pathlib import Path

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array, Matrix, dense
from infsup.runtime.files.atomic import replacing

_CELLS_AT_ONCE = 100_000


def write(path: Path, array: Matrix) -> None:
    values, suffix = dense(array), path.suffix.lower()
    if suffix not in (".csv", ".npy"):
        raise ModelError(f"cannot tell how to write {path}", None, "end its name with `.csv` or `.npy`")
    if values.dtype.kind not in "biufc":
        raise ModelError(f"cannot write {path}: the values are not all numbers")
    if suffix == ".csv" and values.ndim > 2:
        raise ModelError(f"cannot write {path}: CSV holds no array of {values.ndim} axes", None, "write `.npy` instead")
    with replacing(path) as file:
        if suffix == ".npy":
            np.save(file, values, allow_pickle=False)
            return
        rows = values if values.ndim == 2 else values.reshape(-1, 1)
        step = _CELLS_AT_ONCE // (rows.shape[1] + 1) + 1
        for start in range(0, len(rows), step):
            file.write(_lines(rows[start : start + step]).encode())


def _lines(rows: Array) -> str:
    # Whole numbers keep their `.0`, so that a first row of 0, 1, 2 cannot pass for a header.
    cells = rows.astype(complex if rows.dtype.kind == "c" else float).ravel().tolist()
    return ((",".join(["%r"] * rows.shape[1]) + "\n") * len(rows) % tuple(cells)).replace("(", "").replace(")", "")
