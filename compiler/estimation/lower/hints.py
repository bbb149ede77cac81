"""What a design learnt about the hardest signals. Vectors hold the real coordinates of `problem.signals`, in order."""

from dataclasses import dataclass

from infsup.model.formulas import Piece
from infsup.model.operators import Array, Operator


@dataclass(frozen=True, eq=False)
class Prior:
    """A design's dual prior, `centre + factor @ white noise`. It is only a start, and need not fit the set."""

    centre: Array
    factor: Array
    piece: Piece | None = None  # the convex piece that it belongs to, if known
    rotations: tuple[Array, ...] = ()  # orthogonal matrices O for which `factor @ O` is worth a try


@dataclass(frozen=True, eq=False)
class Rectangle:
    """The signals `centre + basis.apply(sqrt(variances) * theta)` with every |theta_i| <= 1.

    Unlike a `Prior`, this is trusted: all of them must lie in the user's own set. The images of the basis vectors
    are orthogonal, with lengths `observed` in the whitened observations and `wanted` in the target.
    """

    centre: Array
    basis: Operator
    variances: Array  # infinite along a free direction
    observed: Array  # infinite where there is no noise
    wanted: Array


@dataclass(frozen=True, eq=False)
class Hints:
    priors: tuple[Prior, ...] = ()
    rectangle: Rectangle | None = None
