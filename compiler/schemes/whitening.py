"""Gaussian observations of known noise, rewritten as `seen + white noise` and `exact`, which has no noise at all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.compiler.memory import require
from infsup.model.affine import Affine, concatenate
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Explicit, Matrix, selection
from infsup.model.schemes import Gaussian, Observation, Spread

_SINGULAR = 1e-14  # times the side: an eigenvalue of a correlation matrix below this is rounding


@dataclass(frozen=True, eq=False)
class Whitened:
    """With y the observations in order, averaged over repeats, `to_seen @ y` has mean `seen` and unit covariance."""

    seen: Affine
    exact: Affine
    to_seen: Matrix
    to_exact: Matrix


def known_noise(observation: Observation) -> Array | None:
    """One draw's variances or covariance, if it is Gaussian or sub-Gaussian and they do not depend on the signals."""
    scheme = observation.scheme
    if not isinstance(scheme, Gaussian):
        return None
    if scheme.noise is None:
        remedy = "give `sigma =`, `var =` or `cov =`; only a `fit` can estimate the noise"
        raise ModelError(f"the noise of `{observation.name}` is not stated", observation.span, remedy)
    assert isinstance(scheme.noise.value, Affine) or scheme.noise.spread is not Spread.PRECISION
    return None if isinstance(scheme.noise.value, Affine) else scheme.noise.value


def whiten(observations: Sequence[Observation]) -> Whitened:
    """Every observation must have `known_noise`."""
    means, maps = [], []
    for observation in observations:
        noise = known_noise(observation)
        assert noise is not None and isinstance(observation.scheme, Gaussian)
        means.append(observation.scheme.mean)
        maps.append(whitening_maps(noise / (observation.repeats or 1)))
    mean = concatenate(means)
    to_seen, to_exact = (_block_diagonal([pair[side] for pair in maps]) for side in (0, 1))
    seen, exact = (mean.mapped(Explicit(matrix), (matrix.shape[0],)) for matrix in (to_seen, to_exact))
    return Whitened(seen, exact, to_seen, to_exact)


def whitening_maps(noise: Array) -> tuple[Matrix, Matrix]:
    """Rows that take noise of these variances, or this covariance, to white noise, and rows that take it to zero."""
    deviations = np.sqrt(noise if noise.ndim == 1 else np.diag(noise))
    noisy = np.flatnonzero(deviations > 0)
    standardise = sp.diags_array(1 / deviations[noisy]) @ selection(noisy, deviations.size)
    silent = selection(np.flatnonzero(deviations == 0), deviations.size)
    if noise.ndim == 1:
        return standardise.tocsr(), silent
    require(48 * noise.size, f"whitening {len(noise):,} correlated observations")
    # Rank is judged on correlations, so that the units of single entries do not matter.
    values, vectors = np.linalg.eigh(standardise @ (standardise @ noise).T)
    is_noisy = values > _SINGULAR * values.size
    directions = (standardise.T @ vectors).T
    return directions[is_noisy] / np.sqrt(values[is_noisy])[:, None], np.vstack(
        [silent.toarray(), directions[~is_noisy]]
    )


def _block_diagonal(matrices: list[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    return sp.block_diag([sp.csr_array(matrix) for matrix in matrices], "csr") if matrices else sp.csr_array((0, 0))
