"""Variances that depend on the signals. For weights with columns h_i, each is bounded by an affine function:

    counts and uncorrelated noise     sum of |h_i|^2 variance_i(x)
    one draw among categories         sum of |h_i - g|^2 p_i(x), for any g
    correlated noise                  Tr(H'H covariance(x))
    any distribution on a set         a'mean(x) + the largest |H y - g|^2 - a'y on the set, for any g and a

The second and the last exceed the variance by the squared drift |H mean(x) - g|^2, which can be taken off again.
Weights come in units of the features' typical `deviations`, and the affine functions as columns of the region.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.linear import Linear, side_by_side
from infsup.backends.protocol import Outcome
from infsup.compiler.estimation.linear.metric import Metric
from infsup.compiler.sets.allowed import emptiness
from infsup.compiler.sets.ellitope.body import positive_part
from infsup.compiler.sets.ellitope.cover import Coverer
from infsup.compiler.sets.ellitope.majorant import Worst
from infsup.compiler.sets.ellitope.region import Region
from infsup.compiler.sets.repair import EPSILON
from infsup.model.affine import Affine, Space, concatenate
from infsup.model.errors import ModelError
from infsup.model.formulas import pieces
from infsup.model.operators import Array, Matrix
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, Observation, Poisson, Spread
from infsup.runtime.data import Channel


class Variance(NamedTuple):
    """The variance is at most `bound - |drift|^2`. One draw or one count moves the estimate by at most `jump`."""

    bound: Array
    drift: Array
    jump: float


class Bound(NamedTuple):
    """The same inside a program. The drift is large, so it is written only on demand."""

    bound: Linear
    proof: Callable[[Outcome, Array, Array], Variance]  # from the outcome, the metric's factor and the weights
    drift: Callable[[], Linear] = lambda: Linear.of(np.zeros(0))


class Varying(ABC):
    """`usable` are the features that may have weight, and `designed` those of them that a design needs."""

    usable: Array
    designed: Array
    deviations: Array
    is_unbounded: bool  # some feature is unusable because its variance has no bound

    def __init__(self, driver: Affine, space: Space, region: Region) -> None:
        slopes = space.matrix(driver)
        self._ones, self._is_unbounded = region.ones, region.is_unbounded(slopes)
        self._no_drift = np.zeros((0, region.ones.size))
        self._drivers = region.columns(slopes, slopes @ region.origin + driver.constant)
        self._doubts = 8 * EPSILON * (abs(slopes) @ region.reach + np.abs(driver.constant))

    def _typical(self) -> Array:
        """Near the largest value of each driver."""
        middle = (self._drivers * self._ones).max(axis=1)
        return np.asarray(middle + np.linalg.norm(self._drivers * (1 - self._ones), axis=1))

    def _keep(self, rows: Array, units: Array) -> None:
        self._drivers, self._doubts = self._drivers[rows] / units[:, None], self._doubts[rows] / units

    def _combined(self, coefficients: Array) -> Array:
        return np.asarray(coefficients @ self._drivers + (np.abs(coefficients) @ self._doubts) * self._ones)

    @abstractmethod
    def bound(self, program: ProgramBuilder, weights: Linear, metric: Metric) -> Bound:
        """The bound in the region's columns, and how to prove one afterwards."""

    @abstractmethod
    def sizes(self, side: int, loss: str, density: int) -> list[ConicSize]: ...


def times(matrix: Linear, right: Matrix, height: int) -> Linear:
    """A matrix of unknowns times a matrix of numbers."""
    return Linear.of(sp.kron(sp.eye_array(height), sp.coo_array(right.T), format="coo") @ matrix)


def varying(observation: Observation, space: Space, region: Region) -> Varying:
    scheme = observation.scheme
    if isinstance(scheme, Bounded):
        return _Supported(observation, scheme, space, region)
    if isinstance(scheme, Gaussian) and scheme.noise and scheme.noise.spread is Spread.COVARIANCE:
        return _Correlated(observation, scheme, space, region)
    return _Uncorrelated(observation, space, region)


