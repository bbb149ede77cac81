"""Numbers in sentences. A bound is rounded in the direction that keeps it true."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context


def rounded_up(value: float, digits: int = 5) -> str:
    return _rounded(value, digits, ROUND_CEILING)


def rounded_down(value: float, digits: int = 5) -> str:
    return _rounded(value, digits, ROUND_FLOOR)


def percent(chance: float) -> str:
    return f"{100 * chance:.12g}%"


def _rounded(value: float, digits: int, direction: str) -> str:
    if math.isfinite(value):
        value = float(Context(digits, direction).create_decimal(repr(float(value))))
    return f"{value:.{digits}g}"
