"""One program for the quadratic detector of a pair, and its proof.

Each side's bound is a quadratic in the lifted coordinates y, plus terms that are linear in the signals. For any l and
any nonnegative weights on the forms, its worst case is at most

    max over all y of (quadratic + forms / 2 - l'y)  +  the support function at (linear terms + l'y).

The program keeps the first part strictly concave, so that the proof can work out its maximum.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, unpack
from infsup.backends.linear import Linear, diagonal, stack
from infsup.backends.protocol import Outcome
from infsup.compiler.schemes.family import Scaling, rounded_sum
from infsup.compiler.schemes.gaussian import common_axes
from infsup.compiler.schemes.lifted import Bound, LiftedNoise, bordered, sandwich
from infsup.compiler.schemes.noise_range import NoiseRange
from infsup.compiler.schemes.regions import Region, Window
from infsup.compiler.schemes.whitening import FAINTEST
from infsup.compiler.sets.support import Claim, Image, Proved, settle
from infsup.compiler.testing.lifting import Block, LiftedRegion, spanning
from infsup.model.operators import dense


class Frame(NamedTuple):
    """A block's coordinates `axes @ (w - centre)`, in which both sides' covariances are diagonal.

    H acts only on the rows of `active`: a mean that is unbounded under both sides can bear no square.
    """

    block: Block
    axes: Array
    centre: Array
    active: Array
    linear: Array  # rows that span the h allowed
    linear_unit: float
    square_unit: float

    @staticmethod
    def of(block: Block, index: int, sides: Sequence[tuple[LiftedRegion, Array]], level: float) -> Frame:
        side, noises, spans = block.mean.rows, [], []
        for region, v in sides:
            highest = region.ranges[index].highest
            noises.append(region.covariances[index].at(v).reshape(side, side) if highest is None else highest)
        axes = common_axes(*noises)
        variances = np.array([np.einsum("ij,ij->i", axes @ noise, axes) for noise in noises])
        least = np.maximum(variances.min(axis=0), 1e-4 * variances.max(axis=0))
        means = np.array([region.means[index].at(v) for region, v in sides])
        apart = np.abs(axes @ (means[0] - means[1]))
        # An axis without noise takes its unit from the means, unless only rounding parts them there.
        is_apart = apart > np.abs(axes) @ (FAINTEST * np.abs(means[0] - means[1]) + 1e-13 * np.abs(means[0]))
        axes = axes / np.where(least > 1e-8, np.sqrt(least), np.where(is_apart, apart, 1.0))[:, None]
        for region, _ in sides:
            moves = axes @ region.means[index].matrix
            moves = moves / np.maximum(np.abs(moves).max(initial=0.0), 1e-300) @ region.rays
            spans.append(spanning(moves.T[np.abs(moves).max(axis=0, initial=0.0) > 1e-13]))
        turn, cosines, _ = np.linalg.svd(spans[0].T @ spans[1], full_matrices=False)
        shared = spans[0] @ turn[:, cosines > 1 - 1e-13]
        active = scipy.linalg.null_space(shared.T).T if shared.size else np.eye(side)
        is_bounded = all(region.ranges[index].highest is not None for region, _ in sides)
        units = np.sqrt(level / block.draws), min(1.0, np.sqrt(level / block.draws / side))
        return Frame(block, axes, means.mean(axis=0), active, np.eye(side) if is_bounded else active, *units)

    def noise(self, noise: NoiseRange, kind: Bound) -> LiftedNoise:
        values, vectors = np.linalg.eigh(lowest := self.axes @ noise.lowest @ self.axes.T)
        lowest_factor = vectors * np.sqrt(np.maximum(values, 0.0))
        if noise.highest is None:
            return LiftedNoise(Bound.BELOW, self.active, self.active.T, lowest_factor, 0.0, 0.0)
        deviations = np.sqrt(np.maximum(np.einsum("ij,ij->i", self.axes @ noise.highest, self.axes), 0.0))
        drift, is_noisy = 0.0, deviations > FAINTEST
        if not np.array_equal(noise.lowest, noise.highest) and is_noisy.any():
            ratios = (lowest / np.outer(deviations, deviations))[np.ix_(is_noisy, is_noisy)]
            drift = 1 - np.sqrt(np.clip(np.linalg.eigvalsh(ratios)[0], 0.0, 1.0))
        kind = Bound.ABOVE if self.block.is_subgaussian else kind if drift else Bound.NEAR
        return LiftedNoise(kind, self.active, np.diag(deviations), lowest_factor, 1.0, drift)


@dataclass(frozen=True, eq=False)
class _Term:
    """One block on one side. The active part of its mean is `mean @ (y, 1)`."""

    frame: Frame
    noise: LiftedNoise
    mean: Array
    G: Linear


class LiftedSide:
    """The worst case of `sign` times the detector over one region, divided by the level.

    `slopes` and `cores` give each block's h and H, in the frame's rows and units.
    """

    def __init__(
        self,
        program: ProgramBuilder,
        frames: Sequence[Frame],
        region: LiftedRegion,
        anchor: Array,
        kind: Bound,
        slopes: Sequence[Linear],
        cores: Sequence[Linear],
        level: float,
        margin: float,
    ) -> None:
        self.level, self.cores, self.terms = level, cores, []
        moves = [frame.axes @ image.matrix for frame, image in zip(frames, region.means, strict=True)]
        origins = [
            frame.axes @ (image.origin - frame.centre) for frame, image in zip(frames, region.means, strict=True)
        ]
        seen = [
            _active(f, each) * np.sqrt(f.block.draws * f.square_unit / level)
            for f, each in zip(frames, moves, strict=True)
        ]
        self.lifting = lifting = region.lifting(np.vstack(seen), anchor)
        side = lifting.units.size + 1
        self.tilt, self.weights = program.variable(side - 1), program.variable(len(lifting.forms), nonnegative=True)
        peak, last = program.variable(), np.eye(1, side, side - 1)
        edge = sandwich(np.eye(side), stack(self.tilt, peak), last) + sandwich(
            last.T, stack(self.tilt, peak), np.eye(side)
        )
        top = edge - lifting.forms.T @ self.weights - diagonal(margin * (1 - last[0]), side)

        self.value, borders, corners = peak, [], []
        rows = [
            (f.linear @ m, f.linear @ o, f.block.draws * f.linear_unit)
            for f, m, o in zip(frames, moves, origins, strict=True)
        ]
        rows.append(((lifting.basis / lifting.units).T, -anchor @ lifting.basis / lifting.units, level))
        self.traced = []
        for index, (frame, slope, core) in enumerate(zip(frames, slopes, cores, strict=True)):
            noise, share = frame.noise(region.ranges[index], kind), frame.block.draws / level
            mean = frame.active @ np.column_stack(
                [moves[index] @ lifting.basis * lifting.units, moves[index] @ anchor + origins[index]]
            )
            border = sandwich(noise.factor.T @ frame.linear.T, slope * frame.linear_unit, last)
            G = Linear.of(np.zeros(noise.factor.shape[1] ** 2))
            if core.size:
                value, G = noise.bound(program, core * frame.square_unit, frame.square_unit, margin)
                self.value = self.value + value * share
                top = top - sandwich(mean.T, core * (frame.square_unit * share), mean)
                border = border + sandwich((frame.active @ noise.factor).T, core * frame.square_unit, mean)
            borders.append(border * np.sqrt(share))
            corners.append(diagonal(noise.ceiling, noise.factor.shape[1]) - G)
            self.terms.append(_Term(frame, noise, mean, G))
            if core.size and noise.kind is Bound.NEAR and noise.drift:
                image, highest = region.covariances[index], region.ranges[index].highest
                both = sp.kron(*[sp.csr_array(frame.active @ frame.axes)] * 2, format="csr")
                rows.append(
                    (
                        dense(both @ image.matrix),
                        both @ (image.origin - np.asarray(highest).ravel()),
                        frame.block.draws * frame.square_unit / 2,
                    )
                )
                self.traced.append(index)
        self.inequality = program.semidefinite(bordered(top, borders, corners))

        matrix, origin = (np.concatenate([row[field] * (row[2] / level) for row in rows]) for field in (0, 1))
        self.image, ones = Image(region.view, sp.csr_array(matrix), origin), np.ones(origin.size)
        self.window = Window.of(Region(region.product, self.image), Scaling(1.0, ones, ones, ones), anchor)
        self.support = self.window.image.support(
            program, stack(*slopes, self.tilt, *(cores[index] for index in self.traced))
        )
        self.value = self.value + self.support.bound

    def claim(self, outcome: Outcome, slopes: Array, tilt: Array, freedom: Array) -> Claim:
        weights = np.concatenate([slopes, tilt, *(outcome[self.cores[index]] for index in self.traced)])
        freedom = np.vstack([freedom, np.zeros((weights.size - len(freedom), freedom.shape[1]))])
        return Claim(self.image, weights, self.window.multipliers(outcome[self.support.multipliers]), freedom)

    def proved(self, outcome: Outcome, weights: Array, multipliers: Array) -> Proved:
        """At the slopes and the tilt that lead a claim's `weights`."""
        *slopes, tilt, _ = np.split(
            weights, np.cumsum([*(len(term.frame.linear) for term in self.terms), self.tilt.size])
        )
        side, values = tilt.size + 1, []
        shares = np.maximum(outcome[self.weights], 0.0)
        parts = [(shares @ self.lifting.forms).reshape(side, side), np.zeros((side, side))]
        parts[1][-1, :-1] = parts[1][:-1, -1] = -tilt
        for term, slope, entries in zip(self.terms, slopes, self.cores, strict=True):
            frame, noise, share = term.frame, term.noise, term.frame.block.draws / self.level
            core = outcome[entries].reshape(len(frame.active), len(frame.active)) * frame.square_unit
            G = outcome[term.G].reshape(noise.factor.shape[1], noise.factor.shape[1])
            value, G = noise.numbers(core, (G + G.T) / 2) if core.size else (0.0, G)
            if value == np.inf:
                return Proved(np.inf)
            border = (frame.active @ noise.factor).T @ core @ term.mean
            border[:, -1] += noise.factor.T @ frame.linear.T @ slope * frame.linear_unit
            parts += [
                share * term.mean.T @ core @ term.mean,
                share * border.T @ np.linalg.solve(noise.ceiling * np.eye(len(G)) - G, border),
            ]
            values.append(share * value)
        rounding = 1e-14 * (np.abs(parts).sum(axis=0) + (shares @ np.abs(self.lifting.forms)).reshape(side, side))
        quadratic = np.sum(parts, axis=0) + np.diag(rounding.sum(axis=1))
        try:
            rise = scipy.linalg.solve_triangular(
                np.linalg.cholesky(-quadratic[:-1, :-1]), quadratic[:-1, -1], lower=True, check_finite=False
            )
        except np.linalg.LinAlgError:
            return Proved(np.inf)
        support = self.image.certify(weights, multipliers)
        total = rounded_sum(np.array([*values, quadratic[-1, -1] / 2, rise @ rise / 2, support.value]))
        return Proved(float(total) * self.level, support.leak * self.level)

    def hard_coordinates(self, outcome: Outcome) -> list[Array]:
        """The mean of the hardest mixture of points, and a point as far out as they are on each side of it."""
        size = self.tilt.size
        packed = outcome.dual(self.inequality)[: (size + 1) * (size + 2) // 2]
        moments = unpack(packed, size + 1) / max(packed[-1], 1e-300)
        middle = moments[-1, :-1]
        values, vectors = np.linalg.eigh(moments[:-1, :-1] - np.outer(middle, middle))
        if not values.sum() > 1e-6:
            return [middle]
        return [middle + sign * np.sqrt(values.sum()) * vectors[:, -1] for sign in (1, -1, 0)]


def _active(frame: Frame, moves: Array) -> Array:
    """Rounding must not leave a trace of the directions that were taken out."""
    found: Array = frame.active @ moves
    return np.where(np.abs(found) > 1e-13 * np.abs(moves).max(axis=0, initial=0.0), found, 0.0)


def prove_sides(outcome: Outcome, sides: Sequence[LiftedSide], slopes: Array) -> tuple[Array, list[Proved]]:
    """The slopes to use, and both worst cases, the first at minus the detector."""
    sizes = [slopes.size, *(side.tilt.size for side in sides)]
    own, *tilts = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    claims = [
        side.claim(outcome, sign * slopes, outcome[side.tilt], np.vstack([sign * own, tilt]))
        for side, sign, tilt in zip(sides, (-1, 1), tilts, strict=True)
    ]
    step, multipliers = np.zeros(sum(sizes)), [claim.multipliers for claim in claims]
    if step.size and not all(side.image.view.system.is_bounded for side in sides):
        step, multipliers = settle(claims)
    found = zip(sides, claims, multipliers, strict=True)
    return slopes + own @ step, [
        side.proved(outcome, claim.weights + claim.freedom @ step, z) for side, claim, z in found
    ]
