"""A target and its observations as matrices, over a region that covers the signals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.backends.ellitope.design import bayes_risk
from infsup.compiler.estimation.linear.elimination import Reduced, Seen, Unseen
from infsup.compiler.estimation.linear.noise import Features
from infsup.compiler.estimation.linear.variances import Varying, varying
from infsup.compiler.memory import require
from infsup.compiler.sets.allowed import describe_direction, unidentified
from infsup.compiler.sets.ellitope.region import Region
from infsup.model.affine import Space
from infsup.model.errors import InfsupError, ModelError, SolveError
from infsup.model.operators import Array, Matrix, dense, selection
from infsup.model.problem import Problem
from infsup.model.targets import Estimate

_BYTES_AN_ENTRY = 48  # whitened, placed on the region and reduced


@dataclass(frozen=True, eq=False)
class Setting:
    """The observations have mean `A @ x + a`, and the target is `B @ x + b`."""

    problem: Problem
    target: Estimate
    features: Features
    region: Region

    @cached_property
    def space(self) -> Space:
        return Space(signal.variable for signal in self.problem.signals)

    @cached_property
    def A(self) -> Matrix:
        return self.space.matrix(self.features.mean)

    @cached_property
    def B(self) -> Array:
        self._require_room(self.target.expression.rows)
        return dense(self.space.matrix(self.target.expression))

    @cached_property
    def at_origin(self) -> tuple[Array, Array]:
        """The means and the target there."""
        origin = self.region.origin
        return self.A @ origin + self.features.mean.constant, self.B @ origin + self.target.expression.constant

    @cached_property
    def varying(self) -> list[tuple[Varying, Array]]:
        """Each observation whose noise varies, and the features of it that an estimate can use."""
        found = [(varying(observation, self.space, self.region), place) for observation, place in self.features.varying]
        return [(term, place.start + term.usable) for term, place in found]

    @cached_property
    def _standardisers(self) -> tuple[Matrix, Matrix] | None:
        """The rows that give noise of variance near 1, and those that give none. `None` if scaling is enough."""
        features = self.features
        if len(features.known) == 1 and features.known[0].is_plain and not features.varying:
            return None
        noisy, exact = (features.placed([(k.maps[side], k.place) for k in features.known]) for side in (0, 1))
        scaled = [sp.diags_array(1 / t.deviations) @ selection(used, features.mean.rows) for t, used in self.varying]
        return sp.vstack([noisy, *scaled], format="csr"), exact

    @cached_property
    def reduced(self) -> Reduced:
        region, size = self.region, self.space.size
        self._require_room(self.features.mean.rows)
        if self._standardisers is None:
            noisy, exact = self.features.known[0].whitened(self.A), np.zeros((0, size))
        else:
            noisy, exact = (rows @ self.A for rows in self._standardisers)

        def seen(rows: Matrix) -> Seen:
            return Seen(region.columns(rows), rows @ region.lines, abs(rows) @ region.line_sizes)

        noiseless, sizes = seen(exact), abs(exact) @ region.reach
        if self._standardisers is not None:  # a singular covariance's rows may cancel to rounding
            magnitudes = abs(self._standardisers[1]) @ abs(self.A)
            noiseless, sizes = noiseless._replace(sizes=magnitudes @ region.line_sizes), magnitudes @ region.reach
        try:
            return Reduced(seen(self.B), seen(noisy), noiseless, sizes, region.ones)
        except Unseen as unseen:
            raise self._infinite_risk(region.lines @ unseen.mixture) from None

    @cached_property
    def pilot(self) -> float:
        """The Bayes risk of a white prior in the reduced design: near its value, and in an ellitope below it."""
        deviations = self.region.deviations
        return bayes_risk(self.reduced.noisy * deviations, self.reduced.wanted * deviations)

    def estimate(self, noisy: Array, exact: Array) -> tuple[Array, Array]:
        """The weights and the offset, from weights on the reduced rows."""
        noisy, exact, shift = self.reduced.restored(noisy, exact)
        if self._standardisers is None:
            weights = noisy / np.sqrt(self.features.known[0].noise)
        else:
            weights = noisy @ self._standardisers[0] + exact @ self._standardisers[1]
        return weights, self.at_origin[1] - weights @ self.at_origin[0] + shift

    def _require_room(self, rows: int) -> None:
        columns = max(self.space.size, self.region.ones.size)
        require(_BYTES_AN_ENTRY * rows * columns, f"a design with dense {rows:,} x {columns:,} matrices")

    def _infinite_risk(self, direction: Array) -> InfsupError:
        point, span = self.space.point(direction), self.target.span
        along = f"the direction is {describe_direction(self.problem, point)}"
        if any(term.is_unbounded for term, _ in self.varying):
            remedy = "bound the signal, so that the variances are bounded too"
            return ModelError(
                "no linear estimate has a finite risk: the noise grows without limit", span, along, remedy
            )
        if any(view.is_outer for view in self.region.every):
            remedy = "if the set is bounded in that direction, say so with `abs`, `norm` or two-sided bounds"
            return SolveError("found no bound on the signal in a direction that is not observed", span, along, remedy)
        return unidentified(self.problem, point, span)
