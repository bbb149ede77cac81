"""A reading as matrices, with all bounds on the same linear function merged into one interval."""

from dataclasses import dataclass, replace

import numpy as np

from infsup.backends.ellitope.budgets import Ball
from infsup.compiler.sets.ellitope.allowances import Allowance
from infsup.compiler.sets.ellitope.reading import Reading, Thinness
from infsup.compiler.sets.ellitope.rows import Rows
from infsup.compiler.sets.repair import EPSILON
from infsup.model.operators import Array


@dataclass(frozen=True, eq=False)
class Bounds:
    """`rows` holds the groups' rows in order, then the entries of each block. Blocks are numbered after the groups."""

    rows: Rows
    groups: Array  # one for each of `rows`
    heights: tuple[int, ...]
    balls: tuple[Ball, ...]
    allowance: Allowance | None
    thin: tuple[Thinness, ...]
    equalities: Rows
    statements: Array  # for each equality, the constraint that it came from
    cuts: Rows  # at least zero

    @property
    def count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def is_boxed(self) -> Array:
        """For each group, whether it simply has length at most 1."""
        marks = np.arange(self.count) < self.count - len(self.heights)
        for budget in (*self.balls, self.allowance):
            if budget:
                marks[budget.groups] = False
        return marks

    @property
    def is_slab(self) -> Array:
        """For each row, whether it lies between -1 and 1 on its own."""
        return np.asarray((self.is_boxed & (np.bincount(self.groups) == 1))[self.groups])


def bounds_of(reading: Reading) -> Bounds | None:
    """`None` if two bounds plainly conflict."""
    if reading.is_empty:
        return None
    space = reading.space
    arguments = Rows.of(reading.arguments, space)
    rows, groups = arguments.take(reading.sources).times(reading.scales), reading.groups
    equalities = [Rows.of(reading.equalities, space), arguments.take(reading.zeros)]
    numbers, cuts = np.arange(reading.count), Rows.empty(space.size)

    if len(reading.linear) or rows.constant.any():
        is_slab = np.bincount(groups, minlength=reading.count) == 1
        for budget in (*reading.balls, reading.allowance):
            if budget:
                is_slab[budget.groups[budget.groups >= 0]] = False
        is_slab[[thin.group for thin in reading.thin]] = False
        slabs = rows.take(is_slab[groups])
        merged = merge(Rows.joined(reading.linear, slabs.plus(-1.0), slabs.times(-np.ones(len(slabs))).plus(-1.0)))
        if merged is None:
            return None
        slabs, fixed, cuts = merged
        equalities.append(fixed)
        numbers, rows = np.cumsum(~is_slab) - 1, Rows.joined(rows.take(~is_slab[groups]), slabs)
        groups = np.concatenate([numbers[groups[~is_slab[groups]]], (~is_slab).sum() + np.arange(len(slabs))])

    first_block = groups.max(initial=-1) + 1
    for index, block in enumerate(reading.blocks):
        rows = Rows.joined(rows, arguments.take(block.sources).times(np.full(block.sources.size, block.scale)))
        groups = np.concatenate([groups, np.full(block.sources.size, first_block + index)])
    numbers = np.concatenate([numbers, first_block + np.arange(len(reading.blocks))[::-1]])
    sizes = [*(e.rows for e in reading.equalities), *map(len, equalities[1:])]
    return Bounds(
        rows,
        groups,
        tuple(block.height for block in reading.blocks),
        tuple(replace(ball, groups=numbers[ball.groups]) for ball in reading.balls),
        reading.allowance and replace(reading.allowance, groups=numbers[reading.allowance.groups]),
        tuple(thin._replace(group=int(numbers[thin.group])) for thin in reading.thin),
        Rows.joined(*equalities),
        np.repeat(np.arange(len(sizes)), sizes),
        cuts,
    )


def merge(rows: Rows) -> tuple[Rows, Rows, Rows] | None:
    """`rows <= 0` as slabs between -1 and 1, equalities, and one-sided cuts that are at least zero."""
    counts = rows.counts
    if (rows.constant[counts == 0] > 0).any():
        return None
    rows = rows.take(counts > 0)
    if not len(rows):
        return rows, rows, rows
    starts = np.flatnonzero(np.diff(rows.row, prepend=-1))
    leading = np.maximum.reduceat(np.abs(rows.values), starts) * np.sign(rows.values[starts])
    directions = Rows(rows.row, rows.column, rows.values / leading[rows.row], np.zeros(len(rows)), rows.width)
    _, first, which = np.unique(np.add.reduceat(_hashed(directions), starts), return_index=True, return_inverse=True)
    which, first = np.argsort(np.argsort(first))[which], np.sort(first)
    low, high, ends = np.full(first.size, -np.inf), np.full(first.size, np.inf), -rows.constant / leading
    np.maximum.at(low, which[leading < 0], ends[leading < 0])
    np.minimum.at(high, which[leading > 0], ends[leading > 0])

    is_closed = np.isfinite(low) & np.isfinite(high)
    cuts = directions.take(first[~is_closed]).plus(-np.where(np.isfinite(low), low, high)[~is_closed])
    cuts = cuts.times(np.where(np.isfinite(low), 1.0, -1.0)[~is_closed])
    low, high = low[is_closed], high[is_closed]
    half, closed = (high - low) / 2, directions.take(first[is_closed]).plus(-(low + high) / 2)
    if (half < -4 * EPSILON * np.abs(low)).any():
        return None
    is_wide = half > 4 * EPSILON * np.abs(low)
    return closed.take(is_wide).times(1 / half[is_wide]), closed.take(~is_wide), cuts


def _hashed(rows: Rows) -> Array:
    """64 well-mixed bits for each entry, from its column and its exact value."""

    def mixed(bits: Array) -> Array:
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(multiplier)
        return np.asarray(bits ^ (bits >> np.uint64(31)))

    return mixed(rows.values.view(np.uint64) + mixed(rows.column.astype(np.uint64) + np.uint64(1)))
