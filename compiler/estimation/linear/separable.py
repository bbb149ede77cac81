"""The design when everything is diagonal in one basis U. The weights are B U diag(g) U'A', and stay an operator.

Given multipliers, the best weight for each coordinate is the least that keeps (b_i - h_i a_i)^2 <= (S'lambda)_i.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from infsup.backends.ellitope.budgets import gauge
from infsup.backends.ellitope.separable import SeparableProgram
from infsup.compiler.estimation import lower
from infsup.compiler.estimation.linear import bases
from infsup.compiler.estimation.linear.certificate import Certified
from infsup.compiler.estimation.linear.description import OUTER, THROUGH_EUCLIDEAN, counted
from infsup.compiler.estimation.linear.result import Design, Finisher, repeated
from infsup.compiler.plan import Plan
from infsup.compiler.sets.allowed import unidentified
from infsup.compiler.sets.ellitope.reading import Reading
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import Solve
from infsup.model.affine import Affine, Space
from infsup.model.operators import Adjoint, Array, Chain, Explicit, Identity, Operator


def plans(finisher: Finisher, reading: Reading, space: Space, loss: str, is_large: bool) -> list[Plan]:
    """One plan or none. Unless the problem is large, only where nothing is lost beside the dense design."""
    problem, features, wanted = finisher.problem, finisher.features, finisher.target.expression
    if not bases.may_separate(features, reading):
        return []
    if finisher.target.weights is not None:
        return _given(finisher, reading, space, loss) if is_large else []
    seen, factors = features.roughly_whitened, np.concatenate([known.noise for known in features.known]) ** -0.5
    diagonal = bases.in_frequencies(problem, reading, space, seen, wanted, may_drop=is_large)
    diagonal = diagonal or bases.in_coordinates(reading, space, seen, wanted, may_drop=is_large)
    if diagonal is None:
        return []
    found, is_plain = Separable(diagonal, space, seen, factors, wanted), isinstance(diagonal.basis, Identity)
    if not is_large and (not diagonal.is_tight or (not is_plain and found.is_blurred)):
        return []
    if found.unseen.size and diagonal.is_tight:
        direction = diagonal.basis.apply(np.eye(1, space.size, found.unseen[0])[0])
        raise unidentified(problem, space.point(direction), finisher.target.span)
    if found.unseen.size:
        return []
    constraints = counted(diagonal.limits.count, "constraint")
    structure = [
        f"the signals lie in an ellitope of dimension {space.size:,} with {constraints}",
        f"the problem separates by {'coordinate' if is_plain else 'frequency'}, so it needs no matrices",
    ]
    if found.free.size:
        structure.append(f"the estimate is unbiased along {counted(found.free.size, 'free direction')}")
    if not diagonal.is_tight:
        structure, finisher = [*structure, "this is an outer set"], finisher.noting(OUTER)
    elif loss == "l2" and not finisher.target.confidence:
        structure.append("no linear estimate has a smaller risk")
    if loss != "l2":
        finisher = finisher.noting(THROUGH_EUCLIDEAN)
    shape, design = found.program.shape, partial(finisher.euclidean, found.design)
    return [Plan("linear", tuple(structure), design, shape.conic_size(), direct=shape.cost())]


def _given(finisher: Finisher, reading: Reading, space: Space, loss: str) -> list[Plan]:
    """The bias of the user's weights is an expression in the signals, to be estimated with nothing observed."""
    target, features = finisher.target, finisher.features
    weights, noise = sp.csr_array(target.weights), np.concatenate([known.noise for known in features.known])
    offset = np.zeros(target.expression.rows) + (0.0 if target.offset is None else np.ravel(target.offset))
    (B, b), (A, a) = ((sp.csr_array(space.matrix(e)), e.constant) for e in (target.expression, features.mean))
    D, sizes = B - weights @ A, abs(B) + abs(weights) @ abs(A)
    bias, blind = space.expression(D, b - weights @ a - offset), Affine.of(np.zeros(1))
    diagonal = bases.in_coordinates(reading, space, blind, bias, may_drop=True)
    if diagonal is None or (np.bincount(weights.indices).max(initial=0) > 1 and target.confidence):
        return []
    totals = np.asarray(diagonal.forms.sum(axis=0))
    if ((totals == 0) & ~diagonal.is_fixed & (sizes.sum(axis=0) > 0)).any():
        return []  # the dense route judges free directions
    found, variances = Separable(diagonal, space, blind, np.ones(1), bias), weights.power(2) @ noise

    def design(solve: Solve, _: float) -> Design:
        alone, radius = found.design(solve), diagonal.limits.cost(np.ones(diagonal.limits.count)) ** 0.5
        reach = np.abs(diagonal.centre) + np.divide(radius, totals**0.5, out=0 * totals, where=totals > 0)
        terms = np.linalg.norm(sizes @ reach + np.abs(b) + abs(weights) @ np.abs(a) + np.abs(offset))
        rounding = alone.found.rounding + EPSILON * (4 + np.diff(weights.indptr).max()) * float(terms)
        worst = (alone.found.worst**0.5 + float(np.linalg.norm(alone.found.offset))) ** 2
        proved = Certified(Explicit(weights), offset, worst, float(variances.sum()), rounding, 0.0, lambda: variances)
        return Design(proved, alone.gap, np.nan, hints(solve))

    def hints(solve: Solve) -> lower.Hints:
        """The lower bound is that of the best weights, where they separate too."""
        seen = features.roughly_whitened
        whole = bases.in_coordinates(reading, space, seen, target.expression, may_drop=False)
        best = whole and Separable(whole, space, seen, noise**-0.5, target.expression)
        return best.design(solve).hints if best and not best.unseen.size else lower.Hints()

    finisher = finisher.noting(*[OUTER] * (not diagonal.is_tight), *[THROUGH_EUCLIDEAN] * (loss != "l2"))
    shape, structure = found.program.shape, ("the weights are given, and their bias separates by coordinate",)
    return [Plan("linear", structure, partial(finisher.euclidean, design), shape.conic_size(), direct=shape.cost())]


