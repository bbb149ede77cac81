"""Estimates that find an interval first, and report its middle."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from infsup.model.operators import Array
from infsup.runtime.data import Sample
from infsup.runtime.estimates import Estimator
from infsup.runtime.testing.assembly import Assembly
from infsup.runtime.testing.detectors import Statistic


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalEstimator(Estimator, ABC):
    """No interval is longer than twice the risk. Data that rule out every signal get that length, and a flag."""

    @abstractmethod
    def ends(self, totals: Array) -> tuple[Array, Array]:
        """For each row of observations summed over their repeats. The ends cross where every signal is ruled out."""

    def estimate(self, means: Array) -> Array:
        low, high = self.ends(means * np.concatenate([channel.feature_repeats for channel in self.channels]))
        return np.asarray((low + high) / 2)[:, None]

    def apply(self, samples: Mapping[str, Sample]) -> dict[str, Any]:
        low, high = self.ends(Statistic(self.channels).totals(samples))
        middle, fits = (low + high) / 2, low <= high
        interval = np.where(fits[:, None], np.column_stack([low, high]), middle[:, None] + [-self.risk, self.risk])
        return {"value": middle.reshape(-1, *self.shape), "interval": interval, "fits_model": fits}


@dataclass(frozen=True, eq=False, kw_only=True)
class PairedEstimator(IntervalEstimator, ABC):
    """Each ordered pair of pieces gives an upper end that holds on the first, and a lower end that holds on the second.

    A piece keeps what all its pairs allow, and the interval is the hull of what the pieces keep.
    """

    pieces: int

    @abstractmethod
    def pair_ends(self, totals: Array) -> Iterator[tuple[Array, Array]]:
        """For each first piece, the lower and the upper ends, with one column for each second piece."""

    def ends(self, totals: Array) -> tuple[Array, Array]:
        lows, highs = np.full((len(totals), self.pieces), -np.inf), np.empty((len(totals), self.pieces))
        for piece, (low, high) in enumerate(self.pair_ends(totals)):
            lows, highs[:, piece] = np.maximum(lows, low), high.min(axis=1)
        is_kept = lows <= highs
        is_kept[np.arange(len(totals)), np.argmax(highs - lows, axis=1)] = True
        return np.where(is_kept, lows, np.inf).min(axis=1), np.where(is_kept, highs, -np.inf).max(axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class UnionEstimator(PairedEstimator):
    """Pair (i, j) gives the lower end `coefficients[i, j] @ totals + offsets[i, j]`, and a length, maybe negative."""

    coefficients: Array
    offsets: Array
    lengths: Array

    def pair_ends(self, totals: Array) -> Iterator[tuple[Array, Array]]:
        for coefficients, offsets, lengths in zip(self.coefficients, self.offsets, self.lengths, strict=True):
            low = totals @ coefficients.T + offsets
            yield low, low + lengths


@dataclass(frozen=True, eq=False)
class Ladder:
    """Tests in rising order. A positive statistic shows that the ratio is above its cut, any other at most its ceiling.

    A mixture of two tests is a test too, with their ceilings mixed, and their cuts mixed in proportion to their prices.
    Bisection finds two neighbours that disagree, and the mixture of them whose statistic is zero gives both ends.
    """

    coefficients: Array
    offsets: Array
    cuts: Array
    ceilings: Array
    prices: Array
    bottom: float
    top: float

    def between(self, rungs: Array, shares: Array | float) -> tuple[Array, Array]:
        """The cut and the ceiling of mixtures that have these shares of the next rung."""
        paid = shares * self.prices[rungs + 1]
        cuts = self.cuts[rungs] + np.diff(self.cuts)[rungs] * (paid / (paid + (1 - shares) * self.prices[rungs]))
        return cuts, self.ceilings[rungs] + np.diff(self.ceilings)[rungs] * shares

    def lengths(self) -> Array:
        """The longest interval below the first rung, between each two, and above the last."""
        if not self.cuts.size:
            return np.array([self.top - self.bottom])
        rungs, growth = np.arange(self.cuts.size - 1), self.prices[1:] / self.prices[:-1]
        with np.errstate(all="ignore"):
            turning = (np.sqrt(growth * np.diff(self.cuts) / np.diff(self.ceilings)) - 1) / (growth - 1)
        ends = [self.between(rungs, shares) for shares in (0.0, 1.0, np.clip(np.nan_to_num(turning), 0, 1))]
        inner = np.max([high - low for low, high in ends], axis=0)
        return np.concatenate([[self.ceilings[0] - self.bottom], inner, [self.top - self.cuts[-1]]])

    def ends(self, totals: Array) -> tuple[Array, Array]:
        count, rows = self.cuts.size, np.arange(len(totals))
        statistics = totals @ self.coefficients.T + self.offsets
        below, above = np.full(len(totals), -1), np.full(len(totals), count)
        for _ in range(count.bit_length()):
            middle = (below + above) // 2
            is_open, is_high = above - below > 1, statistics[rows, middle] > 0
            below, above = np.where(is_open & is_high, middle, below), np.where(is_open & ~is_high, middle, above)
        low, high = np.append(self.bottom, self.cuts)[above], np.append(self.ceilings, self.top)[above]
        inner = np.flatnonzero((below >= 0) & (above < count))
        first, second = statistics[inner, below[inner]], statistics[inner, above[inner]]
        low[inner], high[inner] = self.between(below[inner], first / (first - second))
        return low, high


@dataclass(frozen=True, eq=False, kw_only=True)
class BisectionEstimator(PairedEstimator):
    ladders: tuple[tuple[Ladder, ...], ...]

    def pair_ends(self, totals: Array) -> Iterator[tuple[Array, Array]]:
        for ladders in self.ladders:
            low, high = zip(*(ladder.ends(totals) for ladder in ladders), strict=True)
            yield np.column_stack(low), np.column_stack(high)


@dataclass(frozen=True, eq=False, kw_only=True)
class BinsEstimator(IntervalEstimator):
    """The hull of the bins that `assembly` accepts, which are at most two neighbours."""

    edges: Array
    assembly: Assembly

    @property
    def bins(self) -> int:
        return self.edges.size - 1

    def reported(self) -> tuple[str, ...]:
        return (*super().reported(), "bins")

    def ends(self, totals: Array) -> tuple[Array, Array]:
        accepted = self.assembly.accepts(totals)
        low = np.where(accepted, self.edges[:-1], self.edges[-1]).min(axis=1)
        return low, np.where(accepted, self.edges[1:], self.edges[0]).max(axis=1)
