"""Read a convex piece's constraints as bounds on Euclidean lengths, and say what is left over.

A row `sum of c_i atom_i <= r` whose atoms are norms to one power e says that their weighted arguments have e-norm
at most r^(1/e). Maxima are peeled into their entries. All rows are handled together, as arrays.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infsup.backends.ellitope.budgets import Ball
from infsup.compiler.sets.ellitope.allowances import Allowance, allowed_values, separate, squares_under
from infsup.compiler.sets.ellitope.norms import SPECTRAL, Power, as_power, is_symmetric
from infsup.compiler.sets.ellitope.rows import NONE, Rows, spread
from infsup.compiler.sets.support import Image
from infsup.model.affine import Affine, Space, Variable, variables_in
from infsup.model.atoms import Maximum, Norm, SumSquares
from infsup.model.formulas import Constraint, Equality, Inequality, Piece
from infsup.model.operators import Array

_PLAIN, _POWER, _NESTED = range(3)


class Bounded(NamedTuple):
    """`scales * arguments[sources]` is a matrix of `height` rows, whose spectral norm is bounded."""

    sources: Array
    scale: float
    height: int


class Thinness(NamedTuple):
    """A group's rows lie in the unit lp ball with p < 2 or, with a `height`, in the nuclear-norm ball."""

    group: int
    p: float
    height: int = 0


