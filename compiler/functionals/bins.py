"""The range of n / d cut into equal bins, which are tested against each other up to closeness.

A cell is the part of one piece that lies in one bin. Cells are close if their bins touch. Except with the test's risk,
the true bin is accepted and at most one neighbour besides, so the middle of those is within one width of the truth.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from infsup.compiler.functionals.setting import Setting
from infsup.compiler.schemes.regions import Region, regions
from infsup.compiler.solve import Solve
from infsup.compiler.testing.pair import design_pair
from infsup.compiler.testing.pairs import Pairs, check_pair_count, design_pairs
from infsup.model.affine import Affine
from infsup.model.formulas import AllOf, AnyOf, Inequality
from infsup.model.operators import Array
from infsup.runtime.testing.assembly import Assembly
from infsup.runtime.testing.detectors import Statistic
from infsup.runtime.testing.shifts import best_shifts

MOST_CELLS = 64  # in a number of bins that the user did not ask for; the pairs grow as its square


@dataclass(frozen=True, eq=False)
class Binning:
    setting: Setting
    count: int
    solve: Solve
    _cells: dict[int, list[Region]] = field(default_factory=dict)

    @cached_property
    def edges(self) -> Array:
        return np.linspace(*self.setting.span, self.count + 1)

    @property
    def risk(self) -> float:
        return float(np.diff(self.edges).max()) * min(self.count, 2) / 2

    def cells(self, index: int) -> list[Region]:
        if index not in self._cells:
            setting, target = self.setting, self.setting.target
            n, d = target.expression.flat(), (target.denominator or Affine.of(1.0)).flat()
            sides = [d.scaled(self.edges[index]) - n, n - d.scaled(self.edges[index + 1])]
            signs = {part.sign for part in setting.parts}
            within = (AllOf(tuple(Inequality(side.scaled(sign)) for side in sides)) for sign in sorted(signs))
            self._cells[index] = regions(setting.problem, setting.product, AnyOf(tuple(within)))
        return self._cells[index]

    def shortfall(self, near: float) -> float:
        """Roughly how many times too few the observations are, going by the cells that are one bin apart.

        Above 1, the whole test is sure to fail. It starts at this value of the ratio, and stops at the first failure.
        """
        worst, wanted = 0.0, math.log(self.setting.chance)
        for index in sorted(range(self.count - 2), key=lambda index: abs(self.edges[index + 1] - near)):
            for first, second in itertools.product(self.cells(index), self.cells(index + 2)):
                log_risk = np.array([design_pair(first, second, self.solve).log_risk])
                error = best_shifts(np.array([[0, 1]]), log_risk, 2, self.setting.product.is_normal).log_risk
                if (worst := max(worst, wanted / min(error, -1e-9))) > 1:
                    return worst
        return worst

    @cached_property
    def pairs(self) -> tuple[Pairs, Array, list[Region]]:
        """The detectors, each cell's bin, and the cells."""
        size, span = self.setting.product.size, self.setting.target.span
        check_pair_count(math.comb(self.count - 1, 2), size, span)
        cells = [self.cells(index) for index in range(self.count)]
        owners, flat = np.repeat(np.arange(self.count), list(map(len, cells))), list(itertools.chain(*cells))
        check_pair_count(int(np.searchsorted(owners, owners - 1).sum()), size, span)
        return design_pairs(flat, np.argwhere(owners[:, None] + 1 < owners), self.solve), owners, flat

    @cached_property
    def assembly(self) -> Assembly:
        (pairs, owners, _), setting = self.pairs, self.setting
        names = [f"bin {index}" for index in range(self.count)]
        return pairs.detectors(Statistic(setting.channels), names, owners, setting.product.is_normal).assembled()

    @property
    def is_valid(self) -> bool:
        return self.assembly.risk <= self.setting.chance


def most_bins(setting: Setting) -> int:
    """The most that are tried unasked."""
    bottom, top = setting.span
    cover = sum(part.top - part.bottom for part in setting.parts) / (top - bottom) if top > bottom else math.inf
    return max(int(MOST_CELLS / max(cover, 1.0)), 2)


def finest(setting: Setting, solve: Solve, least: int, most: int, near: float) -> Binning | None:
    """The valid binning with the most bins in this range. Finer bins are taken to be harder to tell apart."""
    binnings: dict[int, Binning] = {}

    def binning(count: int) -> Binning:
        return binnings.setdefault(count, Binning(setting, count, solve))

    passed, failed, count = least - 1, most + 1, least
    while failed - passed > 1:
        shortfall = binning(count).shortfall(near)
        passed, failed = (count, failed) if shortfall <= 1 else (passed, count)
        # A log-risk falls as the square of the width.
        guess = count / math.sqrt(shortfall) if 0 < shortfall < 1e3 else (passed + min(failed, 2 * count + 2)) / 2
        count = int(np.clip(guess, passed + 1, failed - 1))
    return _last_valid(binning, least, passed)


def _last_valid(binning: Callable[[int], Binning], least: int, count: int) -> Binning | None:
    while count >= least:
        if (found := binning(count)).is_valid:
            return found
        share = found.assembly.log_risk / math.log(found.setting.chance)
        count = min(count - 1, max(math.ceil(count * math.sqrt(share)), count // 2))
    return None
