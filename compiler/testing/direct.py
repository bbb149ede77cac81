"""Many pairs at once, for simple families on intersections of half-spaces and ellipsoids.

Minus the log-affinity is smooth and convex, so a primal-dual interior-point method minimises it with one small Newton
system a pair, and NumPy solves those side by side. Its multipliers then bound each support function:

    a'y <= b'z + sum (radius |w| + offset'w) + sum reach |a - G'z - U'w|     for any z >= 0 and any w,

on {y : G y <= b, |offset - U y| <= radius}, where |y| <= reach. Pairs that this leaves open go to a conic solver.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from infsup.backends.conic import Array, ConicSize, Kind, blocks
from infsup.backends.protocol import Cost, Settings
from infsup.compiler.schemes.counts import Counted
from infsup.compiler.schemes.family import rounded_sum
from infsup.compiler.schemes.product import Product
from infsup.compiler.schemes.regions import Region
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.testing.interior import Bodies, closest_members, times, times_transposed
from infsup.compiler.testing.pair import Pair, balance, is_tight

_MOST_VARIABLES = 100
_MOST_ROWS = 2000
_FEWEST_PAIRS = 6  # for fewer, a conic solver is as quick
_ENTRIES_A_JOB = 600_000


class Block(NamedTuple):
    """A region as `v = anchor + basis @ y`, with its equalities solved and y = 0 strictly inside."""

    body: Bodies
    anchor: Array
    basis: Array
    reach: Array  # infinite if the region is unbounded
    units: Array


def cost(product: Product, piece: ConicSize, pieces: int, pairs: int) -> Cost | None:
    """For pairs of pieces of this size, or `None` where the method does not apply."""
    rows = product.size + sum(run.rows for run in piece.cones)
    is_plain = all(run.kind not in (Kind.SEMIDEFINITE, Kind.EXPONENTIAL) for run in piece.cones)
    if not (product.is_simple and is_plain and pairs >= _FEWEST_PAIRS):
        return None
    if piece.variables > _MOST_VARIABLES or rows > _MOST_ROWS:
        return None
    work = piece.variables**2 * (rows + 3 * piece.variables)
    held = pieces * piece.variables * (2 * rows + piece.variables) + 2 * pairs * (product.size + 2 * piece.variables)
    return Cost(pairs * (5e-5 + 2e-9 * work), 100 * _ENTRIES_A_JOB + 8 * held)


def block_of(region: Region) -> Block | None:
    """`None` for a region that is large, has other cones, has no interior, or holds a count that is always zero."""
    system, product = region.view.system, region.product
    if not product.is_simple or system.size > _MOST_VARIABLES or system.b.size + product.size > _MOST_ROWS:
        return None
    anchor, G, kinds, basis = region.inside, system.G.toarray(), system.product, system.free_directions
    b, G = system.b - G @ anchor, G @ basis
    is_linear, is_radius, is_round = (np.zeros(b.size, bool) for _ in range(3))
    for run, rows in blocks(kinds.cones):
        if run.kind is Kind.SECOND_ORDER:
            is_radius[rows][:: run.side], is_round[rows] = True, True
        elif run.kind is Kind.NONNEGATIVE:
            is_linear[rows] = True
        elif run.kind is not Kind.ZERO:
            return None
    is_round &= ~is_radius
    is_linear &= (np.abs(G) > 1e-14).any(axis=1)
    members = 1.0 * (kinds.owners[is_radius, None] == kinds.owners[is_round])
    origin, matrix = region.parameters(anchor), region.image.matrix.toarray()[: product.parameters.rows] @ basis
    body = Bodies(origin, matrix, G[is_linear], b[is_linear], G[is_round], b[is_round], members, b[is_radius])
    is_counted = np.concatenate([np.full(each.parameters.rows, isinstance(each, Counted)) for each in product.families])
    has_room = (body.b > 1e-12).all() and (np.sqrt(members @ body.offsets**2) < body.radii - 1e-9).all()
    if (
        G[is_radius].any()
        or not has_room
        or (origin[is_counted] <= 1e-14 * region.spread[: origin.size][is_counted]).any()
    ):
        return None
    return Block(body, anchor, basis, _reach(region, body, G, b), region.view.units)


def _reach(region: Region, body: Bodies, G: Array, b: Array) -> Array:
    """A bound on each |y|, from rows that hold one variable, or else from the set's balance."""
    alone = (body.G != 0) & (np.count_nonzero(body.G, axis=1) == 1)[:, None]
    with np.errstate(divide="ignore"):
        sides = [np.where(alone & (sign * body.G > 0), body.b[:, None] / np.abs(body.G), np.inf) for sign in (1, -1)]
    reach = np.maximum(*(side.min(axis=0, initial=np.inf) for side in sides))
    system = region.view.system
    if np.isfinite(reach).all() or not system.is_bounded:
        return np.asarray(reach)
    balance, kinds = system.balance, system.product
    slacks = np.where(kinds.is_zero, 0.0, abs(balance.multipliers @ b) / balance.depths)[kinds.owners]
    return np.asarray(np.minimum(reach, 2 * np.abs(np.linalg.pinv(G)) @ (slacks + np.abs(b))))


