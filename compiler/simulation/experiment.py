"""Trials come in batches of a fixed size, each with a seed of its own, so results do not depend on who runs them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from infsup.compiler.simulation.drawing import Source
from infsup.compiler.solve import Solve
from infsup.model.errors import SolveError
from infsup.model.limits import ARRAY_ENTRIES
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Target
from infsup.runtime.data import Sample

Fields = dict[str, Any]
Judge = Callable[[dict[str, Sample]], Array]
Batch = tuple[int, np.random.Generator]
_BATCH_NUMBERS = 2_000_000


@dataclass(frozen=True, eq=False)
class Experiment:
    problem: Problem
    target: Target
    trials: int
    seed: int
    solve: Solve

    def batches(self, case: int, largest: int) -> list[Batch]:
        size = max(1, min(largest, -(-self.trials // 16)))  # enough batches to share out, and to show progress
        key = [self.seed, zlib.crc32(self.target.name.encode()), case]
        starts = range(0, self.trials, size)
        return [(min(size, self.trials - start), np.random.default_rng([*key, start])) for start in starts]

    def run(self, case: int, source: Source, judge: Judge) -> Array:
        """The judge's verdicts, one row a trial."""
        if source.numbers > ARRAY_ENTRIES:
            raise SolveError(f"one trial would draw {source.numbers:,} numbers, and the limit is {ARRAY_ENTRIES:,}")
        batches = self.batches(case, _BATCH_NUMBERS // max(source.numbers, 1))
        return np.concatenate(self.solve.each("trials", partial(_judged, source, judge), batches))


def _judged(source: Source, judge: Judge, batch: Batch) -> Array:
    return judge(source.samples(*batch))
