"""Pairwise detectors, assembled into one test up to closeness.

A hypothesis is a union of pieces. Two pieces with no detector between them are close. Except with the assembly's risk,
the true piece beats all its rivals, and so it is accepted and none of them is.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from infsup.model.errors import ModelError
from infsup.model.operators import Array
from infsup.runtime.data import check_all
from infsup.runtime.testing.detectors import Detector, Statistic, chance
from infsup.runtime.testing.shifts import best_shifts, least_repeats

CHUNK = 1 << 20  # detector values held at once


@dataclass(frozen=True, eq=False)
class Detectors(Mapping[tuple[str, str], Detector]):
    """Balanced detectors, one for each row of `pairs`, by the labels of two pieces.

    `owners` gives each piece's hypothesis, in order. With `is_normal`, every detector is normally distributed.
    """

    statistic: Statistic
    names: tuple[str, ...]
    owners: Array
    pairs: Array
    coefficients: Array
    offsets: Array
    log_risks: Array
    is_normal: bool = False

    @cached_property
    def labels(self) -> list[str]:
        """A hypothesis's name, followed by `#0`, `#1` and so on if it has several pieces."""
        counts, firsts = np.bincount(self.owners), np.searchsorted(self.owners, self.owners)
        return [
            self.names[owner] + (f"#{piece - first}" if counts[owner] > 1 else "")
            for piece, (owner, first) in enumerate(zip(self.owners, firsts, strict=True))
        ]

    @cached_property
    def _rows(self) -> dict[tuple[str, str], int]:
        return {labels: row for row, labels in enumerate(self)}

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return ((self.labels[first], self.labels[second]) for first, second in self.pairs)

    def __getitem__(self, labels: tuple[str, str]) -> Detector:
        if labels not in self._rows and labels[::-1] in self._rows:
            return -self[labels[::-1]]
        row = self._rows[labels]
        log_risk = float(self.log_risks[row])
        return Detector(self.statistic, self.coefficients[row], float(self.offsets[row]), (log_risk, log_risk))

    def __repr__(self) -> str:
        return f"<{len(self):,} detector(s) among {len(self.names):,} hypotheses>"

    def repeated(self, times: int) -> Detectors:
        statistic = self.statistic.repeated(times)
        return replace(self, statistic=statistic, offsets=self.offsets * times, log_risks=self.log_risks * times)

    def least_repeats(self, risk: float) -> int | None:
        return least_repeats(self.pairs, self.log_risks, self.owners.size, risk, self.is_normal)

    def assembled(self) -> Assembly:
        return Assembly(self, *best_shifts(self.pairs, self.log_risks, self.owners.size, self.is_normal))

    @cached_property
    def _members(self) -> sp.csr_array:
        places = (self.pairs.T.ravel(), np.arange(self.pairs.size))
        return sp.csr_array((np.ones(self.pairs.size, bool), places), shape=(self.owners.size, self.pairs.size))

    def beaten(self, first_loses: Array, second_loses: Array) -> Array:
        """From one row for each pair, one row for each piece: whether it lost to any rival."""
        return np.asarray(self._members @ np.concatenate([first_loses, second_loses]))

    def hypotheses(self, pieces: Array) -> Array:
        """From one column for each piece, one for each hypothesis: whether any of its pieces is marked."""
        found = np.zeros((len(pieces), len(self.names)), bool)
        present, starts = np.unique(self.owners, return_index=True)
        found[:, present] = np.logical_or.reduceat(pieces, starts, axis=1)
        return found

    def named(self, hypotheses: Array) -> list[list[str]]:
        lists: list[list[str]] = [[] for _ in range(len(hypotheses))]
        for row, column in zip(*(places.tolist() for places in np.nonzero(hypotheses)), strict=True):
            lists[row].append(self.names[column])
        return lists


@dataclass(frozen=True, eq=False)
class Assembly:
    """A test. Call it with data by observation name, for the names of the hypotheses that it accepts."""

    detectors: Detectors
    shifts: Array
    log_risk: float
    log_detector_risk: float

    @property
    def risk(self) -> float:
        return chance(self.log_risk) if len(self.detectors) else 0.0

    def accepts(self, totals: Array) -> Array:
        """For each row of the statistic's totals, whether each hypothesis is accepted."""
        detectors = self.detectors
        first, second = detectors.pairs.T
        thresholds = (self.shifts[second] - self.shifts[first] - detectors.offsets)[:, None]
        # A pair for which no detector was found rules out neither side.
        decides = ((detectors.log_risks < 0) | detectors.coefficients.any(axis=1))[:, None]
        standing = np.empty((len(totals), detectors.owners.size), bool)
        rows = max(CHUNK // max(len(detectors), 1), 1)
        for start in range(0, len(totals), rows):
            first_wins = detectors.coefficients @ totals[start : start + rows].T >= thresholds
            standing[start : start + rows] = ~detectors.beaten(decides & ~first_wins, decides & first_wins).T
        accepted = detectors.hypotheses(standing)
        if len(detectors.names) == 2:
            # Accepting neither of two is always wrong, so a choice can only help.
            accepted[:, 1] |= ~accepted[:, 0]
        return accepted

    def __call__(self, /, **data: Any) -> list[str] | list[list[str]]:
        samples = check_all(self.detectors.statistic.channels, None, data)
        accepted = self.detectors.named(self.accepts(self.detectors.statistic.totals(samples)))
        return accepted if any(sample.is_batch for sample in samples.values()) else accepted[0]

    def __repr__(self) -> str:
        return f"<infsup.Assembly of {len(self.detectors.names):,} hypotheses, log risk {self.log_risk:.6g}>"


def assemble(detectors: Mapping[tuple[str, str], Detector], unions: Mapping[str, list[str]] | None = None) -> Assembly:
    """A test from detectors by the labels of their two sides. Labels with no detector between them are close.

    `unions` names the hypotheses that consist of several labels.
    """
    labels = list(dict.fromkeys(label for pair in detectors for label in pair))
    if not labels:
        raise ModelError("there are no detectors to assemble")
    if len({frozenset(pair) for pair in detectors if pair[0] != pair[1]}) < len(detectors):
        raise ModelError("give at most one detector for each pair of different labels")
    joined = [label for members in (unions or {}).values() for label in members]
    if stray := [label for label in joined if label not in labels or joined.count(label) > 1]:
        raise ModelError(f"`{stray[0]}` must have a detector, and belong to only one union")
    union_of = {label: name for name, members in (unions or {}).items() for label in members}
    names = tuple(dict.fromkeys(union_of.get(label, label) for label in labels))
    owner = {label: names.index(union_of.get(label, label)) for label in labels}
    piece = {label: place for place, label in enumerate(sorted(labels, key=owner.__getitem__))}
    balanced = [detector.balanced() for detector in detectors.values()]
    if len({_layout(detector.statistic) for detector in balanced}) > 1:
        raise ModelError("detectors can be assembled only if they read the same observations, with the same repeats")
    return Detectors(
        balanced[0].statistic,
        names,
        np.array([owner[label] for label in piece]),
        np.array([[piece[first], piece[second]] for first, second in detectors]),
        np.array([detector.coefficients for detector in balanced]),
        np.array([detector.offset for detector in balanced]),
        np.array([detector.log_risk for detector in balanced]),
    ).assembled()


def _layout(statistic: Statistic) -> tuple[object, ...]:
    channels = ((each.name, each.values, each.shape, each.feature_repeats.tobytes()) for each in statistic.channels)
    return (*channels, *((lift.names, lift.centre.tobytes()) for lift in statistic.lifts))
