"""Designed estimates."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from infsup.model.operators import Array, Explicit, Operator, Shape, dense, from_coordinates
from infsup.runtime.data import Sample
from infsup.runtime.procedure import Guaranteed
from infsup.runtime.wording import percent, rounded_up

_LOSSES = {"l2": "Euclidean", "l1": "l1", "linf": "largest-entry", "nuclear": "nuclear-norm"}
_LARGEST_WEIGHT_MATRIX = 50_000_000  # entries
_QUICKER_DENSE = 256  # up to this side, one dense product beats a chain of transforms
_SLICE = 1 << 16  # entries of a batch


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimator(Guaranteed, ABC):
    """An estimate of an array of this `shape`. Under Gaussian noise, a scalar has a worst `bias` and a `stderr`."""

    kind: ClassVar[str] = "estimate"

    shape: Shape
    is_complex: bool = False
    loss: str = "l2"
    confidence: float | None = None
    bias: float | None = None
    stderr: float | None = None

    @property
    def is_scalar(self) -> bool:
        return self.shape in ((), (1,)) and not self.is_complex

    @property
    def measure(self) -> str:
        return "radius" if self.confidence else "rmse" if self.loss == "l2" or self.is_scalar else "rms_loss"

    def reported(self) -> tuple[str, ...]:
        level = ("confidence",) if self.confidence else ()
        split = ("bias", "stderr") if self.stderr is not None else ()
        return ("measure", *level, "risk", "lower_bound", "lower_bound_method", *split, "solver_gap", "leak")

    def guarantee(self) -> str:
        error = "error" if self.is_scalar else f"{_LOSSES[self.loss]} error"
        if self.confidence:
            claim = f"with probability at least {percent(self.confidence)} the {error} is at most"
        else:
            claim = f"the root mean squared {error} is at most"
        return f"For every signal that the model allows, {claim} {rounded_up(self.risk)}."

    @abstractmethod
    def estimate(self, means: Array) -> Array:
        """The target's real coordinates, for each row of observations averaged over their repeats."""

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        return self.fields(self.estimate(self.averaged(samples)))

    def averaged(self, samples: Mapping[str, Sample]) -> Array:
        means = [samples[channel.name].means() for channel in self.channels] or [np.zeros((1, 0))]
        return means[0] if len(means) == 1 else np.hstack(means)

    def fields(self, coordinates: Array) -> dict[str, Any]:
        fields = {"value": from_coordinates(coordinates, self.shape, self.is_complex)}
        if self.confidence and self.is_scalar:
            fields["interval"] = coordinates + np.array([-self.risk, self.risk])
        return fields


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearEstimator(Estimator):
    """`operator.apply(y) + constant`, in real coordinates."""

    operator: Operator
    constant: Array

    @property
    def weights(self) -> Any:
        """A matrix, or a vector for a scalar target; a SciPy `LinearOperator` where a matrix would be huge."""
        rows, columns = self.operator.shape
        if not isinstance(self.operator, Explicit) and self.operator.entries > _LARGEST_WEIGHT_MATRIX:
            from scipy.sparse.linalg import LinearOperator

            return LinearOperator((rows, columns), self.operator.apply, self.operator.adjoint, dtype=float)
        matrix = self.operator.matrix()
        matrix = dense(matrix) if rows * columns <= _LARGEST_WEIGHT_MATRIX else matrix
        return matrix[0] if self.shape == () and not self.is_complex else matrix

    @property
    def offset(self) -> Array | float:
        return float(self.constant[0]) if self.shape == () and not self.is_complex else self.constant

    def estimate(self, means: Array) -> Array:
        operator, coordinates = self.operator, np.empty((len(means), self.constant.size))
        if max(operator.shape) <= _QUICKER_DENSE < len(means):
            operator = Explicit(dense(operator.matrix()))
        # Slices stay in the cache between the product and the sum, and need no second array as large as the batch.
        step = max(_SLICE // max(operator.shape), 512)
        for start in range(0, len(means), step):
            rows = slice(start, start + step)
            np.add(_times(operator, means[rows]), self.constant, out=coordinates[rows])
        return coordinates


def _times(operator: Operator, rows: Array) -> Array:
    """A dense product is taken this way round so that it, too, is stored by rows."""
    is_dense = isinstance(operator, Explicit) and isinstance(operator.stored, np.ndarray)
    return np.asarray(rows @ operator.matrix().T) if is_dense else operator.apply(rows.T).T
