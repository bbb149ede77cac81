"""Results of one model under several backends or params, as rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from infsup.api.summary import shown
from infsup.model.errors import InfsupError, Source
from infsup.runtime.wording import rounded_up

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SWEPT = ("value", "interval", "risk", "lower_bound", "repeats", "magnitude", "objective", "accepted", "alarm")
_COMPARED = ("risk", "magnitude", "objective", "solver_claim", "solver_gap", "seconds")


@dataclass(frozen=True, eq=False)
class Rows:
    """Each row is JSON: its `backend` or `params`, its `targets`, and an `error` if the whole row failed."""

    source: Source
    rows: Sequence[Mapping[str, Any]]
    errors: Sequence[InfsupError] = ()

    def _repr_html_(self) -> str:
        from infsup.pictures.cards import in_notebook

        return in_notebook(self)

    def plot(self, targets: Sequence[str] = (), *, over: str | None = None) -> "Figure":
        """A matplotlib figure. A sweep is drawn along the param `over`, by default the one with the most values."""
        from infsup.pictures.rows import plot_rows

        return plot_rows(self, targets, over)

    def report(self, path: str | PathLike[str], *, given: Iterable[str] = ()) -> None:
        """Write one self-contained HTML page. The texts in `given` stand above the model, beside its params."""
        from infsup.pictures.pages import write_rows

        write_rows(self, Path(path), given)

    def to_dict(self) -> dict[str, Any]:
        return {"rows": list(self.rows)}

    def records(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """For each row and target, the labels that name it, and its fields."""
        for row in self.rows:
            labels = dict(row["params"]) if "params" in row else {"backend": row["backend"]}
            for name, fields in row["targets"].items():
                yield labels | {"target": name}, dict(fields)
            if "error" in row:
                yield labels | {"target": ""}, {"error": row["error"]}

    def to_frame(self) -> "pd.DataFrame":
        """One line for each row and target."""
        import pandas as pd

        return pd.DataFrame([labels | fields | labels for labels, fields in self.records()])

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header and the lines, in words, of the fields that are worth a column."""
        records = list(self.records())
        if "params" in self.rows[0]:
            names = [n for n in _SWEPT if any(np.size(np.array(f.get(n, ()), object)) in (1, 2) for _, f in records)]
        else:
            memory = {row["backend"]: f"{row['megabytes']} MB" for row in self.rows}
            records = [_compared(labels, fields | {"memory": memory[labels["backend"]]}) for labels, fields in records]
            names = [name for name in (*_COMPARED, "memory") if any(name in fields for _, fields in records)]
        names += ["error"] * any("error" in fields for _, fields in records)
        lines = [
            [_cell("", label) for label in labels.values()]
            + [_cell(n, fields[n]) if n in fields else "" for n in names]
            for labels, fields in records
        ]
        return [*records[0][0], *(name.replace("_", " ") for name in names)], lines


def _compared(labels: dict[str, Any], fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    asked, ran = labels["backend"], fields.get("backend", labels["backend"])
    # Eight digits, because the point is to see where backends differ.
    figures = {name: f"{fields[name]:.8g}" for name in _COMPARED[2:4] if isinstance(fields.get(name), float)}
    figures |= {name: rounded_up(fields[name], 8) for name in _COMPARED[:2] if isinstance(fields.get(name), float)}
    seconds = {"seconds": f"{fields['seconds']:.3g}"} if "seconds" in fields else {}
    backend = asked if asked.lower() == ran.lower() else f"{asked} ({ran})"
    return labels | {"backend": backend}, fields | figures | seconds


def _cell(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key} = {_cell(name, entry)}" for key, entry in value.items())
    return value.split("\n")[0].removeprefix("error: ") if name == "error" else shown(name, value)
