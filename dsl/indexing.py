"""Indices, slices and masks by NumPy's rules; the columns of tables; the members of families."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, messages
from infsup.dsl.sizes import require_entries, require_room
from infsup.dsl.values import DENSE, Family, Term, Value, as_list, is_numeric
from infsup.model.affine import Affine
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Shape
from infsup.model.table import Table


def index(base: Term, subscripts: list[Term]) -> Value:
    value = base.value
    if len(subscripts) == 1 and type(subscripts[0].value) is tuple:
        subscripts = [subscripts[0].holding(item) for item in subscripts[0].value]
    if isinstance(value, Family):
        key = member_key(subscripts)
        if key not in value:
            names = [member.name for member in value.values()]
            raise base.error(f"has no member {member_name('', key)}", *messages.near_or_all("", names, "members"))
        return value[key]
    if len(subscripts) == 1 and (found := _by_one(base, subscripts[0])) is not None:
        return found
    if not isinstance(value, DENSE):
        value = base.numeric()
    key = _key(base, value.shape, subscripts)
    if isinstance(value, Affine):
        return value.take(_places(value.shape, key))
    return _of_sparse(value, key) if sp.issparse(value) else value[key]


def attribute(base: Term, name: Term) -> Value:
    if isinstance(base.value, Table) and (name.value in base.value or name.value != "T"):
        return _column(base, name)
    if name.value != "T":
        spelling = messages.FOREIGN_NAMES.get(name.value, "shape(M)" if name.value == "shape" else "")
        remedy = f"write `{spelling}`" if spelling else "a table has columns, and an array has only `.T`"
        raise base.error(f"has no `.{name.value}`", remedy)
    value: Value = base.value if isinstance(base.value, DENSE) else base.numeric()
    return (
        algebra.transposed(value) if isinstance(value, Affine) else value.T.tocsr() if sp.issparse(value) else value.T
    )


def member_key(values: Sequence[Term]) -> tuple[float | str, ...]:
    """Numbers are rounded as in a member's name, so that `H[0.3]` finds the member made from `3 * 0.1`."""
    return tuple(
        term.text() if isinstance(term.value, str) else float(f"{term.scalar():.12g}") + 0.0 for term in values
    )


def member_name(family: str, key: tuple[float | str, ...]) -> str:
    return f"{family}[{', '.join(part if isinstance(part, str) else f'{part:.12g}' for part in key)}]"


def _by_one(base: Term, subscript: Term) -> Value:
    """What a single subscript means for a table or a list, or `None` where it is an ordinary index."""
    value, picked = base.value, subscript.value
    if isinstance(value, Table):
        if isinstance(picked, str):
            return _column(base, subscript)
        if isinstance(picked, np.ndarray) and picked.dtype.kind == "U":
            return Table({name: _column(base, subscript.holding(name)) for name in picked.ravel().tolist()})
    elif type(value) in (list, tuple):
        if isinstance(picked, slice):
            return value[picked] if type(value) is tuple else as_list(value[picked])
        if isinstance(picked, np.generic) and picked.dtype.kind in "if":
            return value[_position(base, len(value), subscript)]
    return None


def _column(table: Term, name: Term) -> Value:
    if name.value not in table.value:
        message = f"{table.label} has no column {messages.quoted(name.value)}"
        raise ModelError(message, name.span, *messages.near_or_all(name.value, table.value, "columns"), *table.notes)
    return table.value[name.value]


def _key(base: Term, shape: Shape, subscripts: list[Term]) -> tuple[Any, ...]:
    """The subscripts as NumPy takes them, each checked against its axis."""
    widths = [_width(term.value) for term in subscripts]
    spare = len(shape) - sum(widths)
    if spare < 0:
        raise base.error(
            f"is {messages.sized(shape)}, so it cannot take {sum(widths)} {'index' if sum(widths) == 1 else 'indices'}"
        )
    if sum(term.value is ... for term in subscripts) > 1:
        raise ModelError("an index may have only one `...`")
    key, axis = list[Any](), 0
    for term, width in zip(subscripts, widths, strict=True):
        is_plain = term.value is None or term.value is ... or isinstance(term.value, slice)
        key.append(term.value if is_plain else _picker(base, shape[axis:], term))
        axis += spare if term.value is ... else width
    if any(isinstance(part, np.ndarray) or part is None for part in key):
        _require_room_for(shape, key, is_sparse=sp.issparse(base.value))
    return tuple(key)


