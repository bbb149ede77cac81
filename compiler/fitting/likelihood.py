"""The negative log-likelihood of one observation, as a loss plus a constant."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy.special import gammaln, xlogy

from infsup.backends.fitting.determinant import LogDeterminant
from infsup.backends.fitting.losses import Exponential, LogSumExp, Loss, NegativeLog, Softplus, Squares
from infsup.compiler.fitting.covariances import KernelLoss, SpreadLoss
from infsup.compiler.schemes.whitening import whiten_mean
from infsup.model.affine import Affine, Space, concatenate
from infsup.model.errors import ModelError, Span
from infsup.model.formulas import Constraint, Equality, Inequality
from infsup.model.operators import Array
from infsup.model.schemes import Bernoulli, Discrete, Gaussian, GaussianProcess, Noise, Observation, Poisson, Spread
from infsup.runtime.data import Sample, check_own

LOG_TAU = float(np.log(2 * np.pi))

_ROUNDED_DATA = 1e-2  # in standard deviations


@dataclass(frozen=True, eq=False)
class UnknownNoise:
    """The loss is for a variance of 1, and `scatter` is the sum of squares of the draws about their own mean."""

    count: int
    scatter: float
    is_complex: bool


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`constraints` are what the data demand. `pin` is zero at the best value of signals that the loss leaves out."""

    loss: Loss
    argument: Affine
    constant: float
    constraints: tuple[Constraint, ...] = ()
    unknown: UnknownNoise | None = None
    span: Span | None = None
    pin: Affine | None = None


def likelihood(observation: Observation) -> Likelihood:
    return replace(_of_scheme(observation), span=observation.span)


def _of_scheme(observation: Observation) -> Likelihood:
    scheme = observation.scheme
    if isinstance(scheme, Gaussian) and not scheme.is_subgaussian:
        return _gaussian(observation, scheme, check_own(observation).features()[0])
    if isinstance(scheme, GaussianProcess):
        return _process(observation, scheme, check_own(observation).features()[0])
    if isinstance(scheme, Poisson):
        return _poisson(scheme, check_own(observation))
    if isinstance(scheme, Discrete | Bernoulli):
        return _categorical(scheme, check_own(observation))
    remedy = "write the loss yourself, as in `fit NAME: minimize sum_squares(y - A @ x)`, or use `gaussian`"
    raise ModelError(
        f"`{observation.name}` has no likelihood: its scheme only bounds a distribution", observation.span, remedy
    )


def _stirling(counts: Array) -> float:
    """The sum of ln k! - k ln k + k, which the plain formula loses to cancellation for large k."""
    if counts.max(initial=0.0) < min(counts.size, 1000):
        tallies: Array = np.bincount(counts.astype(np.intp).ravel())
        counts = np.arange(tallies.size)
    else:
        tallies, counts = np.ones(counts.size), counts.ravel()
    large = np.maximum(counts, 1000.0)
    series = (LOG_TAU + np.log(large)) / 2 + 1 / (12 * large) - 1 / (360 * large**3)
    return float(tallies @ np.where(counts < 1000, gammaln(counts + 1) - xlogy(counts, counts) + counts, series))


def _poisson(scheme: Poisson, sample: Sample) -> Likelihood:
    draws, means = sample.features()[0], sample.means()[0]
    constant = _stirling(draws)
    if len(draws) > 1:
        constant += xlogy(draws, draws / np.where(means > 0, means, 1.0)).sum()
    loss = (Exponential if scheme.is_natural else NegativeLog)(sample.channel.feature_repeats, means)
    return Likelihood(loss, scheme.parameter, constant)


def _categorical(scheme: Discrete | Bernoulli, sample: Sample) -> Likelihood:
    """Tallies have the binomial or multinomial law, and single draws that of their own sequence."""
    repeats, shares, width = sample.channel.feature_repeats, sample.means()[0], sample.channel.categories
    tallies = sample.totals()[0]
    if isinstance(scheme, Bernoulli):
        tallies = np.concatenate([tallies, repeats - tallies])
    # What is left is the likelihood of shares that equal the observed ones.
    if sample.draws is None:
        constant = _stirling(tallies) - _stirling(repeats[::width])
    elif sample.channel.repeats == 1:
        constant = 0.0
    else:
        constant = -float(xlogy(tallies, tallies / repeats[0]).sum())
    parameter = scheme.parameter
    if scheme.is_natural:
        loss = Softplus(repeats, shares) if isinstance(scheme, Bernoulli) else LogSumExp(repeats, shares, width)
        return Likelihood(loss, parameter, constant)
    if isinstance(scheme, Bernoulli):
        parameter = concatenate([parameter, Affine.of(np.ones(parameter.shape)) - parameter])
        repeats = np.tile(repeats, 2)
    return Likelihood(NegativeLog(repeats, tallies / np.maximum(repeats, 1)), parameter, constant)


