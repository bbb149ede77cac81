"""Text files. The first rows give the layout; NumPy reads a body of plain numbers, and `csv` any other."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.model.table import Table
from infsup.runtime.files.cells import TOTALS, Mark, is_number, mark_shown, shown
from infsup.runtime.files.grid import from_numbers, from_rows
from infsup.runtime.files.layout import Layout, Row, find_layout
from infsup.runtime.files.options import Options

_HEAD_LINES, _FEWEST_HEAD_LINES, _HEAD_CHARACTERS = 200, 30, 100_000
_GLIMPSE = 400  # characters of a line that are enough to tell its separator
_NONE = "\x1f"  # the separator of a file with one column
_DECLARED = re.compile(r'"?sep=(.)"?\s*')  # Excel's first line
_DIGITS = re.compile(r"(-?[0-9]+)(?:,([0-9]+)(?:[eE][-+]?[0-9]+)?)?")

Lines = Iterable[tuple[int, str]]


def read_delimited(path: Path, options: Options) -> Array | Table:
    try:
        head = _head(_lines(path, options))
        if head and (declared := _DECLARED.fullmatch(head[0][1])):
            options, head = replace(options, separator=options.separator or declared[1]), head[1:]
        separator = options.separator or _separator(path.name, head, options)
        rows = _head_rows(head, separator)
        layout = find_layout(path.name, rows, replace(options, separator=separator))
        mark = Mark(options.decimal or (Mark.UNKNOWN if separator == ";" else Mark.LIKELY_POINT))
        with suppress(ValueError):
            return from_numbers(path.name, _plain_body(path, options, separator, layout, rows, mark), layout)
        body = _cells(path.name, _lines(path, options, layout.first_row), separator)
        return from_rows(path.name, body, layout, mark, infer_mark=options.decimal is None)
    except UnicodeError:
        raise ModelError(
            f"{path.name} is not {options.encoding.removesuffix('-sig').upper()} text",
            None,
            'save it as UTF-8, or give `load` its encoding, such as `encoding = "cp1252"` or `encoding = "utf-16"`',
        ) from None


def _lines(path: Path, options: Options, first: int = 1) -> Iterator[tuple[int, str]]:
    """Numbered lines from `first` on, without those to be skipped."""
    with path.open(encoding=options.encoding) as file:
        numbered, skip = islice(enumerate(file, 1), first - 1, None), options.skip
        yield from (pair for pair in numbered if pair[0] not in skip) if skip else numbered


def _head(lines: Lines) -> list[tuple[int, str]]:
    head, size = [], 0
    for number, line in lines:
        if line.strip(" \t\n,;|"):
            head.append((number, line))
            size += len(line)
        if len(head) >= (_HEAD_LINES if size < _HEAD_CHARACTERS else _FEWEST_HEAD_LINES):
            break
    return head


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(file: str, head: Lines, options: Options) -> str:
    """The first mark that splits numbers off most lines. Commas come late, since they may be decimal marks."""
    lines = [line[:_GLIMPSE] for _, line in head if not line.startswith("#")][-_FEWEST_HEAD_LINES:]
    votes = []
    for separator, rule in (("\t", any), (";", any), ("|", any), (" ", all), (",", any), (" ", any), (_NONE, any)):
        if separator != "," or options.decimal != "," or any('"' in line for line in lines):
            split = (next(_reader([line], separator)) for line in lines if separator in line or separator == _NONE)
            cells = ([cell.strip() for cell in row] for row in split if len(row) > 1 or separator == _NONE)
            count = sum(rule(map(is_number, row)) and not row[0].endswith(",") for row in cells)
            votes.append((separator, count))
    most = max(count for _, count in votes)
    if not most:  # no numbers at all
        return next((mark for mark in "\t;|," if lines and all(mark in line for line in lines)), _NONE)
    chosen = next(separator for separator, count in votes if 2 * count > most)
    if chosen == " " and _is_one_column([line.strip() for line in lines]):
        return _NONE
    if "," in "".join(lines) and chosen in (",", _NONE) and options.decimal is None:
        return _NONE if _commas_are_decimal(file, head) else "," if any(s == "," and n for s, n in votes) else chosen
    return chosen


def _is_one_column(lines: list[str]) -> bool:
    """Spaces between thousands, as in `12 500`, leave lines of one cell among lines of two."""
    numbers = [line for line in lines if line[:1] in "+-0123456789"]
    return all(map(is_number, numbers)) and any(" " not in line or " 0" in line for line in numbers)


def _commas_are_decimal(file: str, head: Lines) -> bool:
    """Lines such as `1,5` are two whole numbers, unless the file shows signs of being one column."""
    lines = [(number, line.strip()) for number, line in head if not line.startswith("#")]
    start = next((at for at, (_, line) in enumerate(lines) if _DIGITS.fullmatch(line)), len(lines))
    found = [match for _, line in lines[start:] if (match := _DIGITS.fullmatch(line))]
    tails = [match[2] for match in found if match[2]]
    if not tails or len(found) < len(lines) - start or (start and "," in lines[start - 1][1].strip('"')):
        return False
    lone_name, ragged = start > 0, len(tails) < len(found)
    padded = any(len(tail) > 1 and tail[0] == "0" for tail in tails)
    if any(match[1] == "-0" for match in found) or lone_name + ragged + padded + (padded and _differ(tails)) > 1:
        return True
    if lone_name or ragged or padded or 2 * sum(len(tail) > 3 for tail in tails) > len(tails):
        number, line = next(pair for pair in lines[start:] if "," in pair[1])
        raise ModelError(
            f"{file}, row {number}: {shown(line)} could be one number or two",
            None,
            'give `load` the option `decimal = ","` for one, or `separator = ","` for two',
        )
    return False


def _differ(tails: list[str]) -> bool:
    return len(set(map(len, tails))) > 1


def _head_rows(head: list[tuple[int, str]], separator: str) -> list[Row]:
    reader, rows, start = _reader((line for _, line in head), separator), [], 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if separator == " " and len(cells) > 1 and cells[0] in ("#", "%"):
            cells[:2] = [" ".join(cells[:2])]
        (number, opening), (_, closing), start = head[start], head[reader.line_num - 1], reader.line_num
        rows.append(Row(number, cells, opening.lstrip().startswith('"'), closing.rstrip().endswith('"')))
    # A lone "" is an empty row among titles, and a missing value from the header on.
    numeric = next((at for at, row in enumerate(rows) if any(map(is_number, row.cells))), len(rows))
    header = max((at for at, row in enumerate(rows[:numeric]) if any(row.cells)), default=-1)
    return [row for at, row in enumerate(rows) if any(row.cells) or (len(row.cells) == 1 and at > header)]


def _plain_body(path: Path, options: Options, separator: str, layout: Layout, head: list[Row], mark: Mark) -> Array:
    """The body if it is all plain numbers, in a third of the time and a tenth of the memory; else `ValueError`."""
    lines: Iterable[str] = (line for _, line in _lines(path, options, layout.first_row))
    if mark is Mark.UNKNOWN or separator != ",":
        sample = chain.from_iterable(row.cells[:_GLIMPSE] for row in head if row.number >= layout.first_row)
        mark = mark if options.decimal else mark_shown(islice(sample, _GLIMPSE), mark)
    if mark in (Mark.COMMA, Mark.UNKNOWN):  # a point is then no decimal mark, so it is spoilt for NumPy
        comma = "." if mark is Mark.COMMA and separator != "," else ","
        lines = (line.replace(".", "!").replace(",", comma) for line in lines)
    numbers: Array = np.loadtxt(
        lines,
        delimiter=None if separator == " " else separator,
        comments=None,
        quotechar=None if layout.labels is None else '"',
        converters=None if layout.labels is None else {layout.labels: _label},
        ndmin=2,
    )
    if numbers.shape[1] != layout.width or np.isnan(numbers).any():
        raise ValueError("a cell is missing")
    return numbers


def _label(cell: str) -> float:
    """A row's name counts for nothing, but a row of totals needs the closer look that NaN brings."""
    return np.nan if cell.strip(" :").lower() in TOTALS else 0.0


def _cells(file: str, lines: Lines, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The numbered rows that are neither empty nor comments."""
    opened: list[int] = []  # the lines of the row being read, which are several where a quoted cell has breaks

    def texts() -> Iterator[str]:
        for number, line in lines:
            if opened or not (line.isspace() or line.startswith("# ")):
                opened.append(number)
                yield line

    try:
        for cells in _reader(texts(), separator, strict=True):
            # pandas writes a missing value in a lone column as "", which is no empty row.
            if "".join(cells).strip() or cells == [""]:
                yield opened[0], cells
            opened.clear()
    except csv.Error as error:
        raise ModelError(f"{file}, row {opened[0]}: a quoted cell does not end as it should ({error})") from None
