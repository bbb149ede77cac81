"""Named columns, from a file with a header or with named arrays."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array, Matrix


@dataclass(frozen=True, eq=False)
class Table(Mapping[str, Matrix]):
    """A column with a missing or unreadable cell has a fault, which is raised only when that column is used."""

    columns: Mapping[str, Matrix]
    faults: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Matrix:
        if name in self.faults:
            raise ModelError(self.faults[name])
        return self.columns[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def matrix(self) -> Matrix:
        """The columns side by side; a single one as it is."""
        columns: list[Array] = [self[name] for name in self]
        for name, column in zip(self, columns, strict=True):
            if column.dtype.kind not in "biufc":
                raise ModelError(f"column `{name}` holds text, so the table is not a matrix", None, self._remedy())
        if len(columns) == 1:
            return columns[0]
        if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
            raise ModelError("these arrays differ in shape, so they are not one matrix", None, self._remedy())
        return np.column_stack(columns)

    def _remedy(self) -> str:
        return f'pick one by name, as in `t["{next(iter(self))}"]`; there are: {", ".join(self)}'
