"""The best linear estimate of one number, and its proof.

For the estimate g'w + f'e + h from noisy w and exact e, let s+ and s- be the supports of the set at plus and minus
b - A'g - C'f. The best h is (s+ - s-) / 2, and the worst bias is (s+ + s-) / 2.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from infsup.backends.depth import ConeProduct
from infsup.backends.modulus.box import Box
from infsup.backends.modulus.program import ModulusProgram, Piece, Proposal, Side
from infsup.compiler.estimation.scalar.criteria import Criterion
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.sets.support import Claim, Image, settle
from infsup.compiler.sets.symmetry import cancelled, is_symmetric, opposite_rows
from infsup.compiler.sets.system import System
from infsup.compiler.solve import Solve
from infsup.model.errors import SolveError
from infsup.model.operators import Array

_SOLVES = 5
_NEGLIGIBLE = 1e-8  # of the target's unit: a risk below this is zero, as far as a gap can tell
_DROWNED = 1e-12


class Member(NamedTuple):
    """A point `v` of a piece, and its share in a point of the pieces' hull."""

    piece: int
    v: Array
    share: float


Pair: TypeAlias = tuple[list[Member], ...]  # two points of the hull, or none


class Rule(NamedTuple):
    """Weights on the noisy and exact rows of the images, and what is proved of them."""

    weights: Array
    offset: float
    bias: float
    deviation: float
    leak: float
    risk: float


class Solution(NamedTuple):
    rule: Rule
    gap: float
    claim: float | None
    pair: Pair  # the hardest


@dataclass(frozen=True, eq=False)
class ScalarDesign:
    """The first row of each image is wanted, the next `program.noisy` have white noise, and the rest have none."""

    images: tuple[Image, ...]
    criterion: Criterion
    program: ModulusProgram
    opposite: Array | None  # where the one piece's inequalities come in pairs

    @staticmethod
    def of(images: tuple[Image, ...], noisy: int, criterion: Criterion) -> "ScalarDesign":
        systems = [image.view.system for image in images]
        pieces = tuple(
            Piece(system.G, system.b, system.product.cones, image.matrix, image.origin)
            for system, image in zip(systems, images, strict=True)
        )
        unit = max(_unit(piece, noisy) for piece in pieces) or 1.0
        program = ModulusProgram(pieces, noisy, unit, criterion.outline(), criterion.slopes)
        opposite = opposite_rows(systems[0]) if len(images) == 1 else None
        if opposite is not None:
            system, outputs = systems[0], images[0].matrix
            may_be_box = outputs.shape[0] == 1 + noisy and (system.product.widths == 1).all()
            box = Box.of(system.G, system.b, opposite, outputs) if may_be_box else None
            program = replace(program, is_symmetric=is_symmetric(system, opposite), box=box)
        return ScalarDesign(images, criterion, program, opposite)

    def solve(self, solve: Solve) -> Solution:
        """A paraboloid leaves a solver no interior to approach from, so there the cones with rays are dropped too."""
        found, failure = [], None
        try:
            found.append(self._solved(solve))
        except SolveError as error:
            failure = error
        if (failure or found[0].gap > solve.settings.gap) and any(map(_has_curved_rays, self.images)):
            outer = ScalarDesign.of(tuple(map(_without_rays, self.images)), self.program.noisy, self.criterion)
            try:
                found.append(outer._solved(solve))
            except SolveError as error:
                if found and found[0].gap < 0.9:  # beyond that, only rounding makes the risk finite
                    return found[0]
                cause = "the set is unbounded and curved, as a paraboloid is, so there may be none: bound the signal"
                raise SolveError("found no linear estimate with a finite risk", None, cause) from error
        if failure and not found:
            raise failure
        return min(found, key=lambda solution: solution.rule.risk)

    def _solved(self, solve: Solve) -> Solution:
        """Solves again while the program's unit was far off, or its model of the criterion is rough."""
        program, is_direct = self.program, solve.is_structured and self.program.box is not None
        solve = replace(solve, is_structured=is_direct)
        best: Solution | None = None
        floor, modelled = 0.0, None
        for _ in range(_SOLVES):
            try:
                proposal = solve.structured(program)
                rule = self._certify(proposal)
            except SolveError:
                if best is None:
                    raise
                break
            reached, pair = self._hardest(proposal, rule)
            floor = max(floor, reached)
            if best is None or rule.risk <= best.rule.risk * (1 + 1e-6):
                best = Solution(rule, 1.0, proposal.claim if np.isfinite(proposal.claim) else None, pair)
            gap = max(best.rule.risk - floor, 0.0) / max(best.rule.risk, _NEGLIGIBLE * self.program.unit)
            best = best._replace(gap=gap)
            loss = self.criterion.refined(rule.bias, rule.deviation, modelled)
            is_scaled = gap < 1e-6 or 0.1 < rule.risk / program.unit < 30
            if is_direct or (is_scaled and loss is None):
                break
            modelled = (rule.bias, rule.deviation) if loss else modelled
            program = replace(program, unit=max(rule.risk, 1e-4 * program.unit), loss=loss or program.loss)
        assert best
        if best.gap > solve.settings.gap and not solve.settings.is_cut_short:
            # A stalled solver's weights are often better than its multipliers.
            with suppress(SolveError):
                rule = min(best.rule, self._proved(best.rule.weights), key=lambda each: each.risk)
                best = best._replace(rule=rule, gap=min(best.gap, max(rule.risk - floor, 0.0) / (rule.risk or 1.0)))
        return best

    def _certify(self, proposal: Proposal) -> Rule:
        weights, count = proposal.weights, proposal.weights.size
        freedom = sp.eye_array(count + 1, count, k=-1, format="csr")
        claims = [
            Claim(image, sign * np.concatenate([[1.0], -weights]), self._cancelled(part.multipliers), -sign * freedom)
            for sign, side in zip((1, -1), proposal.sides, strict=False)
            for image, part in zip(self.images, side, strict=True)
        ]
        step, repaired = settle(claims)
        return self._proved(weights + step, [self._cancelled(multipliers) for multipliers in repaired])

    def _proved(self, weights: Array, multipliers: Sequence[Array] = ()) -> Rule:
        """Without multipliers, each support solves for its own."""
        sides = [(sign, image) for sign in (1, -1)[: 2 - self.program.is_symmetric] for image in self.images]
        proofs = [
            image.certify(sign * np.concatenate([[1.0], -weights]), known)
            for (sign, image), known in zip_longest(sides, multipliers)
        ]
        supports = np.reshape([proof.value for proof in proofs], (-1, len(self.images))).max(axis=1)
        if not np.isfinite(supports).all():
            raise SolveError("the solver's weights could not be proved to have a finite bias")
        if any(_drowns_target(image, weights) for image in self.images):
            raise SolveError("the weights are too large for double precision to show that their bias is finite")
        above, below = supports[0], supports[-1]  # a symmetric set's image has its origin at zero
        bias = float(max(above + below, 0.0) / 2 + EPSILON * np.abs(supports).max())
        deviation = float(np.linalg.norm(weights[: self.program.noisy]))
        risk = self.criterion.value(bias, deviation)
        return Rule(weights, float(above - below) / 2, bias, deviation, max(proof.leak for proof in proofs), risk)

    def _cancelled(self, multipliers: Array) -> Array:
        system = self.images[0].view.system
        return multipliers if self.opposite is None else cancelled(system, self.opposite, multipliers)

    def _hardest(self, proposal: Proposal, rule: Rule) -> tuple[float, Pair]:
        """A value that no linear estimate beats, and the two points that prove it."""
        best: tuple[float, Pair] = (0.0, ())
        noisy = self.program.noisy
        # Along a ray the pair is infinitely far apart, so it is drawn back. Otherwise one try settles it.
        # A piece with no share can still lend its rays to the hull, so there each piece is given a little.
        has_rays = len(self.images) > 1 and not all(image.view.system.is_bounded for image in self.images)
        for least, each in [
            (1e-4, 0.0),
            (1e-3, 0.0),
            (1e-2, 0.0),
            (1e-6, 0.0),
            *[(1e-4, 1e-6), (1e-4, 1e-5)] * has_rays,
        ]:
            pair = [self._members(side, least, each / len(self.images)) for side in proposal.sides]
            if not all(pair):
                continue
            if len(pair) == 1:
                pair.append([member._replace(v=-member.v) for member in pair[0]])
            first, second = (sum(m.share * self.images[m.piece].at(m.v) for m in side) for side in pair)
            apart = np.asarray(first - second)
            gap = apart[0] - np.abs(rule.weights[noisy:]) @ np.abs(apart[1 + noisy :])
            reached = self.criterion.floor(float(gap), float(np.linalg.norm(apart[1 : 1 + noisy])))
            if reached > best[0] or not best[1]:
                best = (max(reached, 0.0), tuple(pair))
            is_settled = not has_rays and sum(part.share for part in proposal.sides[0]) > 1e-2
            if reached >= rule.risk * (1 - 1e-6) or is_settled:
                break
        return best

    def _members(self, side: Sequence[Side], least: float, each: float) -> list[Member]:
        shares = np.maximum([part.share for part in side], 0.0)
        extra = max((least - shares.sum()) / shares.size, each)
        found = []
        for piece in np.flatnonzero(shares + extra > 1e-9 * shares.max()).tolist():
            system, share = self.images[piece].view.system, shares[piece] + extra
            point = side[piece].point + extra * system.inside if extra else side[piece].point
            if (v := system.pulled_inside(point / share)) is not None:
                found.append(Member(piece, v, share))
        total = sum(member.share for member in found)
        return [member._replace(share=member.share / total) for member in found]