class _Uncorrelated(Varying):
    """A Bernoulli failure is a category of its own, whose weight is zero."""

    def __init__(self, observation: Observation, space: Space, region: Region) -> None:
        scheme, repeats = observation.scheme, Channel.of(observation).feature_repeats
        count, draws, self._jumps = repeats.size, None, 1.0
        match scheme:
            case Poisson(driver):
                pass
            case Discrete(driver):
                draws, self._jumps = np.arange(count) // driver.shape[-1], 2.0
            case Bernoulli(chances):
                driver = concatenate([chances, Affine.of(np.ones(chances.shape)) - chances])
                draws, repeats, self._jumps = np.tile(np.arange(count), 2), np.tile(repeats, 2), 2.0
            case _:
                assert isinstance(scheme, Gaussian) and scheme.noise and isinstance(scheme.noise.value, Affine)
                driver, self._jumps = scheme.noise.value, np.inf if scheme.is_subgaussian else 0.0
        super().__init__(driver, space, region)
        is_wild = self._is_unbounded if draws is None else (np.bincount(draws, self._is_unbounded) > 0)[draws]
        typical = self._typical()
        kept = np.flatnonzero(~is_wild & (repeats > 0))
        # A feature of no variance still needs a unit.
        typical = np.where(typical > 0, typical, 1e-12 * typical.max(initial=0.0) or 1.0)[kept]
        self._keep(kept, typical)
        deviations = np.sqrt(typical / repeats[kept])
        self._steps = 1 / (deviations * repeats[kept])
        self.usable, self.deviations, self.is_unbounded = (
            kept[kept < count],
            deviations[kept < count],
            bool(is_wild.any()),
        )
        self.designed = np.ones(self.usable.size, bool)
        self._spread = sp.eye_array(kept.size, self.usable.size, format="csr")
        self._averages = sp.csr_array((kept.size, 0))  # from the categories' moves to each draw's drift
        if draws is not None and kept.size:
            _, owners = np.unique(draws[kept], return_inverse=True)
            units = np.sqrt(np.bincount(owners, deviations**2))[owners]
            self._spread = sp.hstack(
                [self._spread, sp.csr_array((-deviations / units, (np.arange(kept.size), owners)))]
            )
            width = self._ones.size
            places = np.repeat(np.arange(kept.size), width), (owners[:, None] * width + np.arange(width)).ravel()
            self._averages = sp.csr_array(((np.sqrt(typical)[:, None] * self._drivers).ravel(), places))
            if isinstance(scheme, Discrete):  # the frequencies sum to 1, so the offset can stand for one of them
                order = np.lexsort((deviations, owners))
                self.designed[order[np.diff(owners[order], append=-1) != 0]] = False

    def bound(self, program: ProgramBuilder, weights: Linear, metric: Metric) -> Bound:
        side = metric.side
        centres = program.variable(side * (self._spread.shape[1] - self.usable.size))
        steps = times(side_by_side(side, weights, centres), self._spread.T, side)
        squares = metric.squares(steps)

        def proof(outcome: Outcome, factor: Array, found: Array) -> Variance:
            known = factor @ np.hstack([found, outcome[centres].reshape(side, -1)])
            moves = known @ self._spread.T
            least = ((np.abs(moves) + 1e-14 * np.abs(known) @ abs(self._spread).T) ** 2).sum(axis=0)
            longest = (np.sqrt(least) * self._steps).max(initial=0.0)
            # Larger coefficients are valid too, and help where an outer set lets a variance be negative.
            bound = self._combined(np.maximum(least, outcome[squares]))
            drift = (moves @ self._averages).reshape(-1, self._ones.size)
            return Variance(bound, drift, longest and self._jumps * longest)

        return Bound(self._drivers.T @ squares, proof, lambda: times(steps, self._averages, side))

    def sizes(self, side: int, loss: str, density: int) -> list[ConicSize]:
        centres = side * (self._spread.shape[1] - self.usable.size)
        return [Metric.size(side, loss, len(self._drivers), density), ConicSize(centres, (), self._drivers.size)]