def pairs_a_job(block: Block) -> int:
    variables = block.basis.shape[1] + 1
    return int(np.clip(_ENTRIES_A_JOB // (variables * (block.body.rows + 4 * variables)), 1, 512))


def design_directly(product: Product, settings: Settings, job: tuple[Sequence[Block], Array]) -> list[Pair | None]:
    """A job is blocks, and two places among them for each pair. A pair whose gap stays open gives `None`."""
    found, places = job
    stacked = Bodies.stacked([block.body for block in found])
    reach = np.zeros((len(found), stacked.G.shape[-1]))
    for row, block in zip(reach, found, strict=True):
        row[: block.reach.size] = block.reach
    with np.errstate(all="ignore"):
        bodies = stacked.take(places.T)
        y, z, w, has_converged = closest_members(product, bodies, settings.iterations)
        members = bodies.origin + times(bodies.matrix, y)
        weights = product.best_weights(*members)
        signed = np.stack([-weights, weights])
        v, c = product.numbers(signed, 1.0, product.touching(signed, members))
        supports, leaks = _supports(bodies, reach[places.T], v, 2 * z, 2 * w, y)
        offsets, log_risks = balance(*rounded_sum(np.stack([supports, c], axis=-1)))
        affinities = product.affinities(*members).sum(axis=-1)
        coefficients, constants = product.on_features(weights)
    is_done = (log_risks < 0) & (is_tight(log_risks, affinities, settings) | (settings.iterations is not None))
    is_same = has_converged & (np.abs(members[0] - members[1]) <= 1e-13 * np.abs(members).max(axis=0)).all(axis=-1)

    def pair(row: int) -> Pair:
        sides = [found[place] for place in places[row]]
        first, second = (each.anchor + each.basis @ y[side, row, : each.reach.size] for side, each in enumerate(sides))
        if not is_done[row]:
            return Pair(np.zeros(coefficients.shape[1]), 0.0, 0.0, (first, second), 0.0, 0.0)
        leak = 0.0
        for each, residual in zip(sides, leaks[:, row], strict=True) if leaks[:, row].any() else ():
            leak = max(leak, float(np.linalg.norm(each.basis @ residual[: each.reach.size] / each.units)))
        affinity = affinities[row]
        return Pair(
            coefficients[row],
            offsets[row] + constants[row],
            log_risks[row],
            (first, second),
            affinity,
            affinity,
            affinity,
            leak,
        )

    return [pair(row) if is_done[row] or is_same[row] else None for row in range(len(places))]


def _supports(bodies: Bodies, reach: Array, v: Array, z: Array, w: Array, y: Array) -> tuple[Array, Array]:
    """Proved bounds on v'parameters, and the rounding that is left along unbounded directions."""
    direction = times_transposed(bodies.matrix, v)

    def residual() -> Array:
        return np.asarray(direction - times_transposed(bodies.G, z) - times_transposed(bodies.U, w))

    is_open = np.isinf(reach)
    if is_open.any():
        # No reach pays for a residual here, so the constraints that hold the point must take all of it.
        weighted = bodies.G * (z / (bodies.b - times(bodies.G, y)))[..., None]
        normal = weighted.mT @ bodies.G
        diagonal = np.einsum("...ii->...i", normal)
        diagonal += 1e-14 * diagonal + (diagonal == 0)
        for _ in range(2):
            z = z + times(weighted, np.linalg.solve(normal, (residual() * is_open)[..., None])[..., 0])
    z = np.maximum(z, 0.0)
    left = np.abs(residual())
    terms = times_transposed(np.abs(bodies.matrix), np.abs(v)) + times_transposed(np.abs(bodies.G), z)
    terms += times_transposed(np.abs(bodies.U), np.abs(w))
    is_rounding = left <= 256 * EPSILON * (terms + 1e-3 * terms.max(axis=-1, keepdims=True, initial=0.0))
    paid = np.where(is_open, np.where(is_rounding, left, np.inf), (left + 4 * EPSILON * terms) * reach)
    balls = bodies.radii * np.sqrt(times(bodies.members, w * w))
    parts = np.concatenate([bodies.origin * v, bodies.b * z, balls, bodies.offsets * w, paid], axis=-1)
    return np.nan_to_num(rounded_sum(parts), nan=np.inf, posinf=np.inf), left * is_open