def _drowns_target(image: Image, weights: Array) -> bool:
    """Whether the target itself would pass for the weights' rounding, on a set that cannot pay for that."""
    sizes = abs(image.matrix)
    wanted, used = sizes[:1].max(), (np.abs(weights) @ sizes[1:]).max(initial=0.0)
    return bool(0 < wanted < _DROWNED * used) and not image.view.system.is_bounded


def _has_curved_rays(image: Image) -> bool:
    system = image.view.system
    return bool((~system.balance.is_bounding & (system.product.widths > 1)).any())


def _without_rays(image: Image) -> Image:
    """A larger set, in which only the cones that bound it are left."""
    system, product = image.view.system, image.view.system.product
    is_kept = system.balance.is_bounding | product.is_zero
    rows, ends = np.flatnonzero(is_kept[product.owners]), np.cumsum([run.copies for run in product.cones])
    runs = (
        run._replace(copies=int(part.sum())) for run, part in zip(product.cones, np.split(is_kept, ends), strict=False)
    )
    outer = System(system.G[rows], system.b[rows], ConeProduct(tuple(run for run in runs if run.copies)))
    return Image(replace(image.view, system=outer), image.matrix, image.origin)


def _unit(piece: Piece, noisy: int) -> float:
    """A guess at the risk: the most that one variable, or a change of piece, moves the target before it is noticed."""
    wanted = slice(0, piece.outputs.indptr[1])
    moves = np.abs(piece.outputs.data[wanted]) * piece.units(noisy)[piece.outputs.indices[wanted]]
    jump = abs(piece.origin[0]) / max(float(np.linalg.norm(piece.origin[1 : 1 + noisy])), 1.0)
    return float(max(moves.max(initial=0.0), jump))
