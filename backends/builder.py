"""Write a conic program one constraint at a time."""

import numpy as np

from infsup.backends.conic import Cones, ConicProgram, Kind, blocks, triangle
from infsup.backends.linear import Linear, Operand, side_by_side, stack


class ProgramBuilder:
    """Each constraint method returns the constraint's rows, which index `Outcome.z`."""

    def __init__(self) -> None:
        self.variables = 0
        self._rows = 0
        self._slacks: list[Linear] = []
        self._cones: list[Cones] = []

    def variable(self, size: int = 1, nonnegative: bool = False) -> Linear:
        rows = np.arange(size)
        entries = Linear(rows, rows + self.variables, np.ones(size), np.zeros(size))
        self.variables += size
        if nonnegative:
            self.nonnegative(entries)
        return entries

    def symmetric(self, side: int, semidefinite: bool = False) -> Linear:
        row, column, _ = triangle(side)
        places = np.empty((side, side), np.intp)
        places[row, column] = places[column, row] = np.arange(row.size)
        matrix = self.variable(row.size)[places]
        if semidefinite:
            self.semidefinite(matrix)
        return matrix

    def in_cones(self, slack: Linear, *cones: Cones) -> slice:
        if slack.size != sum(run.rows for run in cones):
            raise ValueError(f"{slack.size} rows do not fill {cones}")
        self._slacks.append(slack)
        for run in cones:
            if self._cones and self._cones[-1][:2] == run[:2]:
                self._cones[-1] = run._replace(copies=run.copies + self._cones[-1].copies)
            elif run.rows:
                self._cones.append(run)
        self._rows += slack.size
        return slice(self._rows - slack.size, self._rows)

    def dual_variable(self, cones: tuple[Cones, ...]) -> Linear:
        """A new variable in the dual of these cones."""
        multipliers = self.variable(sum(run.rows for run in cones))
        for run, rows in blocks(cones):
            if run.kind is Kind.EXPONENTIAL:
                u, v, w = (multipliers[rows.start + i : rows.stop : 3] for i in range(3))
                self.exponential(u - v, -u, w)
            elif run.kind is not Kind.ZERO:
                self.in_cones(multipliers[rows], run)
        return multipliers

    def zero(self, entries: Linear) -> slice:
        return self.in_cones(entries, Cones(Kind.ZERO, 1, entries.size))

    def nonnegative(self, entries: Linear) -> slice:
        return self.in_cones(entries, Cones(Kind.NONNEGATIVE, 1, entries.size))

    def second_order(self, bounds: Operand, vectors: Operand) -> slice:
        """Row `i` of `vectors` has Euclidean norm at most `bounds[i]`."""
        count = Linear.of(bounds).size
        slack = side_by_side(count, bounds, vectors)
        return self.in_cones(slack, Cones(Kind.SECOND_ORDER, slack.size // max(count, 1), count))

    def rotated(self, first: Operand, second: Operand, vectors: Operand) -> slice:
        """Row `i` of `vectors` has squared norm at most `first[i] * second[i]`, and both are nonnegative."""
        mean = (Linear.of(first) + second) / 2
        return self.second_order(mean, side_by_side(mean.size, (Linear.of(first) - second) / 2, vectors))

    def exponential(self, x: Operand, y: Operand, z: Operand) -> slice:
        """`y * exp(x / y) <= z`, entry by entry."""
        count = next((size for size in (Linear.of(part).size for part in (x, y, z)) if size != 1), 1)
        slack = side_by_side(count, *(Linear.of(part, count) for part in (x, y, z)))
        return self.in_cones(slack, Cones(Kind.EXPONENTIAL, 3, count))

    def semidefinite(self, matrix: Linear) -> slice:
        """Only the upper triangle is read. `unpack` turns the rows' multipliers into a matrix."""
        side = round(matrix.size**0.5)
        row, column, factor = triangle(side)
        return self.in_cones(matrix[row * side + column] * factor, Cones(Kind.SEMIDEFINITE, side, 1))

    def minimise(self, objective: Operand, squares: Linear | None = None) -> ConicProgram:
        """The program that minimises `objective + |squares|^2`. The builder can go on afterwards."""
        linear, F = Linear.of(objective, 1), None
        if squares is not None:
            linear = linear + 2 * (squares.constant @ squares) - squares.constant @ squares.constant
            F = (squares * np.sqrt(2.0)).matrix(self.variables).tocsc()
        slack = stack(*self._slacks)
        A = (-slack).matrix(self.variables).tocsc()
        A.eliminate_zeros()
        c = np.bincount(linear.columns, linear.values, self.variables).astype(float)
        return ConicProgram(c, A, slack.constant, tuple(self._cones), F, float(linear.constant[0]))
