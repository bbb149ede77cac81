"""A result as a short report in words."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from infsup.api.result import Result
from infsup.runtime.wording import rounded_down, rounded_up

_WIDTH = 100
_SAID_ELSEWHERE = ("kind", "method", "backend", "seconds", "measure", "confidence", "lower_bound_method", "fits_model")
_UPPER_BOUNDS = ("risk", "detector_risk", "bias", "magnitude")
_SHOWN_ENTRIES = 8
_SHOWN_MEMBERS = 12


def summary(result: Result) -> str:
    rows = shown_fields(result)
    width = max((len(label) for label, _ in rows), default=0)
    sentences = [result.procedure.guarantee(), *(f"Note: {note}" for note in cautions(result))]
    return "\n".join(
        [
            f"{result.kind} {result.name}  ({result.method}, {result.backend}, {result.seconds:.2g} s)",
            *(textwrap.fill(sentence, _WIDTH, initial_indent="  ", subsequent_indent="  ") for sentence in sentences),
            *(f"    {label:<{width}}  {text}" for label, text in rows),
        ]
    )


def cautions(result: Result) -> list[str]:
    return cautions_in({"notes": result.procedure.notes, **result.applied})


def cautions_in(fields: Mapping[str, Any]) -> list[str]:
    """What a reader must see beside a result."""
    notes = list(fields.get("notes", ()))
    if not np.all(fits := fields.get("fits_model", True)):
        where = f" in {np.size(fits) - np.sum(fits):,} of {np.size(fits):,} data sets" if np.ndim(fits) else ""
        notes.append(f"The data contradict the model{where}: they rule out every signal that it allows.")
    return notes


def shown_fields(result: Result) -> list[tuple[str, str]]:
    """A label and a text for each field that is worth a line."""
    rows = []
    for name in result.field_names():
        value, label = getattr(result, name), name.replace("_", " ")
        if name in _SAID_ELSEWHERE or (value is None and name not in result.applied) or (name == "leak" and not value):
            continue
        if isinstance(value, Mapping):
            # The members that data singled out come first, since a long family is cut short.
            keys = dict.fromkeys([*(key for key in result.applied.get("accepted", ()) if key in [*value]), *value])
            entries = [(f"{label} {key}", shown(name, value[key])) for key in keys if value[key] is not None]
            rows += entries if len(entries) <= _SHOWN_MEMBERS else [*entries[:5], ("...", f"{len(entries)} in all")]
        elif name == "lower_bound" and isinstance(value, float):
            rows.append((label, f"{rounded_down(value)}  ({result.lower_bound_method}: no procedure does better)"))
        else:
            rows.append((label, shown(name, value)))
    return rows


def shown(name: str, value: Any) -> str:
    if value is None or (isinstance(value, list | tuple) and not value):
        return "none"
    if isinstance(value, float):
        if name in _UPPER_BOUNDS or name == "lower_bound":
            return rounded_down(value) if name == "lower_bound" else rounded_up(value)
        return f"{value:.2g}" if name in ("solver_gap", "leak") else f"{value:.6g}"
    if name == "interval" and np.shape(value) == (2,) and np.isrealobj(value):
        low, high = map(float, value)
        # Enough digits to show the width of an interval far from zero.
        size = max(abs(low), abs(high))
        digits = 5 + sum(high - low <= size / 10**power for power in range(1, 12))
        return f"[{rounded_down(low, digits)}, {rounded_up(high, digits)}]"
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return shown(name, value.item())
    if isinstance(value, np.ndarray | list | tuple):
        return _shown_entries(name, value)
    return f"{value:.6g}" if isinstance(value, complex) else str(value)


def _shown_entries(name: str, entries: Any) -> str:
    if isinstance(entries, np.ndarray) and entries.size > (2 if name == "interval" else 1.5) * _SHOWN_ENTRIES:
        head = ", ".join(f"{entry:.4g}" for entry in entries.flat[:4])
        return f"[{head}, ...]  ({' x '.join(map(str, entries.shape))} entries)"
    is_names = all(isinstance(entry, str) for entry in entries)
    words = [shown(name, entry) for entry in entries[: 2 * _SHOWN_ENTRIES]]
    joined = ", ".join(words) + (f", ... ({len(entries)} in all)" if len(words) < len(entries) else "")
    return joined if is_names else f"[{joined}]"
