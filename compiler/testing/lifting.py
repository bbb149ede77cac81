"""A region for quadratic detectors, and the quadratic inequalities that hold on it.

A quadratic is bounded over a set by adding multiples of quadratics that are nonnegative there. These are the products
of its linear constraints, its cones squared, and each stated floor `norm(e) >= radius`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Kind, blocks, pack
from infsup.backends.linear import Linear
from infsup.compiler.schemes.extents import extremes
from infsup.compiler.schemes.noise_range import NoiseRange, noise_range
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import Region, regions
from infsup.compiler.sets.allowed import allowed, emptiness
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import precise
from infsup.model.affine import Affine, concatenate
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, AnyOf, Formula, NormAtLeast, pieces
from infsup.model.operators import selection
from infsup.model.problem import Problem
from infsup.model.schemes import Gaussian, Observation, Spread

RANK = 1e-12  # of a row's length: less is rounding
_ON_FLOOR = 1 - 1e-7
_ALL_PRODUCTS = 40  # linear constraints, past which each is multiplied only by its opposite
_MOST_FURTHER = 30  # directions lifted only to hold constraints


class Block(NamedTuple):
    """Observations with the same repeats and tails, whose entries a detector may multiply with each other."""

    observations: tuple[Observation, ...]
    draws: int
    is_subgaussian: bool

    @property
    def mean(self) -> Affine:
        return concatenate([each.scheme.mean for each in self.observations if isinstance(each.scheme, Gaussian)])

    @property
    def covariance(self) -> Affine:
        side, start, parts = self.mean.rows, 0, []
        for each in self.observations:
            assert isinstance(each.scheme, Gaussian) and each.scheme.noise
            value, own = each.scheme.noise.value, start + np.arange(each.draw.rows)
            is_diagonal = each.scheme.noise.spread is Spread.VARIANCES or len(value.shape) < 2
            places = own * (side + 1) if is_diagonal else (own[:, None] * side + own).ravel()
            value = value if isinstance(value, Affine) else Affine.of(value)
            parts.append(value.flat().times(selection(places, side * side).T.tocsr()))
            start += own.size
        return sum(parts[1:], parts[0])


def blocks_of(problem: Problem) -> list[Block]:
    found: dict[tuple[int, bool], list[Observation]] = {}
    for each in problem.observations:
        assert isinstance(each.scheme, Gaussian)
        found.setdefault((int(each.repeats or 1), each.scheme.is_subgaussian), []).append(each)
    return [Block(tuple(observations), *key) for key, observations in found.items()]


@dataclass(frozen=True, eq=False)
class LiftedRegion(Region):
    """The convex region holds the piece, which is what is left of it outside the `floors`."""

    floors: tuple[NormAtLeast, ...] = ()
    means: tuple[Image, ...] = ()
    covariances: tuple[Image, ...] = ()
    ranges: tuple[NoiseRange, ...] = ()

    @cached_property
    def _floor_images(self) -> list[Image]:
        return [Image.of(self.view, floor.expression.scaled(1 / floor.radius)) for floor in self.floors]

    def holds(self, v: Array) -> bool:
        return all(np.linalg.norm(image.at(v)) >= _ON_FLOOR for image in self._floor_images)

    def beyond_floors(self, program: ProgramBuilder, v: Linear, guess: Array, reach: Linear | float = 1.0) -> None:
        """Keep `v` past each floor's tangent plane on the side of `guess`."""
        for image in self._floor_images:
            side = image.at(guess)
            side = side if side.any() else np.cos(np.arange(side.size) ** 2.0)
            program.nonnegative(side / np.linalg.norm(side) @ (image.matrix @ v + image.origin) - reach)

    @cached_property
    def witness(self) -> Array | None:
        """A point of the piece, if a search from several sides finds one."""
        system = self.view.system
        used = np.unique(np.concatenate([np.zeros(0, int), *(image.matrix.indices for image in self._floor_images)]))
        starts = [np.zeros(system.size), *np.cos(np.outer(np.arange(1, 5), np.arange(1, system.size + 1)) ** 2.0)]
        starts += list(selection(used[:16], system.size).toarray())
        for v in (system.inside + sign * start for start in starts for sign in (1, -1)):
            reached = -np.inf
            while not (reached > -np.inf or not self.floors) or not self.holds(v):
                program = ProgramBuilder()
                point, reach = system.member(program), program.variable()
                self.beyond_floors(program, point, v, reach)
                program.nonnegative(1.001 - reach)
                outcome = precise()(program.minimise(-reach))
                inside = None if outcome.x is None else system.pulled_inside(outcome[point])
                if inside is None or outcome[reach][0] < reached + 1e-4:
                    break
                v, reached = inside, outcome[reach][0]
            else:
                return v
        return None

    @property
    def inside(self) -> Array:
        return self.view.system.inside if self.witness is None else self.witness

    def meeting(self, other: Region, expressions: Sequence[Affine] = ()) -> tuple[Region, Array] | None:
        assert isinstance(other, LiftedRegion)
        floors = self.floors + other.floors
        if not (common := super().meeting(other, [floor.expression for floor in floors])):
            return None
        both = LiftedRegion(self.product, common[0].image, floors)
        return None if both.witness is None else (both, both.witness)

    @cached_property
    def _bounding_rows(self) -> Array:
        system = self.view.system
        return np.asarray(system.G[np.flatnonzero(system.balance.is_bounding[system.product.owners])].toarray())

    @cached_property
    def rays(self) -> Array:
        """Columns that span the directions in which the region is unbounded."""
        free = self.view.system.free_directions
        return np.asarray(free @ scipy.linalg.null_space(spanning(self._bounding_rows, free).T))

    def lifting(self, seen: Array, anchor: Array) -> Lifting:
        """Over coordinates that give the rows `seen`, each scaled to move them by about 1, or to span the region."""
        system, free = self.view.system, self.view.system.free_directions
        basis = spanning(seen, free)
        rows = self._bounding_rows
        related = rows[np.abs(rows @ free @ basis).max(axis=1, initial=0.0) > 1e-9]
        for image in self._floor_images:
            is_bounded = np.abs(image.matrix @ self.rays).max(axis=1, initial=0.0) <= RANK * _lengths(
                image.matrix.toarray()
            )
            related = np.vstack([related, image.matrix.toarray()[is_bounded]])
        wider = spanning(np.vstack([seen, related]), free)
        basis = free @ (wider if wider.shape[1] <= basis.shape[1] + _MOST_FURTHER else basis)

        turn, leaning, _ = np.linalg.svd(basis.T @ self.rays)
        open_ended = np.count_nonzero(leaning > 1e-9)
        parts = np.split(basis @ turn, [open_ended], axis=1)
        basis = np.hstack([part @ np.linalg.svd(seen @ part)[2].T for part in parts])
        low, high = np.full((2, basis.shape[1]), [[-np.inf], [np.inf]])
        low[open_ended:], high[open_ended:] = extremes(self.view, basis.T[open_ended:], -basis.T[open_ended:] @ anchor)
        units = 1 / np.maximum(np.linalg.norm(seen @ basis, axis=0), 1 / np.maximum(high - low, 1e-9))
        units[~np.isfinite(units)] = 1.0

        def lifted(matrix: Array, values: Array) -> tuple[Array, Array]:
            """Rows over (coordinates, 1), and which of them those coordinates determine."""
            missed = np.abs((matrix - matrix @ basis @ basis.T) @ free).max(axis=1, initial=0.0)
            return np.column_stack([matrix @ basis * units, values]), missed <= RANK * _lengths(matrix)

        forms = list(_forms(*lifted(-system.G.toarray(), system.b - system.G @ anchor), self))
        for image in self._floor_images:
            floor, is_known = lifted(image.matrix.toarray(), image.at(anchor))
            forms += [floor.T @ floor - np.diag(np.arange(units.size + 1) == units.size)] if is_known.all() else []
        for axis in np.flatnonzero(np.isfinite(high - low)):
            ends = np.zeros((2, units.size + 1))
            ends[:, axis], ends[:, -1] = (units[axis], -units[axis]), (-low[axis], high[axis])
            forms.append(_product(*ends))
        scaled = [form.ravel() / np.abs(form).max() for form in forms if form.any()]
        return Lifting(anchor, basis, units, np.array(scaled).reshape(len(scaled), (units.size + 1) ** 2))


