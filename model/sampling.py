"""Draw observations at given signals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from infsup.model.affine import Affine, Point
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Shape
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, GaussianProcess, Observation, Poisson, Spread

_SLACK = 1e-6  # a solver's hardest signal may put a rate or a chance this far outside its range


@dataclass(frozen=True, eq=False)
class Normal:
    """`factor` is the deviations, or a matrix that takes white noise to this one."""

    mean: Array
    factor: Array

    def totals(self, repeats: int | Array, size: Shape, rng: np.random.Generator) -> Array:
        white = rng.standard_normal((*size, self.mean.size))
        noise = white * self.factor if self.factor.ndim == 1 else white @ self.factor.T
        return np.asarray(repeats * self.mean + np.sqrt(repeats) * noise)


@dataclass(frozen=True, eq=False)
class Rates:
    rates: Array

    def totals(self, repeats: int | Array, size: Shape, rng: np.random.Generator) -> Array:
        return rng.poisson(repeats * self.rates, (*size, self.rates.size)).astype(float)


@dataclass(frozen=True, eq=False)
class Categories:
    """Each row of `chances` picks a category. Category `k` is worth row `k` of `values`, by default its indicator."""

    chances: Array
    values: Array | None = None

    def totals(self, repeats: int | Array, size: Shape, rng: np.random.Generator) -> Array:
        tallies = rng.multinomial(np.ravel(repeats).astype(np.int64), self.chances, (*size, len(self.chances)))
        return (tallies if self.values is None else tallies @ self.values).reshape(*size, -1).astype(float)


Law = Normal | Rates | Categories  # `totals` gives sums of `repeats` draws, each as the real vector of its features


def law(observation: Observation, point: Point) -> Law:
    """A sub-Gaussian scheme is drawn as its Gaussian. A bounded one needs points of its support, so it is not here."""
    match scheme := observation.scheme:
        case Gaussian(mean, noise):
            assert noise is not None
            value = noise.value.at(point) if isinstance(noise.value, Affine) else noise.value
            if noise.spread is Spread.VARIANCES:
                return Normal(mean.coordinates(point), np.sqrt(_in_range(observation, value.ravel(), np.inf)))
            matrix = np.linalg.inv(value) if noise.spread is Spread.PRECISION else value
            return Normal(mean.coordinates(point), _factor(observation, matrix))
        case GaussianProcess(inputs):
            length, variance, level = (part.at(point).item() for part in (scheme.length, scheme.variance, scheme.noise))
            distances = np.square(inputs[:, None] - inputs).sum(axis=2)
            matrix = variance * np.exp(-distances / (2 * length**2)) + level**2 * np.eye(len(inputs))
            return Normal(np.zeros(len(inputs)), _factor(observation, matrix))
        case Poisson(parameter, is_natural):
            rates = parameter.coordinates(point)
            return Rates(_in_range(observation, np.exp(rates) if is_natural else rates, 1e17))
        case Bernoulli(parameter, is_natural):
            chances = parameter.coordinates(point)
            chances = _in_range(observation, expit(chances) if is_natural else chances, 1.0)
            return Categories(np.column_stack([1 - chances, chances]), np.array([[0.0], [1.0]]))
        case Discrete(parameter, is_natural):
            rows = parameter.coordinates(point).reshape(-1, parameter.shape[-1])
            rows = _in_range(observation, softmax(rows, axis=1) if is_natural else rows, 1.0)
            _in_range(observation, -np.abs(rows.sum(axis=1) - 1), 0.0)
            return Categories(rows / rows.sum(axis=1, keepdims=True))
    assert isinstance(scheme, Bounded)
    raise TypeError("a bounded scheme has no law of its own")


def _factor(observation: Observation, covariance: Array) -> Array:
    scales = np.sqrt(_in_range(observation, np.diag(covariance), np.inf))
    units = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
    return np.asarray(scales[:, None] * vectors * np.sqrt(_in_range(observation, values, np.inf)))


def _in_range(observation: Observation, values: Array, highest: float) -> Array:
    slack = _SLACK * max(1.0, float(np.abs(values).max(initial=0.0)))
    if not ((values >= -slack) & (values <= highest + slack)).all():
        remedy = "its rates, chances or variances are out of range there; choose another truth"
        raise ModelError(f"`{observation.name}` cannot be drawn at these signals", observation.span, remedy)
    return np.clip(values, 0.0, highest)
