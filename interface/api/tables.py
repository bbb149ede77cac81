"""Results of one model under several backends or params, as rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from infsup.model.errors import InfsupError, Source

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Rows:
    """Each row is JSON: its `backend` or `params`, its `targets`, and an `error` if the whole row failed."""

    source: Source
    rows: Sequence[Mapping[str, Any]]
    errors: Sequence[InfsupError] = ()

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
