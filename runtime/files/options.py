"""The options of `load`, each of which settles one thing that a file may leave open."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from infsup.model.errors import ModelError

SHEET_OPTIONS = ("header", "index", "skip", "decimal", "sheet")
TEXT_OPTIONS = ("header", "index", "skip", "decimal", "separator", "encoding")
_ELSEWHERE = {"sep": "separator", "delimiter": "separator", "dec": "decimal", "index_col": "index", "skiprows": "skip"}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Options:
    """`None` leaves a choice to the file."""

    header: bool | None = None
    index: bool | None = None
    skip: Collection[int] = ()  # row numbers, from 1
    decimal: str | None = None
    separator: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None


def checked(path: Path, given: Mapping[str, Any], allowed: Collection[str]) -> Options:
    for name in given:
        if name not in allowed:
            near = get_close_matches(_ELSEWHERE.get(name, name), allowed, 1)
            hint = f"did you mean `{near[0]}`?" if near else f"it takes {', '.join(allowed) or 'none'}"
            raise ModelError(f"`load` has no option `{name}` for a {path.suffix.lower()} file", None, hint)
    return Options(**{name: _value(name, np.asarray(value).tolist()) for name, value in given.items()})


def _value(name: str, value: Any) -> Any:
    found: object
    match name:
        case "header" | "index":
            expected, found = "true or false", value if isinstance(value, bool) else None
        case "skip":
            expected, found = "a count of rows at the top, or a list of row numbers", _rows(value)
        case "decimal":
            expected, found = '"." or ","', value if value in (".", ",") else None
        case "separator":
            mark = _SEPARATORS.get(value, value) if isinstance(value, str) else ""
            expected, found = 'one character, or "tab"', mark if len(mark) == 1 and mark not in '"\r\n' else None
        case _:
            expected, found = "a name in quotes", value if isinstance(value, str) else None
    if found is None:
        raise ModelError(f"the option `{name}` of `load` must be {expected}")
    return found


def _rows(value: Any) -> Collection[int] | None:
    numbers = value if isinstance(value, list) else [value]
    if not all(type(number) in (int, float) and number >= 0 and number % 1 == 0 for number in numbers):
        return None
    return frozenset(map(int, value)) if isinstance(value, list) else range(1, int(value) + 1)