class Reading:
    """Rows `scales * arguments[sources]` have length at most 1 in each of `groups`, unless a budget names the group.

    Blocks have the group numbers -1, -2 and so on. The arguments are kept as operators, since they may be huge.
    """

    def __init__(self, piece: Piece, signals: Sequence[Variable]) -> None:
        direct, described = separate(piece, signals)
        squares = squares_under(described)
        used = variables_in([*(c.expression for c in direct), *map(Affine.over, squares)])
        self.space = Space([*signals, *(variable for variable in used if not variable.atom)])
        self.sources, self.scales, self.groups, self.count = NONE, np.zeros(0), NONE, 0
        self.blocks: list[Bounded] = []
        self.balls: list[Ball] = []
        self.allowance: Allowance | None = None
        self.thin: list[Thinness] = []
        self.zeros = NONE  # the arguments that must vanish
        self.linear = Rows.empty(self.space.size)  # at most zero
        self.mixed: list[Constraint] = []  # with atoms beside variables; none of these was used
        self.equalities = [c.expression for c in direct if isinstance(c, Equality)]
        self.others = [c for c in direct if not isinstance(c, Equality | Inequality)]
        self.is_loose = False  # some bound was replaced by a weaker one
        self.has_loose_balls = False  # a ball that touches the Euclidean one on every axis was replaced by it
        self.has_unread = False  # some inequality was left out
        self.is_empty = False

        self._tabulate([variable for variable in used if variable.atom])
        inequalities = [c for c in direct if isinstance(c, Inequality)]
        rows = Rows.of([c.expression for c in inequalities], self._columns)
        while len(rows):
            rows = self._peel(rows)
        if self.has_unread:
            self.mixed = [c for c in inequalities if len({bool(v.atom) for v in c.expression.terms}) == 2]
        if described:
            self._allow(described, squares)

    def _tabulate(self, atoms: list[Variable]) -> None:
        """One column for each entry of each atom, after the plain variables."""
        self._columns = Space([*self.space.places, *atoms])
        self._atoms, self._powers = atoms, [as_power(variable.atom) for variable in atoms if variable.atom]
        self.arguments = [power.argument for power in self._powers if power]
        table, top = [(_PLAIN, 0, 0, 0, 0.0, 0.0, 0)], 0
        for power in self._powers:
            table.append((_POWER, top, *power[1:]) if power else (_NESTED, 0, 0, 0, 0.0, 0.0, 0))
            top += power.argument.rows if power else 0
        entries, owners = spread(np.zeros(len(table), np.intp), np.array([self.space.size, *(v.size for v in atoms)]))
        kind, first, width, run, self._p, self._exponent, self._height = np.array(table)[owners].T
        self._kind, self._width, self._run = kind.astype(np.intp), width.astype(np.intp), run.astype(np.intp)
        self._owner, self._entry, self._first = owners - 1, entries, first.astype(np.intp) + entries * self._width

    def _peel(self, rows: Rows) -> Rows:
        """Take what can be read from `rows <= 0`, and return the simpler rows that the rest implies."""

        def tally(marks: Array) -> Array:
            return np.bincount(rows.row, marks, len(rows))

        columns, counts = rows.column, rows.counts
        kind, p, exponent = self._kind[columns], self._p[columns], self._exponent[columns]
        plain = tally(kind == _PLAIN)
        is_linear, is_pure = plain == counts, (plain == 0) & (counts > 0)
        if is_linear.any():
            found = rows.take(is_linear)
            found = Rows(found.row, found.column, found.values, found.constant, self.space.size)
            self.linear = Rows.joined(self.linear, found)
        is_powers = is_pure & (tally(kind == _POWER) == counts)
        self.is_empty |= bool((rows.constant[is_powers] > 0).any())
        is_powers &= rows.constant <= 0
        shared = tally(exponent) / np.maximum(counts, 1)
        adds = (exponent == shared[rows.row]) & ((p == 2) | (p == exponent))
        is_ball = is_powers & np.where(counts == 1, tally(p) != SPECTRAL, tally(adds) == counts)
        if is_ball.any():
            self._add_balls(
                rows if is_ball.all() else rows.take(is_ball), np.where(counts == 1, tally(p), shared)[is_ball]
            )
        if (is_linear | is_ball).all():
            return Rows.empty(rows.width)

        simpler, is_left = [Rows.empty(rows.width)], ~(is_linear | is_ball)
        for entry in np.flatnonzero((is_powers & ~is_ball & (counts == 1))[rows.row]):
            self._add_matrix(columns[entry], -rows.constant[rows.row[entry]] / rows.values[entry])
        if (sums := is_powers & ~is_ball & (counts > 1)).any():
            # Norms are nonnegative, so each term alone keeps the bound.
            found, self.is_loose = rows.take(sums), True
            simpler.append(
                Rows(np.arange(found.row.size), found.column, found.values, found.constant[found.row], rows.width)
            )
        is_left &= ~is_powers
        nested = np.flatnonzero((is_left & is_pure & (counts == 1))[rows.row] & (kind == _NESTED))
        for owner in np.unique(self._owner[columns[nested]]):
            entries = nested[self._owner[columns[nested]] == owner]
            bounds = -rows.constant[rows.row[entries]] / rows.values[entries]
            if (opened := self._opened(self._atoms[owner], self._entry[columns[entries]], bounds)) is not None:
                simpler.append(opened)
                is_left[rows.row[entries]] = False
        self.has_unread |= bool(is_left.any())
        return Rows.joined(*simpler)

    def _opened(self, variable: Variable, entries: Array, bounds: Array) -> Rows | None:
        """`atom[entries] <= bounds` as bounds on the atom's argument."""
        atom = variable.atom
        if not isinstance(atom, Maximum | Norm | SumSquares):
            return None
        argument, width = atom.argument, atom.argument.shape[1]
        if isinstance(atom, SumSquares):
            bounds = np.sign(bounds) * np.sqrt(np.abs(bounds))
        if isinstance(atom, Norm) and atom.p == 1:
            argument, width = argument.times(np.kron(np.eye(variable.size), np.ones((1, width)))), 1
        self.is_loose |= width > 1 and not isinstance(atom, Maximum) and getattr(atom, "p", 2) != np.inf
        picked = (entries[:, None] * width + np.arange(width)).ravel()
        return Rows.of([argument], self._columns).take(picked).plus(-np.repeat(bounds, width))

    def _add_balls(self, rows: Rows, p: Array) -> None:
        columns = rows.column
        heights = np.bincount(rows.row, np.abs(self._height[columns]), len(rows))
        is_nuclear = (rows.counts == 1) & (np.bincount(rows.row, self._height[columns], len(rows)) > 0)
        self.has_loose_balls |= bool(heights[~is_nuclear].any())
        sources, entries = spread(self._first[columns], self._width[columns])
        owners = rows.row[entries]
        if (is_zero := rows.constant[owners] == 0).any():
            self.zeros = np.concatenate([self.zeros, sources[is_zero]])
            sources, entries, owners = sources[~is_zero], entries[~is_zero], owners[~is_zero]
        columns = columns[entries]
        scales = (rows.values[entries] / -rows.constant[owners]) ** (1 / self._exponent[columns])
        is_run_start = (sources - self._first[columns]) % self._run[columns] == 0
        groups = self._add(sources, scales, (np.diff(owners, prepend=-1) > 0) | ((p[owners] > 2) & is_run_start))
        for row in np.flatnonzero((((p != 2) & (p != np.inf)) | is_nuclear) & (rows.constant != 0)):
            own = slice(*np.searchsorted(owners, [row, row + 1]))
            if p[row] > 2:
                self.balls.append(Ball(np.unique(groups[own]), float(p[row])))
            elif is_nuclear[row]:
                self.thin.append(Thinness(int(groups[own][0]), 1.0, int(heights[row])))
            elif is_run_start[own].all():
                self.thin.append(Thinness(int(groups[own][0]), float(p[row])))
            else:
                self.has_loose_balls = True

    def _add(self, sources: Array, scales: Array, is_first: Array) -> Array:
        groups = self.count + np.cumsum(is_first) - 1
        self.sources, self.scales = np.concatenate([self.sources, sources]), np.concatenate([self.scales, scales])
        self.groups, self.count = np.concatenate([self.groups, groups]), self.count + int(is_first.sum())
        return np.asarray(groups)

    def _add_matrix(self, column: int, bound: float) -> list[int]:
        """Both Y Y' and Y'Y are bounded, and a design is the better for knowing both."""
        power = self._powers[self._owner[column]]
        assert isinstance(power, Power)
        sources = (self._first[column] + np.arange(power.width)).reshape(power.argument.shape)
        if bound == 0:
            self.zeros = np.concatenate([self.zeros, sources.ravel()])
            return []
        sides = [sources] if is_symmetric(power.argument) else [sources, sources.T]
        self.blocks += [Bounded(side.ravel(), bound ** (-1 / power.exponent), len(side)) for side in sides]
        return [-len(self.blocks) + index for index in range(len(sides))]

    def _allow(self, described: Piece, squares: list[Variable]) -> None:
        found = allowed_values(described, squares)
        if found is None:
            self.is_empty = True
            return
        image, extents = found
        columns = [column for square in squares for column in range(*self._columns.places[square].indices(1 << 62))]
        groups, entries = [], []
        for entry in np.flatnonzero(np.isfinite(extents)):
            column = columns[entry]
            if self._p[column] == SPECTRAL:
                own = self._add_matrix(column, extents[entry])
            else:
                within = np.arange(self._width[column])
                scales = np.full(within.size, extents[entry] ** -0.5)
                own = [self._add(self._first[column] + within, scales, within == 0)[0]]
            groups += own
            entries += [entry] * len(own)
        if groups:
            self.allowance = Allowance(
                np.array(groups), Image(image.view, image.matrix[entries], image.origin[entries])
            )
