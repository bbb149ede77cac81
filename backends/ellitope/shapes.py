"""What a design will cost, from its dimensions alone."""

from dataclasses import dataclass

from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.protocol import Cost

_FLOPS_A_SECOND = 3e10
_ITERATIONS = 13


@dataclass(frozen=True)
class FormsShape:
    dimension: int
    rows: int
    row_groups: int
    blocks: tuple[tuple[int, int], ...] = ()  # each block's height and width
    balls: tuple[ConicSize, ...] = ()  # from `ball_size`
    conic_budgets: tuple[ConicSize, ...] = ()
    nonzeros: int | None = None  # of the rows and the blocks together; `None` if they are dense

    @property
    def multipliers(self) -> int:
        return self.row_groups + sum(height * (height + 1) // 2 for height, _ in self.blocks)

    @property
    def all_rows(self) -> int:
        return self.rows + sum(height * width for height, width in self.blocks)

    @property
    def is_segment(self) -> bool:
        return self.dimension == self.rows == 1 and not (self.blocks or self.balls or self.conic_budgets)

    def conic_size(self) -> ConicSize:
        """What `form_variables` adds to a program, with the entries of S(lambda) counted once."""
        n, count = self.dimension, self.row_groups + len(self.blocks)
        a_row = n if self.nonzeros is None else self.nonzeros / max(self.all_rows, 1)
        products = self.rows + sum(height * height * width for height, width in self.blocks)
        entries = int(min(products * a_row * (a_row + 1) / 2, self.multipliers * n * (n + 1) / 2))
        matrices = tuple(Cones(Kind.SEMIDEFINITE, height, 1) for height, _ in self.blocks)
        forms = ConicSize(
            self.multipliers + len(self.blocks),
            (Cones(Kind.NONNEGATIVE, 1, count), *matrices, Cones(Kind.ZERO, 1, len(self.blocks))),
            entries + self.multipliers + count,
        )
        return _together(forms, *map(_dual_size, self.balls + self.conic_budgets))


@dataclass(frozen=True)
class EllitopeShape:
    observations: int
    outputs: int
    pieces: tuple[FormsShape, ...]

    def cost(self) -> Cost:
        """Of the direct method."""
        total = sum(piece.dimension for piece in self.pieces)
        m, k = min(self.observations, total), min(self.outputs, total)
        iterate = self._segments_iteration if all(p.is_segment for p in self.pieces) else self._iteration
        iteration, compression = iterate(m, k, total), 4 * total * (self.observations * m + self.outputs * k)
        data = 10 * total * (self.observations + self.outputs) + self.observations * self.outputs
        return Cost(_ITERATIONS * iteration.seconds + compression / _FLOPS_A_SECOND, iteration.bytes + 8 * data)

    def _segments_iteration(self, m: int, k: int, total: int) -> Cost:
        flops = total**3 / 3 + (m + k) * total**2 + 20 * (m + k) * m * total
        return Cost(5e-4 + flops / _FLOPS_A_SECOND, 8.0 * total * (4 * total + 8 * (m + k)))

    def _iteration(self, m: int, k: int, total: int) -> Cost:
        multipliers, union = sum(piece.multipliers for piece in self.pieces), len(self.pieces) > 1
        flops, entries = multipliers**3 / 3, 5.0 * multipliers**2 + 2 * total**2 + 8 * (m + k) * total
        for piece in self.pieces:
            n, rows = piece.dimension, piece.all_rows
            # Forms are written out where they are few, and kept as rows otherwise.
            gram = rows if piece.blocks else min(rows, piece.multipliers * n**0.5)
            flops += (70 + (20 + 40 * union) * total / n) * n**3 + 25 * rows * n * n + 4 * gram**2 * n
            entries += 25 * n * n + 9 * rows * n + 5 * gram**2
        budgets = [size for piece in self.pieces for size in piece.conic_budgets + piece.balls * union]
        if union:
            count = sum(piece.row_groups + len(piece.blocks) + 1 for piece in self.pieces)
            budgets.append(ConicSize(count, (Cones(Kind.NONNEGATIVE, 1, count),), 0))
        conic = _conic_budget_iteration(budgets)
        return Cost(1e-3 * len(self.pieces) + flops / _FLOPS_A_SECOND + conic.seconds, 8 * entries + conic.bytes)

    def conic_size(self) -> ConicSize:
        total = sum(piece.dimension for piece in self.pieces)
        m, k = min(self.observations, total), min(self.outputs, total)
        solid = [piece for piece in self.pieces if not piece.is_segment]
        segments = len(self.pieces) - len(solid)
        cones = Cones(Kind.NONNEGATIVE, 1, len(solid)), Cones(Kind.SECOND_ORDER, k + 2, segments)
        parts = [ConicSize(m * k + 1, cones, m * k * total + 2 * len(self.pieces))]
        for piece in solid:
            inequality = Cones(Kind.SEMIDEFINITE, piece.dimension + k, 1)
            parts += [piece.conic_size(), ConicSize(0, (inequality,), piece.multipliers)]
        return _together(*parts)


@dataclass(frozen=True)
class SeparableShape:
    dimension: int
    groups: int
    nonzeros: int
    balls: tuple[ConicSize, ...] = ()
    conic_budgets: tuple[ConicSize, ...] = ()

    def cost(self) -> Cost:
        """Of the direct method."""
        # Groups that share a coordinate meet in the Schur complement.
        entries = (
            self.dimension
            + self.groups
            + self.nonzeros
            + min(self.groups**2, self.nonzeros**2 / max(self.dimension, 1) / 4)
        )
        conic = _conic_budget_iteration(list(self.conic_budgets))
        return Cost(_ITERATIONS * (5e-4 + 1e-7 * entries + conic.seconds), 200.0 * entries + conic.bytes)

    def conic_size(self) -> ConicSize:
        n = self.dimension
        cones = (Cones(Kind.NONNEGATIVE, 1, self.groups), Cones(Kind.SECOND_ORDER, 3, n))
        own = ConicSize(n + self.groups, cones, n + self.groups + 2 * self.nonzeros)
        return _together(own, *map(_dual_size, self.balls + self.conic_budgets))


def _conic_budget_iteration(budgets: list[ConicSize]) -> Cost:
    """The direct method keeps the constraints of all conic budgets as one dense matrix."""
    whole = _together(*budgets)
    rows = whole.variables + sum(run.rows for run in whole.cones)
    scalings = sum(run.rows * run.width for run in whole.cones)
    flops = (6 * rows * whole.variables + 4 * scalings) * whole.variables
    return Cost(2e-3 * bool(budgets) + flops / _FLOPS_A_SECOND, 8.0 * (7 * rows * whole.variables + 3 * scalings))


def _dual_size(budget: ConicSize) -> ConicSize:
    rows = sum(run.rows for run in budget.cones)
    cones = tuple(run for run in budget.cones if run.kind is not Kind.ZERO)
    return ConicSize(rows, (*cones, Cones(Kind.ZERO, 1, budget.variables)), budget.nonzeros + rows + budget.variables)


def _together(*parts: ConicSize) -> ConicSize:
    cones = tuple(run for part in parts for run in part.cones if run.rows)
    return ConicSize(sum(part.variables for part in parts), cones, sum(part.nonzeros for part in parts))
