"""What a linear estimate needs of the observations: their means, and bounds on their variances."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.compiler.schemes.whitening import known_noise, whitening_maps
from infsup.compiler.sets.ellitope.region import Region
from infsup.model.affine import Affine, Space, concatenate
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, Equality, Hull, Piece, count_pieces, pieces
from infsup.model.operators import Array, Matrix
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, Observation, Poisson, Spread, domain
from infsup.runtime.data import Channel


@dataclass(frozen=True, eq=False)
class Known:
    """Features whose average has these variances, or this covariance, whatever the signals."""

    place: slice
    noise: Array
    varies: Affine | None = None  # bounds on the variances, where `noise` is only their largest values

    @cached_property
    def maps(self) -> tuple[Matrix, Matrix]:
        return whitening_maps(self.noise)

    @property
    def is_plain(self) -> bool:
        return self.noise.ndim == 1 and bool(self.noise.all())

    def whitened(self, rows: Matrix) -> Matrix:
        if self.is_plain and isinstance(rows, np.ndarray):
            return rows[self.place] / np.sqrt(self.noise)[:, None]
        return self.maps[0] @ rows[self.place]

    def errors(self, weights: Array) -> Array:
        """The matrix that takes white noise to the noise in `weights @ y`."""
        if self.noise.ndim == 1:
            return np.asarray((weights[:, self.place] * np.sqrt(self.noise))[:, self.noise > 0])
        return np.asarray(weights[:, self.place] @ self.noise @ self.maps[0].T)


@dataclass(frozen=True, eq=False)
class Features:
    """The observations in order, as one real vector averaged over repeats."""

    observations: tuple[Observation, ...]
    mean: Affine
    known: tuple[Known, ...]
    varying: tuple[tuple[Observation, slice], ...]  # those whose noise depends on the signals
    jumps: Array | None = None  # how far one draw can move each feature, where `known` noise is not all Gaussian

    @staticmethod
    def of(observations: tuple[Observation, ...]) -> "Features":
        means, known, varying, start = [], [], [], 0
        for observation in observations:
            means.append(_mean(observation))
            place, start = slice(start, start + means[-1].rows), start + means[-1].rows
            noise = known_noise(observation)
            if noise is None:
                varying.append((observation, place))
            else:
                known.append(Known(place, noise / (observation.repeats or 1)))
        return Features(observations, concatenate(means), tuple(known), tuple(varying))

    @property
    def is_subgaussian(self) -> bool:
        return any(isinstance(o.scheme, Gaussian) and o.scheme.is_subgaussian for o in self.observations)

    @property
    def has_drift(self) -> bool:
        """Whether some variance is concave in the signals."""
        return any(isinstance(observation.scheme, Discrete | Bernoulli | Bounded) for observation, _ in self.varying)

    @cached_property
    def roughly_whitened(self) -> Affine:
        """The means in units of their noise, where that is known."""
        deviations = np.full(self.mean.rows, np.inf)
        for known in self.known:
            variances = known.noise if known.noise.ndim == 1 else known.noise.diagonal()
            deviations[known.place] = np.sqrt(np.where(variances > 0, variances, np.inf))
        return self.mean.scaled(1 / deviations)

    def at_worst(self, space: Space, region: Region) -> "Features | None":
        """The same with each variance fixed at its largest, if they are all bounded and uncorrelated."""
        known, jumps = list(self.known), np.zeros(self.mean.rows)
        for observation, place in self.varying:
            scheme, repeats = observation.scheme, Channel.of(observation).feature_repeats
            variances = _mean(observation)
            if isinstance(scheme, Gaussian) and scheme.noise and scheme.noise.spread is Spread.VARIANCES:
                assert isinstance(scheme.noise.value, Affine)
                variances = scheme.noise.value
            elif isinstance(scheme, Gaussian | Bounded):
                return None
            slopes = space.matrix(variances)
            if region.is_unbounded(slopes).any() or not repeats.all():
                return None
            largest = region.highest(slopes, variances.constant).clip(0)
            if isinstance(scheme, Bernoulli):
                nearest = np.clip(0.5, (-region.highest(-slopes, -variances.constant)).clip(0, 1), largest.clip(0, 1))
                largest = nearest * (1 - nearest) * (1 + 1e-14)
            known.append(Known(place, largest / repeats, variances.flat().scaled(1 / repeats)))
            jumps[place] = (0 if isinstance(scheme, Gaussian) else 2 if isinstance(scheme, Discrete) else 1) / repeats
        return replace(self, known=tuple(known), varying=(), jumps=jumps if jumps.any() else None)

    def placed(self, blocks: list[tuple[Matrix, slice]]) -> sp.csr_array:
        """Rows that act on single observations, as rows on them all."""
        rows = [
            sp.csr_array(block) @ sp.eye_array(place.stop - place.start, self.mean.rows, k=place.start)
            for block, place in blocks
        ]
        return sp.vstack([sp.csr_array((0, self.mean.rows)), *rows], format="csr")

    def implied(self) -> Piece:
        """What the signals must satisfy for the observations to have distributions."""
        needs = [domain(observation) for observation, _ in self.varying]
        for observation, _ in self.varying:
            scheme, draw = observation.scheme, observation.draw
            if isinstance(scheme, Bounded) and count_pieces(scheme.support) == 1:
                needs += [scheme.support, Equality(scheme.mean.flat() - draw.flat(), observation.span)]
            elif isinstance(scheme, Bounded):
                needs.append(Hull(scheme.mean, observation.span, element=draw, formula=scheme.support))
        return pieces(AllOf(tuple(needs)))[0]


def _mean(observation: Observation) -> Affine:
    name, span = observation.name, observation.span
    match observation.scheme:
        case Gaussian(noise=noise) if noise and noise.spread is Spread.PRECISION:
            remedy = "state `var =` or `cov =` instead, or an upper bound on either"
            raise ModelError(f"a linear estimate cannot use `{name}`, whose precision is unknown", span, remedy)
        case Gaussian(mean) | Bounded(mean):
            return mean
        case Poisson(parameter, False) | Discrete(parameter, False) | Bernoulli(parameter, False):
            return parameter
    remedy = "state its rates or probabilities directly, or use `fit`"
    raise ModelError(f"a linear estimate needs the mean of `{name}` to be affine in the signals", span, remedy)
