"""Trials come in batches of a fixed size, each with a seed of its own, so results do not depend on who runs them."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from infsup.compiler.memory import require
from infsup.compiler.simulation.drawing import Source
from infsup.compiler.solve import Solve
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.targets import Target
from infsup.runtime.data import Sample

Fields = dict[str, Any]
Judge = Callable[[dict[str, Sample]], Array]
Batch = tuple[int, np.random.Generator]
_BATCH_NUMBERS = 2_000_000
_BYTES_A_TRIAL = 48  # its verdicts, joined and then sorted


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
        require(_BYTES_A_TRIAL * self.trials, f"{self.trials:,} trials")
        batches = self.batches(case, _BATCH_NUMBERS // max(source.numbers, 1))
        return np.concatenate(self.solve.each("trials", partial(_judged, source, judge), batches))


def _judged(source: Source, judge: Judge, batch: Batch) -> Array:
    return judge(source.samples(*batch))
