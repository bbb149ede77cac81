"""The fields that read better as a table than as a list: a fit's entries, and magnitudes by fault and row."""

from typing import NamedTuple

import numpy as np

from infsup.api.result import Result
from infsup.api.summary import shown
from infsup.runtime.detection.faults import FaultRule
from infsup.runtime.fits import Fitted

_ENTRIES = 200
_COLUMNS = 40


class Listing(NamedTuple):
    """`fields` are the result fields that the table shows in full."""

    fields: tuple[str, ...]
    header: list[str]
    lines: list[list[str]]


def listing(result: Result) -> Listing | None:
    match procedure := result.procedure:
        case Fitted() if sum(np.size(value) for value in procedure.value.values()) <= _ENTRIES:
            return _entries(procedure)
        case FaultRule() if len(procedure.at) <= _COLUMNS:
            return _magnitudes(procedure)
    return None


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in np.ndindex(shape)]


def _entries(fit: Fitted) -> Listing:
    columns = {field: found for field in ("value", "stderr", "interval") if (found := getattr(fit, field))}
    lines = [
        [entry, *(_entry(field, np.asarray(found[name])[index]) for field, found in columns.items())]
        for name, value in fit.value.items()
        for entry, index in zip(entry_names(name, np.shape(value)), np.ndindex(np.shape(value)), strict=True)
    ]
    return Listing(tuple(columns), ["entry", *columns], lines)


def _entry(field: str, value: np.ndarray) -> str:
    return shown("" if np.iscomplexobj(value) else field, value.tolist())


def _magnitudes(rule: FaultRule) -> Listing:
    def cell(caught: float, floor: float | None) -> str:
        beside = f" ({shown('lower_bound', floor)})" if floor and np.isfinite(floor) else ""
        return shown("magnitude", caught) + beside

    floors = rule.lower_bound or {}
    lines = [[name, *map(cell, row, floors.get(name, [None] * len(row)))] for name, row in rule.magnitude.items()]
    corner = "magnitude" + " (lower bound)" * bool(floors)
    return Listing(("at", "magnitude", "lower_bound"), [corner, *(f"by row {row}" for row in rule.at)], lines)
