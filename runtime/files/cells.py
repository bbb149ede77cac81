"""How cells spell numbers."""

import re
from collections.abc import Iterable
from enum import Enum

MISSING = frozenset({"", "na", "n/a", "nan", "-nan", "<na>", "null", "none", "missing", ".", "-", "?", "#n/a"})
TRUTHS = {"true": 1.0, "false": 0.0}
SHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)")

TOTALS = frozenset({"total", "totals", "grand total", "sum", "all"})
_DECORATED = re.compile(r"\([-\d.,]+\)|[\d.,]+-|-?[<>$\u20ac\u00a3] ?[-\d.,]+|[-\d.,]+ ?[$\u20ac\u00a3]")

_GAPS = " '\u00a0\u202f\u2009\u2019"  # between thousands, whatever the decimal mark
_PLAIN = str.maketrans({"\u2212": "-", **dict.fromkeys(_GAPS)})


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+|\d+)"
    size = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+\u2212]?\d+)?"
    real = rf"[-+\u2212]?(?:{size}|inf|infinity)"
    return re.compile(rf"{real}(?: ?%)?|\(?(?:{real} ?(?=[-+]))?[-+]? ?{size}[ij]\)?", re.IGNORECASE | re.ASCII)


_WITH_POINT, _WITH_COMMA = _spelling(".", ","), _spelling(",", ".")


class Mark(Enum):
    """What is known of a file's decimal mark, which decides what `1,234` and `1.234` mean."""

    POINT = "."
    COMMA = ","
    LIKELY_POINT = "likely point"  # `1.234` is a fraction, and `1,234` is in doubt
    UNKNOWN = "unknown"  # both are in doubt


def is_number(cell: str) -> bool:
    return bool(_WITH_POINT.fullmatch(cell) or _WITH_COMMA.fullmatch(cell)) or cell.lower() in TRUTHS


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING or bool(SHEET_ERROR.fullmatch(cell))


def is_text(cell: str) -> bool:
    return not is_number(cell) and not is_missing(cell)


def is_decorated(cell: str) -> bool:
    """A number with brackets, a trailing minus, a bound or a currency. It is neither read nor taken for a label."""
    return bool(_DECORATED.fullmatch(cell))


def mark_shown(cells: Iterable[str], otherwise: Mark) -> Mark:
    """The decimal mark of the cells that can be read in one way only, such as `0,5` and `1,234.5`."""
    shown = {
        Mark.POINT if point else Mark.COMMA
        for cell in cells
        if ("." in cell or "," in cell)
        and (point := bool(_WITH_POINT.fullmatch(cell))) != bool(_WITH_COMMA.fullmatch(cell))
    }
    return shown.pop() if len(shown) == 1 else Mark.UNKNOWN if shown else otherwise


def number(cell: str, mark: Mark) -> float | complex | None:
    """The value of a cell; `None` if it has none, or if that depends on a mark that is not known."""
    if cell.lower() in TRUTHS:
        return TRUTHS[cell.lower()]
    point = mark is not Mark.COMMA and _WITH_POINT.fullmatch(cell)
    comma = mark is not Mark.POINT and _WITH_COMMA.fullmatch(cell)
    in_doubt = point and comma and ("," in cell or ("." in cell and mark is Mark.UNKNOWN))
    if in_doubt or not (point or comma):
        return None
    plain = (cell.replace(",", "") if point else cell.replace(".", "").replace(",", ".")).translate(_PLAIN).lower()
    if plain.endswith("%"):
        digits, _, exponent = plain[:-1].partition("e")
        return float(plain[:-1]) / 100 if exponent or "inf" in digits else float(f"{digits}e-2")
    if plain.endswith(("i", "j", "i)", "j)")):
        return complex(plain.strip("()")[:-1] + "j")
    return float(plain)


def shown(cell: str) -> str:
    """A cell as a message quotes it: short, and with no control characters."""
    return f"`{repr(cell[:40])[1:-1]}{'...' if len(cell) > 40 else ''}`"
