"""A fitted model. Unlike an estimate it is no rule for new data, so it holds its results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri, stdtrit

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import Sample
from infsup.runtime.procedure import Deferred, Procedure
from infsup.runtime.wording import percent, rounded_up

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted(Procedure):
    """`objective` is `None` where estimated noise fits exactly, since the likelihood then has no bound."""

    kind: ClassVar[str] = "fit"

    value: Mapping[str, Array]
    objective: float | None
    solver_gap: float
    iterations: int
    errors: Deferred[Mapping[str, Array] | None]
    confidence: float | None = None
    freedom: int | None = None  # of Student's t, where one noise level was estimated
    sigma: Mapping[str, float] = field(default_factory=dict)  # by observation, where it was estimated
    objectives: Mapping[str, float | None] = field(default_factory=dict)  # by member of `given`
    accepted: tuple[str, ...] | None = None
    is_local: bool = False

    @property
    def stderr(self) -> Mapping[str, Array] | None:
        """A complex entry has the errors of its two parts as its two parts."""
        return self.errors.get()

    @property
    def interval(self) -> Mapping[str, Array] | None:
        """The lower and the upper end lie along the last axis."""
        if self.confidence is None or (errors := self.stderr) is None:
            return None
        tail = (1 - self.confidence) / 2
        quantile = -ndtri(tail) if self.freedom is None else -stdtrit(self.freedom, tail)
        return {
            name: np.stack([value - quantile * errors[name], value + quantile * errors[name]], axis=-1)
            for name, value in self.value.items()
        }

    def reported(self) -> tuple[str, ...]:
        choice = ("accepted", "objectives") if self.accepted else ()
        noise = ("sigma",) if self.sigma else ()
        level = ("confidence", "interval") if self.confidence else ()
        return ("objective", "solver_gap", "iterations", *choice, "value", *noise, "stderr", *level)

    def guarantee(self) -> str:
        least = "a local minimum" if self.is_local else "the minimum"
        if self.solver_gap <= _ROUNDING:
            claim = f"This fit reaches {least} of the objective, up to rounding. No risk is proved."
        elif self.solver_gap == np.inf:
            claim = f"It is not known how far this fit is from {least} of the objective. No risk is proved."
        else:
            gap = rounded_up(self.solver_gap, 2)
            claim = f"This fit reaches {least} of the objective to a relative error of {gap}. No risk is proved."
        if self.confidence and self.stderr is not None:
            claim += f" Each Wald interval covers its entry with probability near {percent(self.confidence)}."
        return claim

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        remedy = "run the model again on the new data, with `infsup run MODEL --data NAME=FILE`"
        raise ModelError("a saved fit holds its results and not its model, so it cannot take new data", None, remedy)
