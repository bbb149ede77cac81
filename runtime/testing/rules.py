"""Designed tests on a fixed number of observations."""

from abc import ABC
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import Sample
from infsup.runtime.procedure import Guaranteed
from infsup.runtime.testing.assembly import Assembly, Detectors
from infsup.runtime.testing.detectors import Detector, chance
from infsup.runtime.wording import rounded_up

_LEAST_SHOWN = 1e-300


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule(Guaranteed, ABC):
    """`hardest` has one signal for each of the `hypotheses`, in order."""

    kind: ClassVar[str] = "test"

    detectors: Detectors
    log_risk: float
    log_detector_risk: float
    wanted_risk: float | None = None
    repeats: int | None = None
    repeats_lower_bound: int | None = None
    effort: Array | None = None
    overlap: tuple[str, str] | None = None  # two hypotheses that no test tells apart
    common_signal: Mapping[str, Array] | None = None

    @property
    def hypotheses(self) -> tuple[str, ...]:
        return self.detectors.names

    @property
    def detector_risk(self) -> float:
        return self.risk if self.log_detector_risk == self.log_risk else chance(self.log_detector_risk)

    @property
    def detector(self) -> Detector:
        """The only detector of a test between two convex hypotheses."""
        if len(self.detectors) != 1:
            raise ModelError(f"this test has {len(self.detectors):,} detectors", None, 'take `detectors["H1", "H2"]`')
        return next(iter(self.detectors.values()))

    @cached_property
    def _rivals(self) -> Array:
        """Whether each two hypotheses are not close."""
        rivals = np.zeros((len(self.hypotheses),) * 2, bool)
        first, second = self.detectors.owners[self.detectors.pairs].T
        rivals[first, second] = rivals[second, first] = True
        return rivals

    def errs(self, truth: str, accepted: Sequence[Collection[str]]) -> Array:
        """For each list of accepted names, whether it lacks `truth` or holds a hypothesis that is not close to it."""
        if truth not in self.hypotheses:
            raise ModelError(f"`{truth}` is not one of this test's hypotheses")
        rivals = {self.hypotheses[place] for place in np.flatnonzero(self._rivals[self.hypotheses.index(truth)])}
        return np.array([truth not in names or not rivals.isdisjoint(names) for names in accepted], bool)

    def reported(self) -> tuple[str, ...]:
        return (
            *("risk", "log_risk", "lower_bound", "lower_bound_method", "detector_risk"),
            *(("repeats", "repeats_lower_bound") if self.wanted_risk else ()),
            *(("effort",) if self.effort is not None else ()),
            *(("overlap", "common_signal") if self.overlap else ()),
            *("solver_gap", "leak"),
        )

    def _promise(self) -> str:
        count = len(self.hypotheses)
        others = "no other" if self._rivals.sum() == count * (count - 1) else "only those close to it"
        shown = rounded_up(self.risk) if self.risk > _LEAST_SHOWN else f"10^{np.ceil(self.log_risk / np.log(10)):.0f}"
        return f"accepts the true hypothesis and {others}, except with probability at most {shown}"


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedRule(Rule):
    shifts: Array

    def guarantee(self) -> str:
        if self.log_risk >= 0:
            return "Nothing is guaranteed: no risk below 1 is proved."
        setting = f"With {self.repeats:,} repeats of the observations, for" if self.repeats else "For"
        return f"{setting} every signal that a hypothesis allows, the test {self._promise()}."

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        assembly = Assembly(self.detectors, self.shifts, self.log_risk, self.log_detector_risk)
        return {"accepted": self.detectors.named(assembly.accepts(self.detectors.statistic.totals(samples)))}
