"""A natural unit for each variable of {v : b - G v in K}, found so that the user's own units never matter.

A constraint's constant says how far each of its variables can go. Where constraints have no constant, units spread
to them from variables that have one. Every rule takes the largest coefficient, so tiny entries change nothing.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.depth import ConeProduct

_ROUNDS = 6
_SLIGHT = 1e3  # a unit this many times too small is still harmless
_WIDEST = 1e3  # beyond this many noise levels, a bound is as good as none
_FURTHEST = 1e8  # how far the noise level may stretch a unit that the constraints suggest


@dataclass(frozen=True, eq=False)
class Pattern:
    """The nonzero entries of G, and what else the search for units reads."""

    G: sp.coo_array
    product: ConeProduct
    powers: Array  # 2 for the bounding row of a parabola, and 1 elsewhere
    noise_levels: Array  # how far each variable moves before an observation notices; infinite if none does
    groups: Array  # variables that belong to one array, and may borrow each other's unit

    def cone_units(self, b: Array, units: Array) -> Array:
        """The largest term of each cone."""
        largest = np.abs(b)
        np.maximum.at(largest, self.G.row, np.abs(self.G.data) * units[self.G.col])
        return self.product.largest(largest ** (1 / self.powers))

    def variable_units(self, b: Array, fallback: Array | float = 1.0) -> Array:
        G, owners = self.G, self.product.owners
        constants = self.product.largest(np.abs(b) ** (1 / self.powers))[owners] ** self.powers
        is_alone = np.bincount(G.row, minlength=b.size) == 1
        is_two_sided = (self.product.widths > 1)[owners] & (self.powers == 1)
        sides = [is_two_sided[G.row] | (sign * G.data > 0) for sign in (1, -1)]
        # The farther side counts, since the origin may happen to lie next to a face.
        reaches = np.array([self._reach(constants, side) for side in sides])
        suggested = np.where(np.isfinite(reaches).all(axis=0), reaches.max(axis=0), reaches.min(axis=0))

        # Only a variable that stands alone in its rows, or in a cone with as many rows as variables, is truly bounded.
        in_cone = sp.csr_array((np.ones(G.nnz), (owners[G.row], G.col)), shape=(self.product.widths.size, G.shape[1]))
        is_firm = is_alone | (is_two_sided & (self.product.widths > np.diff(in_cone.indptr))[owners])
        above, below = (self._reach(constants * is_firm, side) for side in sides)
        touching = [
            np.bincount(G.col, is_alone[G.row] & (b[G.row] == 0) & (s * G.data > 0), G.shape[1]) for s in (1, -1)
        ]
        bound = np.maximum(np.where(touching[0], 0, above), np.where(touching[1], 0, below))
        bound[bound == 0] = np.inf

        units = self._spread(np.where(np.isfinite(bound), bound, suggested))
        levels = self.noise_levels
        is_seen = np.isfinite(levels)
        open_ended = np.where(np.isfinite(units), np.clip(levels, units, _FURTHEST * units), levels)
        closed = np.minimum(
            bound, np.where(suggested < bound / _WIDEST, np.maximum(suggested, levels), _WIDEST * levels)
        )
        units = self._spread(np.where(is_seen, np.where(np.isfinite(bound), closed, open_ended), units))

        is_known = np.isfinite(units)
        if not is_known.all():
            logs = np.bincount(self.groups, np.log(np.where(is_known, units, 1.0)))
            counts = np.bincount(self.groups, is_known)
            borrowed = np.where(counts, np.exp(logs / np.maximum(counts, 1)), np.inf)[self.groups]
            units = self._spread(np.where(is_known, units, borrowed))
        return self._beside_partners(np.where(np.isfinite(units), units, fallback), sides)

    def _beside_partners(self, units: Array, sides: list[Array]) -> Array:
        """Where inequalities stop a variable on one side only, its distance to them is no width.

        It can then move at least until it fills one of its equalities.
        """
        G, is_equality = self.G, self.product.is_zero[self.product.owners]
        if not is_equality.any():
            return units
        above, below = (np.bincount(G.col, side & ~is_equality[G.row], units.size) > 0 for side in sides)
        reach = self._reach(self.cone_units(np.zeros(is_equality.size), units)[self.product.owners] * is_equality)
        return np.where((above != below) & np.isfinite(reach) & (reach > _SLIGHT * units), reach, units)

    def _reach(self, row_units: Array, among: Array | bool = True) -> Array:
        """The least move of each variable that fills one of its rows; rows of unit zero say nothing."""
        G = self.G
        used = (row_units[G.row] > 0) & among
        reach = np.full(G.shape[1], np.inf)
        with np.errstate(over="ignore"):
            np.minimum.at(reach, G.col[used], row_units[G.row[used]] / np.abs(G.data[used]))
        return reach

    def _spread(self, units: Array) -> Array:
        for _ in range(_ROUNDS):
            is_known = np.isfinite(units)
            if is_known.all():
                break
            cones = self.cone_units(np.zeros(self.powers.size), np.where(is_known, units, 0.0))
            units = np.where(is_known, units, self._reach(cones[self.product.owners] ** self.powers))
            if np.isfinite(units).sum() == is_known.sum():
                break
        return units


def noise_levels(whitened: sp.sparray | Array, variables: int) -> Array:
    """One over the largest entry of each column of whitened observations, padded to all the variables."""
    largest = np.zeros(variables)
    if whitened.shape[0]:
        columns = abs(whitened).max(axis=0)
        largest[: whitened.shape[1]] = columns.toarray().ravel() if sp.issparse(columns) else columns
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / largest


def reciprocal(sizes: Array) -> Array:
    """The factors that bring sizes to 1, with zero for a size of zero."""
    return np.divide(1.0, sizes, out=np.zeros(sizes.shape), where=sizes > 0)
