"""One target's result: its procedure's fields, and the fields that data gave."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from infsup.api.inputs import as_data, refuse_unknown
from infsup.model.errors import InfsupError, ModelError, SolveError
from infsup.runtime.data import Sample, check
from infsup.runtime.procedure import Designed, Procedure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Every result field is an attribute, and so is everything that the procedure exposes, such as `weights`."""

    designed: Designed
    applied: Mapping[str, Any] = field(default_factory=dict)
    samples: Mapping[str, Sample] = field(default_factory=dict)
    estimates: Mapping[str, Any] | None = None  # of a simulated fit: by signal name, one row a trial
    refit: Callable[[Mapping[str, Any]], Result] | None = None  # a fit is not a rule: new data need the model
    origin: Path | None = None  # the file that it was restored from

    @property
    def procedure(self) -> Procedure:
        return self.designed.procedure

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__dataclass_fields__:
            raise AttributeError(name)
        if name in self.applied:
            return self.applied[name]
        owner = self.designed if name in ("name", "backend", "seconds") else self.procedure
        if name in dir(owner):
            with self._guarded():
                return getattr(owner, name)
        needs_data = name in ("value", "interval", "accepted", "stopped_at", "alarm") and not self.applied
        remedy = "; it needs data, so call `apply` or solve with `data=`" if needs_data else ""
        raise AttributeError(f"the result `{self.designed.name}` has no `{name}`{remedy}")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.field_names(), *dir(self.procedure)})

    def __repr__(self) -> str:
        from infsup.api.summary import summary

        with self._guarded():
            return summary(self)

    def _repr_html_(self) -> str:
        from infsup.pictures.cards import in_notebook

        return in_notebook(self)

    def plot(self) -> Figure:
        """The plots that suit this kind of target, as a matplotlib figure."""
        from infsup.pictures.results import plot_result

        return plot_result(self)

    def field_names(self) -> list[str]:
        return list(dict.fromkeys(["kind", "method", *self.procedure.reported(), *self.applied, "backend", "seconds"]))

    def to_dict(self) -> dict[str, Any]:
        """The result fields as strict JSON values."""
        with self._guarded():
            fields = {name: plain(getattr(self, name)) for name in self.field_names()}
            return fields | ({"notes": plain(self.procedure.notes)} if self.procedure.notes else {})

    def apply(self, /, **data: Any) -> Result:
        """The result on these data, given by observation name. Each may have a leading batch axis."""
        channels = {channel.name: channel for channel in self.procedure.channels}
        refuse_unknown(data, channels, "observation")
        if self.refit:
            return self.refit(data)
        if missing := [name for name in channels if name not in data]:
            raise ModelError(f"`{self.designed.name}` also needs data for `{missing[0]}`")
        with self._guarded():
            samples = {name: check(channels[name], as_data(data[name]), may_be_batch=True) for name in channels}
        return self.on(samples)

    def on(self, samples: Mapping[str, Sample]) -> Result:
        """The same for data that have been checked."""
        if len({(len(sample), sample.is_batch) for sample in samples.values()}) > 1:
            sizes = ", ".join(f"`{name}` has {len(sample)}" for name, sample in samples.items())
            raise ModelError(f"a batch needs the same number of rows for every observation, but {sizes}")
        with self._guarded():
            fields = self.procedure.apply(samples)
            if not any(sample.is_batch for sample in samples.values()):
                firsts = {name: rows[0] for name, rows in fields.items()}
                fields = {name: row.item() if isinstance(row, np.generic) else row for name, row in firsts.items()}
        return replace(self, applied=fields, samples=samples)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Anyone can write a file with a true digest whose parts do not fit together, and only using it shows that."""
        try:
            with np.errstate(all="ignore"):
                yield
        except InfsupError:
            raise
        except MemoryError:
            raise SolveError(f"the memory ran out on `{self.designed.name}`") from None
        except Exception as error:
            if self.origin is None:
                raise
            from infsup.runtime.saving import damaged

            raise damaged(self.origin, error) from error


def plain(value: Any) -> Any:
    """JSON has no complex numbers, infinities or NaN: those become `{"re", "im"}` and `null`."""
    if isinstance(value, np.ndarray | np.generic | complex):
        if np.iscomplexobj(value):
            return {"re": plain(np.real(value)), "im": plain(np.imag(value))}
        array = np.asarray(value)
        return array.tolist() if array.dtype.kind in "biuf" and np.isfinite(array).all() else plain(array.tolist())
    if isinstance(value, Mapping):
        return {str(name): plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"a {type(value).__name__} is no result field")
    return None if isinstance(value, float) and not math.isfinite(value) else value
