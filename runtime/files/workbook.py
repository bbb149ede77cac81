"""Excel workbooks. Cells are spelt out as text, so that a sheet is laid out by the rules for any other table."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from infsup.backends.shared import NO_WARNINGS
from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.model.table import Table
from infsup.runtime.files import limits
from infsup.runtime.files.cells import Mark, shown
from infsup.runtime.files.grid import from_rows
from infsup.runtime.files.layout import Row, find_layout
from infsup.runtime.files.options import Options

_HEAD_ROWS = 200


def read_workbook(path: Path, options: Options) -> Array | Table:
    import openpyxl

    limits.check_expansion(path, text=True)
    with (
        NO_WARNINGS,  # of styles and extensions that openpyxl leaves out
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        rows = list(_rows(path, _sheet(path, book, options), options))
    # A sheet stores no trailing blanks, so no row is short.
    width = max((len(row.cells) for row in rows), default=0)
    _check_cells(path, width * len(rows))
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    layout = find_layout(path.name, rows[:_HEAD_ROWS], options)
    body = ((row.number, row.cells) for row in rows if row.number >= layout.first_row)
    return from_rows(path.name, body, layout, Mark(options.decimal or Mark.LIKELY_POINT), infer_mark=False)


def _sheet(path: Path, book: Any, options: Options) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if options.sheet is not None:
        matches = [title for title in sheets if title.casefold() == options.sheet.casefold()]
        if matches:
            return sheets[matches[0]]
        listed = ", ".join(map(shown, sheets))
        raise ModelError(f"{path.name} has no sheet {shown(options.sheet)}", None, f"there are: {listed}")
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    filled = [title for title in visible if any(_rows(path, sheets[title], Options()))]
    if len(filled) > 1:
        raise ModelError(
            f"{path.name} has several sheets: {', '.join(map(shown, filled))}",
            None,
            f'give `load` the option `sheet = "{filled[0]}"` or the like',
        )
    return sheets[filled[0]] if filled else book.worksheets[0]


def _rows(path: Path, sheet: Any, options: Options) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs record them wrongly
    total = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        total += len(values) + 1
        _check_cells(path, total)
        cells = [_spelt(value, options) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells and number not in options.skip:
            is_text = len(cells) > 1 and all(value is None or isinstance(value, str) for value in values)
            yield Row(number, cells, last_quoted=is_text, first_quoted=is_text)


def _spelt(value: object, options: Options) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", options.decimal or ".")
    return "" if value is None else str(value).strip()


def _check_cells(path: Path, count: int) -> None:
    if count > limits.MOST_SHEET_CELLS:
        raise ModelError(f"{path.name} spans over {limits.MOST_SHEET_CELLS:,} cells, which is the limit for a sheet")
