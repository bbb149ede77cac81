"""The cells below a header as an array or a table."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.model.table import Table
from infsup.runtime.files.cells import (
    TOTALS,
    TRUTHS,
    Mark,
    is_decorated,
    is_missing,
    is_number,
    mark_shown,
    number,
    shown,
)
from infsup.runtime.files.layout import Layout

_EARLY_ROWS = 100  # most files show their decimal mark within these
_INDEX = "give `load` the option `index = true` or `index = false`"


class Column(NamedTuple):
    place: int
    values: Array
    fault: str | None = None


def from_rows(
    file: str, rows: Iterable[tuple[int, list[str]]], layout: Layout, mark: Mark, *, infer_mark: bool
) -> Array | Table:
    """`rows` are numbered, and may be ragged or hold anything."""
    width, flat, numbers = layout.width, [], []
    for row, cells in rows:
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            _check_short(file, row, cells, layout)
            cells = cells + [""] * (width - len(cells))
        flat += cells[:width]
        numbers.append(row)
    is_labelled_total = any(cell.strip(" :").lower() in TOTALS for cell in flat[-width:])
    spelt = {place: list(map(str.strip, flat[place::width])) for place in range(width) if place != layout.labels}
    del flat
    if infer_mark:
        early = mark_shown(chain.from_iterable(cells[:_EARLY_ROWS] for cells in spelt.values()), mark)
        mark = early if early is not mark else mark_shown(chain.from_iterable(spelt.values()), mark)
    kept = [place for place, cells in spelt.items() if any(cells) or (layout.names and layout.names[place])]
    if layout.names is None and kept:  # only margins go, since an empty column between others is missing data
        kept = [place for place in spelt if kept[0] <= place <= kept[-1]]
    columns = [_column(file, place, spelt.pop(place), numbers, layout, mark) for place in kept]
    if is_labelled_total and any(_ends_in_its_sum(column.values) for column in columns):
        raise ModelError(
            f"{file}, row {numbers[-1]} is the total of the rows above it",
            None,
            f"give `load` the option `skip = [{numbers[-1]}]`; if it is data, label it otherwise",
        )
    return assemble(file, columns, layout)


def _ends_in_its_sum(values: Array) -> bool:
    is_finite = values.dtype.kind == "f" and values.size > 2 and np.isfinite(values).all()
    return bool(is_finite and values[-1] and np.isclose(values[:-1].sum(), values[-1], rtol=1e-3, atol=0))


def from_numbers(file: str, numbers: Array, layout: Layout) -> Array | Table:
    if layout.names is None and layout.labels is None:
        return numbers
    columns = [Column(place, column) for place, column in enumerate(numbers.T.copy()) if place != layout.labels]
    return assemble(file, columns, layout)


def assemble(file: str, columns: list[Column], layout: Layout) -> Array | Table:
    if not columns:
        raise ModelError(f"{file} holds no data")
    if layout.names is None:
        if fault := next((column.fault for column in columns if column.fault), None):
            raise ModelError(fault)
        return np.column_stack([column.values for column in columns])
    names = [layout.names[column.place] or f"column {column.place + 1}" for column in columns]
    faults = {name: column.fault for name, column in zip(names, columns, strict=True) if column.fault}
    if not layout.names[columns[0].place] and layout.labels is None and columns[0].values.dtype.kind == "f":
        faults.setdefault(names[0], f"{file}: {names[0]} has no name, so it could be row labels or data; {_INDEX}")
    return table(file, zip(names, (column.values for column in columns), strict=True), faults)


def table(source: str, columns: Iterable[tuple[str, Array]], faults: dict[str, str]) -> Table:
    pairs = list(columns)
    repeated = [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]
    clashes = {name: f"{source} has several columns named {shown(name)}; rename them" for name in repeated}
    return Table(dict(pairs), faults | clashes)


def _check_short(file: str, row: int, cells: list[str], layout: Layout) -> None:
    """Only cells past the last name may be left off, since a cell lost earlier would shift the others."""
    if layout.names and len(cells) < layout.width and not any(layout.names[len(cells) :]):
        return
    raise ModelError(
        f"{file}, row {row} has {len(cells)} cell{'s' * (len(cells) != 1)}, where the table has {layout.width} columns",
        None,
        f"the row starts with {shown(cells[0])}; if it is a note, give `load` the option `skip = [{row}]`",
        'if the file is split in the wrong places, give it `separator = ";"` or the like',
    )


def _column(file: str, place: int, cells: list[str], rows: Sequence[int], layout: Layout, mark: Mark) -> Column:
    if (plain := _plain_numbers(cells, mark)) is not None:
        return Column(place, plain)
    tallies = Counter(cells)
    missing = set(filter(is_missing, tallies))
    filled = list(tallies.keys() - missing)
    has_only_gaps = bool(missing) and _plain_numbers(filled, mark) is not None
    values = {} if has_only_gaps else {cell: number(cell, mark) for cell in filled}
    unread = missing | {cell for cell, value in values.items() if value is None}
    if not unread:
        found = np.array([values[cell] for cell in cells])
        return Column(place, found.astype(bool) if all(cell.lower() in TRUTHS for cell in tallies) else found)
    words = {cell for cell in unread - missing if not is_number(cell)}
    is_text = 2 * sum(tallies[cell] for cell in words if not is_decorated(cell)) > len(cells) - sum(
        map(tallies.__getitem__, missing)
    )
    if is_text and layout.names is not None:
        if "" not in tallies:
            return Column(place, texts(cells))
        unread = {""}
    bad = [at for at, cell in enumerate(cells) if cell in unread]
    cell, name = cells[bad[0]], layout.names[place] if layout.names else ""
    where = f"{file}, row {rows[bad[0]]}, column {shown(name) if name else place + 1}"
    if cell in missing:
        fault = f"{where}: the value is missing{f' ({shown(cell)})' if cell else ''}"
        if layout.names is None and place == bad[0] == 0:
            fault += "; if the row is a header, give `load` the option `header = true`"
    elif cell not in words:
        fault = f"{where}: {_doubt(cell, mark)}"
    else:
        fault = f"{where}: {shown(cell)} is not a number"
        if is_text and place == 0:
            fault += "; if this column names the rows, give `load` the option `index = true`"
        elif len(bad) == 1 and bad[0] in (0, len(cells) - 1) and not any(map(str.isdigit, cell)):
            fault += f"; if the row is a note, give `load` the option `skip = [{rows[bad[0]]}]`"
    return Column(place, np.zeros(0), fault + (f" ({len(bad) - 1:,} more in this column)" if len(bad) > 1 else ""))


def _plain_numbers(cells: list[str], mark: Mark) -> Array | None:
    """The usual column, converted without a look at each cell."""
    joined = "\0".join(cells)
    if "_" in joined or not joined.isascii() or ("." in joined and mark in (Mark.COMMA, Mark.UNKNOWN)):
        return None
    try:
        values = np.array(joined.replace(",", ".").split("\0") if mark is Mark.COMMA else cells, float)
    except ValueError:
        return None
    return None if values.size != len(cells) or np.isnan(values).any() else values


def texts(cells: list[str]) -> Array:
    """Fixed-width text pads every cell to the longest, so a column with a long remark gets another type."""
    return np.array(cells, str if max(map(len, cells), default=0) <= 100 else np.dtypes.StringDType())


def _doubt(cell: str, mark: Mark) -> str:
    if mark in (Mark.POINT, Mark.COMMA):
        return f"{shown(cell)} is not a number where the decimal mark is `{mark.value}`"
    return f'{shown(cell)} depends on the decimal mark; give `load` the option `decimal = "."` or `decimal = ","`'