def _require_room_for(shape: Shape, key: list[Any], is_sparse: bool) -> None:
    """Check the size of what index arrays pick, which may be far more than the array holds."""
    require_room((1,) * (len(shape) + sum(part is None for part in key)))
    arrays = [part for part in key if isinstance(part, np.ndarray)]
    try:
        picked = np.broadcast_shapes(*((int(part.sum()),) if part.dtype == bool else part.shape for part in arrays))
    except ValueError:
        raise ModelError("these index arrays have shapes that do not broadcast together") from None
    require_room(picked)
    if not is_sparse:
        # With one position in place of each array, what is left are the axes that the arrays do not touch.
        plain = [p for part in key for p in ([slice(1)] * _width(part) if isinstance(part, np.ndarray) else [part])]
        require_entries(math.prod(picked) * np.broadcast_to(False, shape)[tuple(plain)].size)
        require_room((1,) * (len(picked) + len(shape) - len(arrays)))


def _width(subscript: Value) -> int:
    if subscript is None or subscript is ...:
        return 0
    return subscript.ndim if isinstance(subscript, DENSE) and subscript.dtype == bool else 1


def _picker(base: Term, shape: Shape, subscript: Term) -> int | Array:
    value = subscript.value
    if isinstance(value, DENSE) and value.dtype == bool:
        if not value.shape or value.shape != shape[: value.ndim]:
            found = messages.sized(value.shape)
            raise subscript.error(f"is a mask that is {found}, which does not fit {base.label}", *base.notes)
        return np.asarray(value)
    if not is_numeric(value):
        raise subscript.unlike("an index")
    if isinstance(value, np.generic) or not (places := subscript.array()).shape:
        return _position(base, shape[0], subscript)
    if places.dtype.kind == "c" or (places != np.round(places)).any():
        raise subscript.error("has numbers that are not whole, so it cannot index")
    is_positions = isinstance(value, np.ndarray) and value.dtype.kind == "i"
    if not is_positions and places.size > 1 and places.shape == shape[: places.ndim] and np.isin(places, (0, 1)).all():
        raise subscript.error(
            "holds only 0 and 1, so it could be a mask or a list of positions",
            "for a mask, write `v[m == 1]`; for positions, `[v[k] for k in m]`",
        )
    for extreme in (places.max(), places.min()) if places.size else ():
        _position(base, shape[0], subscript.holding(extreme))
    return places.astype(np.intp)


def _position(base: Term, length: int, subscript: Term) -> int:
    if not -length <= (place := subscript.whole()) < length:
        rule = f"indices count from 0, so the last is {length - 1}" if length else "it has no entries"
        raise ModelError(f"{base.label} has no index {place}", subscript.span, rule, *base.notes)
    return place % length


def _places(shape: Shape, key: tuple[Any, ...]) -> Array:
    """The flat positions that a key picks. Plain keys take time in proportion to what they pick, not to the array."""
    if len(key) == 1 and len(shape) == 1 and isinstance(key[0], np.ndarray):
        return np.flatnonzero(key[0]) if key[0].dtype == bool else key[0] % max(shape[0], 1)
    if not all(isinstance(part, int | slice) for part in key):
        return np.asarray(algebra.positions(shape)[key])
    places = np.zeros((), np.intp)
    for axis, length in enumerate(shape):
        part = key[axis] if axis < len(key) else slice(None)
        picked = np.arange(*part.indices(length)) if isinstance(part, slice) else part
        places = np.add.outer(places, picked * math.prod(shape[axis + 1 :]))
    return np.asarray(places)


def _of_sparse(matrix: Any, key: tuple[Any, ...]) -> Value:
    arrays = [part for part in key if isinstance(part, np.ndarray)]
    if any(part is None or part is ... for part in key) or any(array.ndim > 1 for array in arrays):
        require_room(matrix.shape)
        return matrix.toarray()[key]
    rows, columns = (*key, slice(None), slice(None))[:2]
    if len(arrays) == 2:
        rows, columns = np.broadcast_arrays(*(np.flatnonzero(part) if part.dtype == bool else part for part in key))
        return matrix[rows, columns] if rows.size else np.zeros(0)
    if isinstance(rows, np.ndarray):
        require_entries(np.diff(matrix.indptr)[rows].sum())
    part = matrix[[rows] if isinstance(rows, int) else rows][:, [columns] if isinstance(columns, int) else columns]
    if isinstance(rows, int) or isinstance(columns, int):
        return part.toarray()[
            0 if isinstance(rows, int) else slice(None), 0 if isinstance(columns, int) else slice(None)
        ]
    return part
