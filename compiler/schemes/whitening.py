"""Gaussian observations of known noise, rewritten as `seen + white noise` and `exact`, which has no noise at all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from infsup.compiler.memory import matrix_of, require
from infsup.model.affine import Affine, Space, concatenate
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Explicit, Matrix, dense, selection
from infsup.model.schemes import Gaussian, Observation, Spread

_SINGULAR = 1e-14  # times the side: an eigenvalue of a correlation matrix below this is rounding
FAINTEST = 1e-6  # a direction "without noise" may have the root of that much, so a smaller slope in it shows nothing
_ROUNDING = 1e-12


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
    parts = []
    for observation in observations:
        noise = known_noise(observation)
        assert noise is not None and isinstance(observation.scheme, Gaussian)
        parts.append(whiten_mean(observation.scheme.mean, noise / (observation.repeats or 1)))
    return Whitened(
        concatenate([part.seen for part in parts]),
        concatenate([part.exact for part in parts]),
        _block_diagonal([part.to_seen for part in parts]),
        _block_diagonal([part.to_exact for part in parts]),
    )


def whiten_mean(mean: Affine, noise: Array) -> Whitened:
    """One observation, whose noise has these variances or this covariance."""
    to_seen, to_exact = whitening_maps(noise)
    seen, exact = (mean.mapped(Explicit(matrix), (matrix.shape[0],)) for matrix in (to_seen, to_exact))
    whitened = Whitened(seen, exact, to_seen, to_exact)
    is_derived = noise.ndim == 2 and exact.rows > np.count_nonzero(noise.diagonal() == 0)
    return _without_false_sight(whitened, mean, noise) if is_derived and mean.terms else whitened


def _without_false_sight(whitened: Whitened, mean: Affine, noise: Array) -> Whitened:
    """Where the mean moves only as the noise can, rounding leaves it a slope in the directions without noise.

    That would pass for a perfect measurement. So those directions are turned until each has a real slope or none.
    """
    space, deviations = Space(mean.terms), np.sqrt(noise.diagonal())
    matrix, to_exact = matrix_of(mean, space), dense(whitened.to_exact).copy()
    derived = slice(np.count_nonzero(deviations == 0), None)
    standardise = sp.diags_array(np.divide(1.0, deviations, out=np.zeros(len(noise)), where=deviations > 0))
    sizes, slopes = dense(abs(standardise @ matrix)).max(axis=0), to_exact @ matrix
    shares = np.divide(slopes[derived], sizes, out=np.zeros_like(slopes[derived]), where=sizes > 0)
    turn, values, _ = np.linalg.svd(shares, full_matrices=len(shares) > space.size)
    to_exact[derived], shares = turn.T @ to_exact[derived], turn.T @ shares
    shares[np.count_nonzero(values > FAINTEST) :] = 0.0
    slopes[derived] = np.where(np.abs(shares) > _ROUNDING, shares, 0.0) * sizes
    terms = {variable: Explicit(slopes[:, place]) for variable, place in space.places.items()}
    return replace(whitened, exact=Affine((len(slopes),), terms, to_exact @ mean.constant), to_exact=to_exact)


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