class _Correlated(Varying):
    def __init__(self, observation: Observation, scheme: Gaussian, space: Space, region: Region) -> None:
        assert scheme.noise and isinstance(scheme.noise.value, Affine)
        super().__init__(scheme.noise.value, space, region)
        count, self._jump = scheme.mean.rows, np.inf if scheme.is_subgaussian else 0.0
        is_wild = self._is_unbounded.reshape(count, count).diagonal()
        typical = self._typical()[:: count + 1]
        self.usable, self.is_unbounded = np.flatnonzero(~is_wild), bool(is_wild.any())
        units = np.sqrt(np.where(typical > 0, typical, 1e-12 * typical.max() or 1.0))[self.usable]
        entries = (self.usable[:, None] * count + self.usable).ravel()
        if self._is_unbounded[entries].any():
            raise ModelError(f"the covariance of `{observation.name}` has no bound", observation.span, "bound it")
        self._keep(entries, np.outer(units, units).ravel())
        self.deviations, self.designed = units / np.sqrt(observation.repeats or 1), np.ones(units.size, bool)

    def bound(self, program: ProgramBuilder, weights: Linear, metric: Metric) -> Bound:
        gram = metric.gram(weights)

        def proof(outcome: Outcome, factor: Array, found: Array) -> Variance:
            least = (factor @ found).T @ (factor @ found)
            larger = least + positive_part(outcome[gram].reshape(least.shape) - least)
            larger += 1e-14 * np.trace(larger) * np.eye(len(least))
            return Variance(self._combined(larger.ravel()), self._no_drift, self._jump)

        return Bound(self._drivers.T @ gram, proof)

    def sizes(self, side: int, loss: str, density: int) -> list[ConicSize]:
        count = self.usable.size
        cones = (Cones(Kind.SEMIDEFINITE, side + count, 1),)
        return [ConicSize(count * (count + 1) // 2, cones, side * count * density + self._drivers.size)]


class _Supported(Varying):
    def __init__(self, observation: Observation, scheme: Bounded, space: Space, region: Region) -> None:
        (draw,), parts = observation.draw.terms, pieces(scheme.support)
        views = [view for part in parts for view in Coverer([draw]).ellitopes(part)]
        if not views:
            raise emptiness(parts, f"the support of `{observation.name}`")
        self._support = support = Region.of(views, is_lifted=True)
        if support.lines.size:
            raise ModelError(f"the support of `{observation.name}` is not bounded", observation.span, "bound it")
        entries = Space([draw]).matrix(observation.draw)
        super().__init__(scheme.mean.flat() - Affine.of(entries @ support.origin), space, region)
        values = support.columns(entries)
        widths = np.abs(values[:, support.first_point :]).max(axis=1, initial=0.0)
        for place in support.places:
            widths = np.maximum(widths, np.linalg.norm(values[:, place], axis=1))
        self._radius = max([1.0, *(body.radius for body in support.bodies)])
        widths[widths == 0] = 1.0
        self._draws, self._repeats = values / widths[:, None], observation.repeats or 1
        self._tilted = np.flatnonzero(~self._is_unbounded)
        self._keep(self._tilted, widths[self._tilted])
        self.usable, self.designed, self.is_unbounded = np.arange(widths.size), np.zeros(widths.size, bool), False
        # A feature that the others determine needs no weight.
        moving = self._draws - np.outer(self._draws @ support.ones / support.ones.sum(), support.ones)
        triangle, order = la.qr(moving.T, mode="r", pivoting=True)
        self.designed[order[: (np.abs(triangle.diagonal()) > 1e-9).sum()]] = True
        self._errors = 8 * EPSILON * np.append(abs(entries) @ support.reach / widths, 1.0)
        self.deviations = widths / np.sqrt(self._repeats)

    def bound(self, program: ProgramBuilder, weights: Linear, metric: Metric) -> Bound:
        side, tilted = metric.side, self._draws[self._tilted]
        centre, tilt = program.variable(side), program.variable(self._tilted.size)
        spread = np.vstack([self._draws, -self._support.ones])
        unknowns = side_by_side(side, weights, centre)
        worst = Worst(program, self._support, times(unknowns, spread, side), -tilted.T @ tilt, metric)
        means = np.vstack([self._drivers, -self._ones]) if len(tilted) == len(self._draws) else spread[:, :0]

        def proof(outcome: Outcome, factor: Array, found: Array) -> Variance:
            known = factor @ np.column_stack([found, outcome[centre]])
            largest = worst.proved(outcome, known @ spread, -outcome[tilt] @ tilted)
            error = np.linalg.norm(np.abs(known) @ self._errors)
            largest += error * (error + 4 * self._radius * np.linalg.norm(known @ spread))
            jump = 2 * self._radius * np.linalg.norm(factor @ found, axis=0).sum() / np.sqrt(self._repeats)
            drift = (known @ means).reshape(-1, self._ones.size)
            return Variance(self._combined(outcome[tilt]) + largest * self._ones, drift, float(jump))

        return Bound(self._drivers.T @ tilt + worst.bound * self._ones, proof, lambda: times(unknowns, means, side))

    def sizes(self, side: int, loss: str, density: int) -> list[ConicSize]:
        points = Metric.size(side, loss, self._support.points.shape[1], density)
        return [*Worst.sizes(self._support, side, density), points]
