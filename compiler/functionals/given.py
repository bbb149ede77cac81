"""The radius of the user's own linear estimate: on each piece, the worst error upwards and the worst downwards."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.compiler.functionals.contrast import Comparison, Start, design_contrast, level_for
from infsup.compiler.functionals.setting import Setting
from infsup.compiler.schemes.counts import DiscreteFamily
from infsup.compiler.schemes.family import Family
from infsup.compiler.schemes.gaussian import KnownNoise
from infsup.compiler.solve import Solve, precise
from infsup.model.errors import ModelError, SolveError
from infsup.model.operators import Array, dense

_ROUNDING = 1e-11  # of the largest weight: a proof that moves them further is about another estimate


class Given(NamedTuple):
    weights: Array
    offset: float
    risk: float
    gap: float
    leak: float
    comparison: Comparison
    hardest: Start


def certify_weights(setting: Setting, solve: Solve) -> Given:
    target, product = setting.target, setting.product
    weights, offset = dense(target.weights).ravel(), 0.0 if target.offset is None else float(target.offset[0])
    on_totals = weights / np.maximum(setting.repeats, 1)
    by_channel = np.split(on_totals, np.cumsum([channel.features for channel in setting.channels])[:-1])
    own = np.concatenate([_own_weights(*each) for each in zip(product.families, by_channel, strict=True)])
    level = level_for(product, setting.chance / 2)
    found = []
    for part in setting.parts:
        comparison = Comparison(part.region, part.region, (level, level), 1.0, weights=own)
        start = Start((part.middle, part.middle))
        try:
            contrast = design_contrast(comparison, solve, start)
        except SolveError:
            if part.overview.view.system.is_bounded or _is_finite(comparison, start):
                raise
            contrast = None
        moved = np.abs(contrast.coefficients - on_totals) if contrast else np.inf
        if contrast is None or np.max(moved) > _ROUNDING * np.abs(on_totals).max():
            raise ModelError(
                "these weights have no finite risk: their bias or their noise grows without limit",
                target.span,
                "bound the signals, or leave `weights` out to have them designed",
            )
        # The estimate is S + shift, and the target lies from S to S + ceiling.
        shift = offset - contrast.offset
        risk = max(shift, contrast.ceiling - shift, 0.0)
        gap = min((contrast.ceiling - contrast.dual) / risk, 1.0) if risk else 0.0
        found.append(Given(weights, offset, risk, gap, contrast.leak, comparison, contrast.hardest))
    return max(found, key=lambda given: given.risk)._replace(leak=max(given.leak for given in found))


def _own_weights(family: Family, weights: Array) -> Array:
    """The weights in the family's coordinates that act as these do on the channel's totals."""
    if isinstance(family, KnownNoise):
        from scipy.sparse.linalg import spsolve

        return np.atleast_1d(spsolve(sp.csc_array(family.whitener.T), weights))
    if isinstance(family, DiscreteFamily) and family.is_binary:
        return np.column_stack([np.zeros_like(weights), weights]).ravel()
    return weights


def _is_finite(comparison: Comparison, start: Start) -> bool:
    """Whether a failure was the solver's own."""
    try:
        design_contrast(comparison, precise(), start)
    except SolveError:
        return False
    return True
