"""pandas frames and series, given as params or data."""

from typing import Any

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.model.table import Table
from infsup.runtime.files.cells import shown
from infsup.runtime.files.grid import table, texts


def from_frame(frame: Any) -> Array | Table:
    """A series as a vector, and a frame as a table. The index is left out, and the values are copied."""
    if frame.ndim == 1:
        return _values("the series", frame)
    if not frame.shape[1]:
        raise ModelError("the data frame has no columns")
    columns, faults = [], {}
    for label, series in frame.items():
        name = str(label)
        try:
            columns.append((name, _values(f"the data frame, column {shown(name)}", series)))
        except ModelError as error:
            columns.append((name, np.zeros(0)))
            faults[name] = error.diagnostics[0].message
    return table("the data frame", columns, faults)


def _values(source: str, series: Any) -> Array:
    missing = series.isna().to_numpy()
    if missing.any():
        raise ModelError(f"{source}, index {series.index[missing.argmax()]}: the value is missing")
    values: Array = series.to_numpy()
    if values.dtype.kind == "O":
        values = series.astype(object).infer_objects().to_numpy()
    if values.dtype.kind == "O":
        numeric = np.array([hasattr(value, "__float__") and not isinstance(value, str) for value in values], bool)
        if numeric.all():
            return values.astype(float)
        if numeric.any():
            at = numeric.argmin()
            raise ModelError(f"{source}, index {series.index[at]}: {shown(str(values[at]))} is not a number")
    if values.dtype.kind not in "biufc":
        return texts(series.astype(str).tolist())
    return values.astype({"b": bool, "c": complex}.get(values.dtype.kind, float))
