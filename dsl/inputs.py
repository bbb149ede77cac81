"""What enters a model from outside: the values of params, files, and random numbers."""

import numbers
import os
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.dsl.sizes import require_entries, require_room
from infsup.dsl.values import Value, as_list
from infsup.model.errors import ModelError
from infsup.model.limits import ARRAY_ENTRIES, NESTING
from infsup.model.operators import Array, Shape
from infsup.model.schemes import Counts
from infsup.model.table import Table


class Inputs:
    """The files and the random numbers of one check."""

    def __init__(self, read: Callable[..., object] | None, seed: int) -> None:
        self._read, self._seed = read, seed
        self._files: dict[str, Value] = {}
        self._draws: Counter[str] = Counter()
        self.begin("", "")

    def begin(self, subject: str, keyword: str) -> None:
        """Start a statement, which defines `subject`."""
        self.subject = subject
        self.paths: list[str] = []
        self._stream = subject if keyword in ("let", "param") else f"{keyword} {subject}"

    def load(self, path: str, options: dict[str, object]) -> Value:
        if self._read is None:
            raise ModelError("`load` is not allowed here", None, "pass the numbers in as a `param`")
        if (key := repr((path, options))) not in self._files:
            self._files[key] = admitted(self._read(path, **options), copy=False)
        self.paths.append(path)
        return self._files[key]

    def normal(self, shape: Shape) -> Array:
        """Each statement has its own stream, so overriding one line does not change the draws of another."""
        self._draws[self._stream] += 1
        stream = [self._seed % 2**128, zlib.crc32(self._stream.encode(errors="replace")), self._draws[self._stream]]
        return np.random.default_rng(stream).standard_normal(shape)


def admitted(value: Any, copy: bool = True, depth: int = 0) -> Value:
    """A Python value as one of the language's. With `copy`, it shares no memory with the original."""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Table):
        columns = {name: c if name in value.faults else admitted(c, copy) for name, c in value.columns.items()}
        return Table(columns, dict(value.faults))
    if isinstance(value, Counts):
        return Counts(admitted(value.tallies, copy))
    if isinstance(value, list | tuple) and depth < NESTING:
        items = [admitted(item, copy, depth + 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else as_list(items)
    if sp.issparse(value):
        require_entries(max(value.size, *value.shape))
        if value.ndim != 2:
            require_room(value.shape)
            return admitted(value.toarray(), copy=False)
        given = sp.csr_array(value)
        entries = given.data.astype(complex if value.dtype.kind == "c" else float)
        matrix = sp.csr_array((entries, given.indices.astype(np.int32), given.indptr.astype(np.int32)), given.shape)
        matrix.sum_duplicates()
        return matrix
    if isinstance(value, numbers.Number | range | np.generic) or hasattr(value, "__array__"):
        return _array(value, copy)
    raise ModelError(f"a value of type `{type(value).__name__}` cannot be used in a model", None, _ACCEPTED)


_ACCEPTED = "give a number, text, a list, a NumPy array, a SciPy sparse matrix or a data frame"


def _array(value: Any, copy: bool) -> Value:
    if isinstance(value, range):
        require_entries(len(value[: ARRAY_ENTRIES + 1]))
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        value = np.where(np.ma.getmaskarray(value), np.nan, np.ma.getdata(value))
    values = np.asarray(value)
    require_room(values.shape)
    kind = values.dtype.kind
    copy = copy and (values.flags.writeable or not values.flags.owndata)  # a frozen array needs no protection
    if kind in "UT" or (kind == "O" and all(isinstance(item, str) for item in values.flat)):
        return np.array(values.tolist(), str)[()]
    try:
        if kind not in "biufcO":
            raise TypeError
        values = values.astype({"b": bool, "c": complex}.get(kind, float), copy=copy).view()
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"values of type `{values.dtype}` cannot be read as numbers", None, _ACCEPTED) from None
    values.flags.writeable = False
    return values[()]
