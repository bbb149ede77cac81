"""What is wanted. A family of targets is one target for each member, with names such as `effect[3]`."""

from dataclasses import dataclass
from typing import TypeAlias

from infsup.model.affine import Affine
from infsup.model.errors import Span
from infsup.model.formulas import Formula
from infsup.model.operators import Array, Matrix


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """`formula` holds on top of the model's assumptions."""

    name: str
    formula: Formula
    span: Span | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Named:
    name: str
    span: Span | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Named):
    """With a `denominator`, the target is the ratio of two real scalars."""

    expression: Affine
    denominator: Affine | None = None
    method: str | None = None
    loss: str = "l2"
    confidence: float | None = None
    bins: int | None = None
    weights: Matrix | None = None  # the user's own estimate, one row for each entry of the target
    offset: Array | None = None


@dataclass(frozen=True, eq=False)
class Effort:
    """`amounts` has one entry for each observed entry, and satisfies `formula`."""

    amounts: Affine
    formula: Formula


@dataclass(frozen=True, eq=False, kw_only=True)
class HypothesisTest(Named):
    hypotheses: tuple[Hypothesis, ...]
    risk: float | None = None
    close: frozenset[tuple[int, int]] = frozenset()  # positions (i, j) with i < j
    detector: str = "affine"
    sequential: bool = False
    effort: Effort | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ChangeDetection(Named):
    """`detect N: change in y`, where one draw of `observation` is a frame."""

    observation: str
    false_alarm: float
    miss: float
    horizon: int | None = None  # by default all the frames
    baseline: int = 1
    method: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FaultDetection(Named):
    """`detect N: H0 vs FAMILY`, where the first axis of each observation is time."""

    nominal: Hypothesis
    faults: tuple[Hypothesis, ...]
    false_alarm: float
    miss: float
    magnitude: Affine | None = None
    at: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(Named):
    """`objective` is a convex scalar, or `None` for the likelihood."""

    objective: Affine | None = None
    penalty: Affine | None = None
    confidence: float | None = None
    given: tuple[Hypothesis, ...] = ()
    iterations: int | None = None
    method: str | None = None


Target: TypeAlias = Estimate | HypothesisTest | ChangeDetection | FaultDetection | Fit