class Lifting(NamedTuple):
    """Coordinates `basis.T @ (v - anchor) / units`, and flattened forms in (coordinates, 1) that are nonnegative."""

    anchor: Array
    basis: Array
    units: Array
    forms: Array


def spanning(rows: Array, within: Array | None = None) -> Array:
    """Orthonormal columns that span the rows, restricted to the columns `within` and in their coordinates."""
    scaled = rows / np.where(_lengths(rows) > 0, _lengths(rows), 1.0)[:, None]
    _, values, vectors = np.linalg.svd(scaled if within is None else scaled @ within, full_matrices=False)
    return np.asarray(vectors[values > RANK].T)


def _lengths(rows: Array) -> Array:
    return np.asarray(np.abs(rows).max(axis=1, initial=0.0))


def _product(first: Array, second: Array) -> Array:
    return np.asarray((np.outer(first, second) + np.outer(second, first)) / 2)


def _forms(slacks: Array, is_known: Array, region: Region) -> Iterator[Array]:
    is_linear = np.zeros(len(slacks), bool)
    for run, rows in blocks(region.view.system.product.cones):
        is_linear[rows] = run.kind is Kind.NONNEGATIVE
        if run.kind in (Kind.SECOND_ORDER, Kind.SEMIDEFINITE):
            for cone in slacks[rows].reshape(run.copies, run.width, -1)[
                is_known[rows].reshape(run.copies, -1).all(axis=1)
            ]:
                top, rest = (
                    (cone[0], cone[1:]) if run.kind is Kind.SECOND_ORDER else (pack(np.eye(run.side)) @ cone, cone)
                )
                yield np.outer(top, top) - rest.T @ rest
    linear = slacks[is_linear & is_known & (_lengths(slacks[:, :-1]) > 0)]
    normals = linear[:, :-1] / np.linalg.norm(linear[:, :-1], axis=1, keepdims=True)
    chosen = (
        set(zip(*np.triu_indices(len(linear), 1), strict=True))
        if len(linear) <= _ALL_PRODUCTS
        else {tuple(sorted(pair)) for pair in enumerate((normals @ normals.T).argmin(axis=1))}
    )
    yield from (_product(linear[first], linear[second]) for first, second in sorted(chosen))