def _gaussian(observation: Observation, scheme: Gaussian, draws: Array) -> Likelihood:
    repeats, mean, noise = len(draws), scheme.mean.flat(), scheme.noise
    average = draws.mean(axis=0)
    if noise is None:
        unknown = UnknownNoise(draws.size, float(np.square(draws - average).sum()), scheme.mean.is_complex)
        return Likelihood(Squares(np.full(average.size, float(repeats)), average), mean, 0.0, unknown=unknown)
    if isinstance(noise.value, Affine):
        return _unknown_spread(mean, noise, draws)
    whitened = whiten_mean(mean, noise.value)
    to_seen, to_exact = whitened.to_seen, whitened.to_exact
    exact = to_exact @ draws.T
    if (np.abs(exact - exact[:, :1]) > 1e-9 * (abs(to_exact) @ np.abs(draws.T))).any():
        raise ModelError(f"the repeats of `{observation.name}` differ where it has no noise", observation.data_span)
    held = whitened.exact - Affine.of(to_exact @ average)
    if noise.value.ndim == 2 and held.rows:
        # A combination that no signal moves says nothing of them, and rounded data need not meet it exactly.
        is_idle = np.asarray(abs(Space(held.terms).matrix(held)).sum(axis=1)) == 0
        is_idle[: np.count_nonzero(noise.value.diagonal() == 0)] = False
        held = held.take(np.flatnonzero(~is_idle | (np.abs(held.constant) > _ROUNDED_DATA)))
    constraints = (Equality(held, observation.span),) if held.rows else ()
    if noise.value.ndim == 1:
        is_noisy = noise.value > 0
        loss = Squares(repeats / np.where(is_noisy, noise.value, np.inf), average)
        log_determinant = np.log(noise.value[is_noisy]).sum()
    else:
        loss, mean = Squares(np.full(len(to_seen), float(repeats)), to_seen @ average), whitened.seen
        # With the rows in order of size and the columns pivoted, entries in small units keep their digits.
        root = (noise.value @ to_seen.T)[np.argsort(-noise.value.diagonal())]
        log_determinant = 2 * np.log(np.abs(np.diag(scipy.linalg.qr(root, mode="r", pivoting=True)[0]))).sum()
    scatter = np.square(to_seen @ (draws - average).T).sum()
    return Likelihood(loss, mean, (scatter + repeats * (log_determinant + to_seen.shape[0] * LOG_TAU)) / 2, constraints)


def _unknown_spread(mean: Affine, noise: Noise, draws: Array) -> Likelihood:
    """A precision with a known mean is convex. It is put in the units of the data, so that S holds correlations."""
    assert isinstance(noise.value, Affine)
    constant = draws.size * LOG_TAU / 2
    if noise.spread is not Spread.PRECISION or mean.terms:
        return Likelihood(SpreadLoss(noise.spread, draws), concatenate([mean, noise.value]), constant)
    residuals = draws - mean.constant
    deviations = np.sqrt(np.square(residuals).mean(axis=0))
    deviations[deviations == 0] = deviations.max() or 1.0
    standard = residuals / deviations
    loss = LogDeterminant(standard.T @ standard / len(draws), len(draws) / 2)
    constant += draws.size / 2 + len(draws) * np.log(deviations).sum()
    return Likelihood(loss, noise.value.scaled(np.outer(deviations, deviations)), constant)


def about_the_average(observation: Observation) -> Likelihood:
    """For an unknown precision and a mean that is free: whatever the precision, the average is the best mean."""
    scheme = observation.scheme
    assert isinstance(scheme, Gaussian) and scheme.noise
    draws = check_own(observation).features()[0]
    average = Affine.of(draws.mean(axis=0))
    pin = (scheme.mean.flat() - average).scaled(
        np.sqrt(len(draws) / np.where(draws.var(axis=0) > 0, draws.var(axis=0), 1))
    )
    return replace(_unknown_spread(average, scheme.noise, draws), span=observation.span, pin=pin)


def _process(observation: Observation, scheme: GaussianProcess, draws: Array) -> Likelihood:
    parameters = concatenate([scheme.length, scheme.variance, scheme.noise])
    loss = KernelLoss(scheme.inputs.reshape(len(scheme.inputs), -1), draws)
    return Likelihood(loss, parameters, draws.size * LOG_TAU / 2, (Inequality(-parameters, observation.span),))
