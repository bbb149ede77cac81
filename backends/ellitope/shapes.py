"""What a design will cost, from its dimensions alone."""

from dataclasses import dataclass

from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.protocol import Cost

_FLOPS_A_SECOND = 3e10
_ITERATIONS = 18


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
        multipliers, union = sum(piece.multipliers for piece in self.pieces), len(self.pieces) > 1
        flops, entries = multipliers**3 / 3, 3.0 * multipliers**2
        for piece in self.pieces:
            n, rows = piece.dimension, piece.all_rows
            narrow = min(rows, piece.multipliers * max(n // 4, 1) ** (not piece.blocks))
            flops += (150 + 300 * union) * n**3 + 40 * rows * n * n + 15 * narrow**2 * n + 30 * union * m * k * n
            entries += 40 * n * n + 6 * rows * n + 2 * narrow**2 + 4 * (m + k) * n
        budgets = [size for piece in self.pieces for size in piece.conic_budgets + piece.balls * union]
        conic = _dense_budget_cost(budgets)
        compression = 4 * total * (self.observations * m + self.outputs * k)
        overhead = 1e-3 * len(self.pieces) * (1 + union)
        return Cost(
            _ITERATIONS * (overhead + flops / _FLOPS_A_SECOND) + compression / _FLOPS_A_SECOND + conic.seconds,
            8 * (entries + 3 * total * (self.observations + self.outputs) + self.observations * self.outputs)
            + conic.bytes,
        )

    def conic_size(self) -> ConicSize:
        total = sum(piece.dimension for piece in self.pieces)
        m, k = min(self.observations, total), min(self.outputs, total)
        parts = [ConicSize(m * k, (), 0)]
        for piece in self.pieces:
            inequality = Cones(Kind.SEMIDEFINITE, piece.dimension + k, 1)
            parts += [piece.conic_size(), ConicSize(0, (inequality,), m * k * piece.dimension)]
        if len(self.pieces) > 1:
            costs = sum(piece.multipliers + 1 for piece in self.pieces)
            parts.append(ConicSize(1, (Cones(Kind.NONNEGATIVE, 1, len(self.pieces)),), costs))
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
        entries, conic = self.dimension + self.groups + self.nonzeros, _dense_budget_cost(list(self.conic_budgets))
        return Cost(_ITERATIONS * (5e-4 + 4e-7 * entries) + conic.seconds, 400.0 * entries + conic.bytes)

    def conic_size(self) -> ConicSize:
        n = self.dimension
        cones = (Cones(Kind.NONNEGATIVE, 1, self.groups), Cones(Kind.SECOND_ORDER, 3, n))
        own = ConicSize(n + self.groups, cones, n + self.groups + 2 * self.nonzeros)
        return _together(own, *map(_dual_size, self.balls + self.conic_budgets))


def _dense_budget_cost(budgets: list[ConicSize]) -> Cost:
    """The direct method keeps a conic budget's constraints as a dense matrix."""
    flops = entries = 0.0
    for size in budgets:
        rows = size.variables + sum(run.rows for run in size.cones)
        flops, entries = flops + 3 * rows * size.variables**2, entries + 5 * rows * size.variables
    return Cost(2 * _ITERATIONS * (1e-3 * len(budgets) + flops / _FLOPS_A_SECOND), 8 * entries)


def _dual_size(budget: ConicSize) -> ConicSize:
    rows = sum(run.rows for run in budget.cones)
    cones = tuple(run for run in budget.cones if run.kind is not Kind.ZERO)
    return ConicSize(rows, (*cones, Cones(Kind.ZERO, 1, budget.variables)), budget.nonzeros + rows + budget.variables)


def _together(*parts: ConicSize) -> ConicSize:
    cones = tuple(run for part in parts for run in part.cones if run.rows)
    return ConicSize(sum(part.variables for part in parts), cones, sum(part.nonzeros for part in parts))
