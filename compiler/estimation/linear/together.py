"""Variances that were each fixed at their largest, though they cannot all be so at once, as on a simplex.

For weights with columns h_i, the noise of such an observation is at most the largest `sum of |h_i|^2 variance_i(x)`.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from infsup.compiler.estimation.linear.result import Design
from infsup.compiler.estimation.linear.setting import Setting
from infsup.compiler.solve import Solve

_WORTH_ANOTHER_DESIGN = 0.8  # the share of the variance that is left


def design(setting: Setting, attempt: Callable[[Solve, float], Design], solve: Solve, emphasis: float) -> Design:
    """If the first design feared too much noise, a second fears only what the first was proved to have."""
    first = attempt(solve, emphasis)
    found = _sharpened(setting, first)
    is_final = setting.target.weights is not None or solve.settings.is_cut_short
    if is_final or not 0 < found.found.variance < _WORTH_ANOTHER_DESIGN * first.found.variance:
        return found
    second = _sharpened(setting, attempt(solve, emphasis * math.sqrt(found.found.variance / first.found.variance)))
    return min(found, second, key=lambda each: each.found.value(emphasis))


def _sharpened(setting: Setting, design: Design) -> Design:
    found, spare = design.found, 0.0
    squares = np.square(found.operator.matrix()).sum(axis=0)
    for known in setting.features.known:
        if known.varies:
            total = known.varies.flat().times(squares[None, known.place])
            largest = setting.region.highest(setting.space.matrix(total), total.constant)[0]
            spare += max(squares[known.place] @ known.noise - max(largest, 0.0), 0.0) * (1 - 1e-10)
    if not spare:
        return design
    variance = found.variance - spare
    # Part of the margin is a doubt under the risk's square root, which counts for more as the risk falls.
    rounding = found.rounding * math.sqrt(found.value() / (found.worst + variance))
    return replace(design, found=replace(found, variance=variance, rounding=rounding), claim=math.nan)