def lifted_regions(problem: Problem, product: Product, formula: Formula, *, subject: str) -> list[Region]:
    found: list[LiftedRegion] = []
    bare, grouped, convex_parts = replace(problem, known=AllOf(())), blocks_of(problem), []
    for piece in pieces(AllOf((problem.known, formula))):
        floors = tuple(each for each in piece if isinstance(each, NormAtLeast) and each.radius > 0)
        convex_parts.append(AllOf(tuple(each for each in piece if not isinstance(each, NormAtLeast))))
        for region in regions(bare, product, convex_parts[-1], expressions=[floor.expression for floor in floors]):
            view, ranges = region.view, []
            for block in grouped:
                lowest, highest = zip(*(noise_range(view, each) for each in block.observations), strict=True)
                is_bounded = all(each is not None for each in highest)
                ranges.append(
                    NoiseRange(
                        scipy.linalg.block_diag(*lowest), scipy.linalg.block_diag(*highest) if is_bounded else None
                    )
                )
            means = tuple(Image.of(view, block.mean) for block in grouped)
            covariances = tuple(Image.of(view, block.covariance) for block in grouped)
            found.append(LiftedRegion(product, region.image, floors, means, covariances, tuple(ranges)))
    if not found:
        raise emptiness(pieces(allowed(bare, AnyOf(tuple(convex_parts)))), subject)
    if all(region.witness is None for region in found):
        remedy = "the other constraints keep this norm below its floor; loosen one, or lower the floor"
        raise ModelError(f"found no signal that satisfies {subject}", found[0].floors[0].span, remedy)
    return list(found)
