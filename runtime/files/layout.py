"""Where the table lies among the first rows of a text file or a sheet: titles, the header and an index column."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, NoReturn

from infsup.model.errors import ModelError
from infsup.runtime.files.cells import is_missing, is_number, is_text, shown
from infsup.runtime.files.options import Options

_WHOLE = re.compile(r"-?[0-9]{1,15}")
_UNNAMED = re.compile(r"|Unnamed: 0|\.\.\.1")  # an index column, as pandas and R save it and save it again
_ROWS_TO_JUDGE = 20
_FIRST_YEAR = 1000


class Row(NamedTuple):
    """A row that is not empty. A cell is `quoted` if the file stores it as text, whatever it spells."""

    number: int
    cells: list[str]
    first_quoted: bool = False
    last_quoted: bool = False

    @property
    def reach(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((place for place in range(len(self.cells), 0, -1) if self.cells[place - 1]), 0)


class Layout(NamedTuple):
    first_row: int  # of the data
    width: int
    names: list[str] | None
    labels: int | None  # the index column, which only labels the rows


def find_layout(file: str, head: Sequence[Row], options: Options) -> Layout:
    if not head:
        raise ModelError(f"{file} holds no data")
    return _Head(file, list(head), options).layout()


class _Head:
    def __init__(self, file: str, rows: list[Row], options: Options) -> None:
        self.file, self.rows, self.options = file, rows, options
        numeric = [row for row in rows if any(map(is_number, row.cells))] or rows
        self.sample = numeric[1:][-_ROWS_TO_JUDGE:] or numeric
        lengths = Counter(len(row.cells) for row in reversed(self.sample))
        self.length = lengths.most_common(1)[0][0]
        self.width = min(self.length, max(row.reach for row in self.sample))
        self.margin = min(next((i for i, cell in enumerate(row.cells) if cell), 0) for row in self.sample)

    def layout(self) -> Layout:
        top = self._past_titles()
        first, below = self.rows[top], self.rows[top + 1 :]
        is_header = self._is_header(first, below) if self.options.header is None else self.options.header
        if not is_header:
            return Layout(first.number, max(self.length, 1), None, self.margin if self.options.index else None)
        if not below:
            raise ModelError(f"{self.file} has a header and no data")
        names = [first.cells[0].lstrip("#% "), *first.cells[1:]] if first.cells[0][:2] in ("# ", "% ") else first.cells
        if self._lacks_row_names(first, below):
            names = ["", *names]
        width = max(self.length, first.reach)
        names = (names + [""] * width)[:width]
        if self.options.index is False and not names[self.margin]:
            names[self.margin] = f"column {self.margin + 1}"
        return Layout(below[0].number, width, names, self._index(names, below))

    def _past_titles(self) -> int:
        """Titles and notes are rows of text that do not span the table, or that stand apart above its header."""
        for top, (row, following) in enumerate(pairwise(self.rows)):
            if not self._is_title(row, following, self.rows[top + 1 :]):
                return top
        return len(self.rows) - 1

    def _is_title(self, row: Row, following: Row, below: list[Row]) -> bool:
        opening = next((cell for cell in row.cells if cell), "")
        if not is_text(opening):
            return False
        worded = not any(map(is_number, row.cells))
        header_below = any(self._spans(each) and self._is_all_names(each) for each in below[:_ROWS_TO_JUDGE])
        if opening[0] in "#%" and (opening[1:2] == " " or not self._spans(row)):  # NumPy comments out its header
            return header_below or not (worded and self._spans(row)) or is_text(following.cells[0])
        if not self._spans(row):
            if self._lacks_row_names(row, below):
                return False
            if not header_below:
                self._check_no_misfit_header(row, following)
            return worded or header_below or self._is_corner(following)
        if not (header_below and self._is_all_names(following)):
            return False
        is_prose = row.reach <= self.margin + 2 and (" " in opening or opening.endswith(":"))
        return following.number > row.number + 1 or (is_prose and following.cells[self.margin][:1].isalpha())

    def _spans(self, row: Row) -> bool:
        return self.width <= row.reach <= self.length

    def _is_corner(self, row: Row) -> bool:
        return self._spans(row) and not row.cells[self.margin]

    def _is_all_names(self, row: Row) -> bool:
        return any(map(is_text, row.cells)) and not any(map(is_number, row.cells))

    def _lacks_row_names(self, row: Row, below: list[Row]) -> bool:
        """R's `write.table` gives the row names no cell in the header."""
        is_short = len(row.cells) == self.width - 1 and not self._is_all_names(below[0])
        is_from_r = self.options.index or (row.last_quoted and below[0].first_quoted)
        return is_short and bool(is_from_r) and self.options.header is not False

    def _check_no_misfit_header(self, row: Row, following: Row) -> None:
        """A list of names just above the data, with one too few or with too many."""
        is_list = row.reach > 1 and self._is_all_names(row) and not row.cells[0].startswith(("#", "%"))
        is_short, is_long = len(row.cells) == self.width - 1, row.reach > self.length and self.options.separator != " "
        if is_list and (is_short or is_long) and following.number == row.number + 1:
            raise ModelError(
                f"{self.file}, row {row.number} has {row.reach} names, and the table {self.width} columns",
                None,
                *["if the first column names the rows, give `load` the option `index = true`"] * is_short,
                f"if the row is a title, give `load` the option `skip = {row.number}`",
            )

    def _is_header(self, row: Row, below: list[Row]) -> bool:
        cells = row.cells[self.margin : row.reach]
        if self._is_all_names(row):
            if len(cells) == 1 and re.match(r"[-+.]?[0-9]", cells[0]):  # as likely a mistyped number
                self._doubt(row)
            return True
        if not below:
            return False
        is_quoted = row.last_quoted and (row.first_quoted or not row.cells[0])
        if is_quoted and not below[0].last_quoted and any(cells) and "," not in cells[-1]:
            return True
        if not cells:
            return False
        worded = [place for place, cell in enumerate(row.cells) if is_text(cell)]
        numbered = [place for place, cell in enumerate(row.cells) if is_number(cell)]
        names_like = self._look_like_names(row, numbered, below[:_ROWS_TO_JUDGE])
        if self._is_corner(row):  # of an index column, or else a missing value
            labels = self._column(self.margin, below)
            is_count = len(labels) > 1 and labels == [str(at) for at in range(len(labels))]
            is_index = all(map(is_text, labels)) or (_are_labels(labels) and (names_like or is_count or bool(worded)))
            return is_index and not any(map(is_missing, cells[1:]))
        if worded and names_like and len(numbered) > 1:
            return True
        if worded or names_like:
            self._doubt(row)
        return False

    def _look_like_names(self, row: Row, places: list[int], below: list[Row]) -> bool:
        """Rising whole numbers above fractions, or a count from zero or of years above anything."""
        if not places or not all(_WHOLE.fullmatch(row.cells[place]) for place in places):
            return False
        names = [int(row.cells[place]) for place in places]
        if any(left >= right for left, right in pairwise(names)):
            return False
        body = [cell for place in places[:_ROWS_TO_JUDGE] for cell in self._column(place, below) if is_number(cell)]
        fractions = sum(not _WHOLE.fullmatch(cell) for cell in body)
        if len(names) == 1:  # pandas names a lone column 0, and writes every float with a point; a grid rises from 0
            return names == [0] and 0 < fractions == len(body) and not _rise_from_zero(body)
        if fractions > 0.8 * len(body):
            return True
        is_run = names[-1] - names[0] == len(names) - 1 >= 2 and (names[0] == 0 or names[0] >= _FIRST_YEAR)
        is_symmetric = all(a == b for a, b in zip(row.cells[1:], self._column(0, below), strict=False))
        return is_run and not is_symmetric

    def _index(self, names: list[str], below: list[Row]) -> int | None:
        if self.options.index is not None:
            return self.margin if self.options.index else None
        is_unnamed = _UNNAMED.fullmatch(names[self.margin]) and any(names[self.margin + 1 :])
        return self.margin if is_unnamed and _are_labels(self._column(self.margin, below)) else None

    def _column(self, place: int, rows: list[Row]) -> list[str]:
        return [row.cells[place] for row in rows if place < len(row.cells)]

    def _doubt(self, row: Row) -> NoReturn:
        odd = next((place for place, cell in enumerate(row.cells) if is_text(cell)), None)
        reason = "its whole numbers could number the columns"
        if odd is not None:
            reason = f"column {odd + 1} holds {shown(row.cells[odd])}, which is no number"
        raise ModelError(
            f"{self.file}, row {row.number} could be the header or data: {reason}",
            None,
            "give `load` the option `header = true` or `header = false`",
        )


def _are_labels(cells: list[str]) -> bool:
    """Row names are text, or whole numbers that differ from each other."""
    return all(map(is_text, cells)) or (all(map(_WHOLE.fullmatch, cells)) and len(set(cells)) == len(cells))


def _rise_from_zero(cells: list[str]) -> bool:
    try:
        return all(left < right for left, right in pairwise([0, *(float(cell.replace(",", ".")) for cell in cells)]))
    except ValueError:
        return False