@dataclass(frozen=True, eq=False)
class Separable:
    """`seen` is the observations' means times `factors`, which leaves their noise white."""

    diagonal: bases.Diagonal
    space: Space
    seen: Affine
    factors: Array
    wanted: Affine

    @cached_property
    def _totals(self) -> Array:
        return np.asarray(self.diagonal.forms.sum(axis=0))

    @cached_property
    def _is_wanted(self) -> Array:
        return np.asarray((self.diagonal.wanted > self.diagonal.doubts[1]) & ~self.diagonal.is_fixed)

    @cached_property
    def free(self) -> Array:
        return np.flatnonzero(self._is_wanted & (self._totals == 0))

    @cached_property
    def bounded(self) -> Array:
        return np.flatnonzero(self._is_wanted & (self._totals > 0))

    @property
    def unseen(self) -> Array:
        """The wanted coordinates that are neither bounded nor observed."""
        return np.asarray(self.free[self.diagonal.observed[self.free] <= self.diagonal.doubts[0]])

    @property
    def is_blurred(self) -> bool:
        """Whether squaring the operators may have lost frequencies that their factors would keep."""
        least = self._totals[self.bounded].min(initial=np.inf)
        return bool(least < 1e5 * self.diagonal.doubts[2] or self.free.size > 1 or self.unseen.size)

    @cached_property
    def program(self) -> SeparableProgram:
        """Over the bounded coordinates, in units that make the forms sum to the identity."""
        diagonal, variances = self.diagonal, 1 / self._totals[self.bounded]
        a, b = (np.sqrt(squares[self.bounded] * variances) for squares in (diagonal.observed, diagonal.wanted))
        forms = sp.csr_array(diagonal.forms[:, self.bounded] @ sp.diags_array(variances))
        return SeparableProgram(a, b, forms, diagonal.limits.budgets)

    def design(self, solve: Solve, emphasis: float = 1.0) -> Design:
        program = self.program
        even = 1 / program.forms.sum(axis=1).max(initial=1.0)
        guess = float(np.sum(program.b**2 * even / (1 + (program.a / emphasis) ** 2 * even)))
        return repeated(partial(self._attempt, solve, emphasis), guess, solve)

    def _attempt(self, solve: Solve, emphasis: float, value: float) -> tuple[Design, float]:
        diagonal, limits, scale = self.diagonal, self.diagonal.limits, np.sqrt(value)
        gains, variances = np.zeros(self.space.size), np.zeros(self.space.size)
        gains[self.free] = 1 / diagonal.observed[self.free]
        forced = emphasis**2 * float(diagonal.wanted[self.free] @ gains[self.free])
        scalars, cost, dual, claim = np.zeros(limits.count), 0.0, forced, forced
        if self.bounded.size:
            a, b, forms = self.program.a / emphasis, self.program.b / scale, self.program.forms
            program = SeparableProgram(a, b, forms, limits.budgets)
            answer = solve.structured(program)
            proposed = answer.multipliers[0]
            candidates = [
                _polished(program, proposed.scalars, needs)
                for needs in ((b - np.nan_to_num(answer.H) * a).clip(0, b) ** 2, np.where(a < 1e-3, b**2, 0.0))
            ]
            costs = [limits.cost(each, proposed.cones) for each, _ in candidates]
            best = int(np.argmin([each + h @ h for each, (_, h) in zip(costs, candidates, strict=True)]))
            (scalars, h), cost = candidates[best], costs[best]
            gains[self.bounded] = np.divide(h * a / b, diagonal.observed[self.bounded], where=h > 0, out=0 * h)
            prior = limits.feasible(answer.priors[0])
            dual, claim = forced + value * program.dual_bound(prior), forced + value * answer.objective
            used = gauge(limits.budgets, forms @ prior.V**2, prior.t) * (1 + 1e-9)
            variances[self.bounded] = prior.V**2 / used / self._totals[self.bounded] if 0 < used < np.inf else 0.0
        found = self._certified(gains, value * scalars, value * cost)
        return Design(found, found.gap(dual, emphasis), claim, self._hints(variances)), found.value(emphasis) - forced

    def _certified(self, gains: Array, scalars: Array, cost: float) -> Certified:
        """`cost` is a proved phi of the multipliers `scalars`."""
        diagonal, (observed_doubt, wanted_doubt, doubt) = self.diagonal, self.diagonal.doubts
        is_free, is_bounded = (self._totals == 0) & ~diagonal.is_fixed, (self._totals > 0) & ~diagonal.is_fixed
        wanted, left = diagonal.wanted + wanted_doubt, np.abs(1 - gains * diagonal.observed)
        total, extents = diagonal.limits.cost(np.ones(scalars.size)), self._totals[is_bounded] ** -0.5
        # What the multipliers do not cover, and the part of A'A off the diagonal, are bounded on the enclosing ball.
        excess = (np.sqrt(wanted) * left - np.sqrt(diagonal.forms.T @ scalars))[is_bounded].clip(0)
        stray = (np.sqrt(wanted) * gains).max() * observed_doubt
        rounding = np.sqrt(total) * ((excess + stray) * extents).max(initial=0.0)
        largest = scalars.max(initial=0.0)
        rounding += np.sqrt(largest) * diagonal.miss
        if doubt:  # a form that was rounded to zero may be slightly below its diagonal
            is_cut = np.bincount(diagonal.forms.indices, minlength=gains.size)[is_bounded] < scalars.size
            cost += 2 * largest * doubt * total * extents[is_cut].max(initial=0.0) ** 2
        rounding += 8 * EPSILON * np.sqrt(total) * (np.sqrt(wanted[is_bounded]) * extents).max(initial=0.0)

        operator, point = self._operator(gains), self.space.point(diagonal.centre)
        values, means = self.wanted.coordinates(point), self.seen.coordinates(point) / self.factors
        estimated = operator.apply(means)
        terms = np.linalg.norm(values) + np.linalg.norm(estimated) + np.linalg.norm(self.wanted.constant)
        rounding += EPSILON * (8 if isinstance(diagonal.basis, Identity) else 64) * terms
        spectrum = wanted * gains**2 * (diagonal.observed + observed_doubt)
        leak = (
            float((np.sqrt(wanted) * left)[is_free].max() + stray + np.sqrt(largest) * diagonal.slip)
            if is_free.any()
            else 0.0
        )
        offset = values - estimated
        return Certified(operator, offset, cost, float(spectrum.sum()), float(rounding), leak, lambda: spectrum)

    def _operator(self, gains: Array) -> Operator:
        basis, middle, factors = self.diagonal.basis, sp.diags_array(gains), sp.diags_array(self.factors)
        if isinstance(basis, Identity):
            B, A = (sp.csr_array(self.space.matrix(expression)) for expression in (self.wanted, self.seen))
            return Explicit(sp.csr_array(B @ middle @ A.T @ factors))
        outer, inner = self.space.operator(self.wanted), Adjoint(self.space.operator(self.seen))
        return Chain((outer, basis, Explicit(middle.tocsr()), Adjoint(basis), inner, Explicit(factors.tocsr())))

    def _hints(self, variances: Array) -> lower.Hints:
        diagonal, (observed_doubt, wanted_doubt, doubt) = self.diagonal, self.diagonal.doubts
        if not diagonal.is_exact:
            return lower.Hints()
        variances[self.free] = 1e-3 / (doubt * self.free.size) if doubt and self.free.size else np.inf
        if doubt:
            variances /= 1 + doubt * variances.sum()
        observed, wanted = (
            np.sqrt(diagonal.observed + observed_doubt),
            np.sqrt((diagonal.wanted - wanted_doubt).clip(0)),
        )
        variances /= (1 + diagonal.miss) ** 2
        return lower.Hints(rectangle=lower.Rectangle(diagonal.centre, diagonal.basis, variances, observed, wanted))


def _polished(program: SeparableProgram, proposed: Array, needs: Array) -> tuple[Array, Array]:
    """Multipliers that cover these squared biases, each shortfall going to its cheapest group, and their weights."""
    scalars, forms = np.nan_to_num(proposed).clip(0), sp.coo_array(program.forms)
    order = np.lexsort((forms.data, forms.col))
    last = order[np.diff(forms.col[order], append=-1) != 0]
    raised = np.zeros(scalars.size)
    np.maximum.at(raised, forms.row[last], (needs - program.forms.T @ scalars) / forms.data[last])
    scalars = (scalars + raised) * (1 + 8 * EPSILON)
    uncovered = (program.b - np.sqrt(program.forms.T @ scalars)).clip(0)
    return scalars, np.divide(uncovered, program.a, out=np.zeros(uncovered.size), where=program.a > 0)
