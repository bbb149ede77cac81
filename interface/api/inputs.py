"""Python values as the language and the procedures take them."""

import sys
from collections.abc import Collection, Mapping
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.model.errors import ModelError
from infsup.model.limits import ARRAY_ENTRIES
from infsup.model.operators import Array, dense
from infsup.model.schemes import Counts
from infsup.model.table import Table


def counts(tallies: Any) -> Counts:
    """Data as tallies over the repeats: one for each category of a `discrete`, or a `bernoulli`'s successes."""
    return Counts(np.asarray(as_data(tallies)))


def read_file(path: Path, **options: Any) -> Any:
    from infsup.runtime.files import read

    return read(path, **options)


def as_param(value: Any) -> Any:
    # Only a caller who has imported pandas can pass a data frame.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        from infsup.runtime.files import from_frame

        return from_frame(value)
    return str(value) if isinstance(value, Path) else value


def snapshot(params: Mapping[str, Any]) -> dict[str, Any]:
    """Copies that later changes to the originals cannot reach, since sweeps and trials read the params again."""
    copies = {}
    for name, value in params.items():
        # A value of any other type is immutable or will be refused, as will an array that is too large.
        is_array = isinstance(value, np.ndarray) and value.size <= ARRAY_ENTRIES
        is_mutable = is_array or isinstance(value, list | tuple) or sp.issparse(value) or hasattr(value, "iloc")
        copies[name] = as_param(deepcopy(value) if is_mutable else value)
        if is_array:
            copies[name].flags.writeable = False
    return copies


def as_data(value: Any) -> Array | Counts:
    """An array, a table, a sparse matrix, `counts(...)`, or the `Path` of a file."""
    value = read_file(value) if isinstance(value, Path) else as_param(value)
    if isinstance(value, Counts):
        return value
    if isinstance(value, str):
        raise ModelError("these data are text", None, "to read a file, pass a `pathlib.Path`")
    if np.ma.is_masked(value):
        value = np.where(value.mask, np.nan, value.data)  # what lies under a mask is no observation
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    try:
        return dense(value.matrix() if isinstance(value, Table) else value)
    except ValueError:
        raise ModelError("these data have rows of different lengths") from None


def refuse_unknown(names: Collection[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            raise ModelError(f"there is no {what} `{name}`", None, hint(name, known))


def selected(targets: list[str], names: Collection[str]) -> list[str]:
    """The targets with these names, where a family's name stands for its members; all of them by default."""
    names = [names] if isinstance(names, str) else names
    spellings = [(target, target.partition("[")[0]) for target in targets]
    refuse_unknown(names, dict.fromkeys(name for pair in spellings for name in pair), "target")
    return [pair[0] for pair in spellings if not names or set(pair) & set(names)]


def hint(name: str, known: Collection[str]) -> str:
    if near := get_close_matches(name, known, 1):
        return f"did you mean `{near[0]}`?"
    shown = ", ".join(f"`{each}`" for each in list(known)[:10])
    return f"there are: {shown}{', ...' if len(known) > 10 else ''}" if known else "the model has none"
