"""Pieces of one dimension, which is how the vertices of a polytope arrive, often by the thousand.

The segment between -v and v has the bias |D v|, so it needs no matrix inequality, and its prior is just a weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array, dense
from infsup.backends.ellitope.design import Piece
from infsup.backends.ellitope.forms import Forms, Multipliers, Prior


def is_segment(forms: Forms) -> bool:
    return forms.rows.shape == (1, 1) and not forms.blocks and not forms.budgets


class Segments(NamedTuple):
    """Column j of A and of B is the image of the end of segment j."""

    A: Array
    B: Array
    ends: Array

    @staticmethod
    def of(pieces: Sequence[Piece]) -> "Segments":
        ends = 1 / np.abs([dense(piece.forms.rows)[0, 0] for piece in pieces])
        return Segments(np.hstack([p.A for p in pieces]) * ends, np.hstack([p.B for p in pieces]) * ends, ends)

    def squared_biases(self, H: Array) -> Array:
        return np.asarray(((self.B - H.T @ self.A) ** 2).sum(axis=0))

    def multipliers(self, H: Array) -> tuple[Multipliers, ...]:
        return tuple(map(Multipliers, self.squared_biases(H)[:, None]))

    def priors(self, shares: Array) -> tuple[Prior, ...]:
        factors = (self.ends * np.sqrt(shares))[:, None, None]
        return tuple(Prior(V, np.ones(1), (), float(share)) for V, share in zip(factors, shares, strict=True))
