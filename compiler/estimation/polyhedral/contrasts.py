"""What both designs of a polyhedral estimate give."""

from typing import NamedTuple

from infsup.compiler.estimation.scalar.criteria import deviations_for
from infsup.compiler.estimation.scene import Scene
from infsup.model.operators import Array
from infsup.model.targets import Estimate


class Contrasts(NamedTuple):
    vectors: Array  # one a row, of unit length, on the whitened observations
    threshold: float
    radius: float
    gap: float
    leak: float = 0.0


def threshold_for(scene: Scene, target: Estimate, contrasts: int) -> float:
    """By the union bound."""
    assert target.confidence
    return deviations_for((1 - target.confidence) / max(contrasts, 1), scene.is_gaussian)
