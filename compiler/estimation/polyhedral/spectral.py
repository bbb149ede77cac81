"""Contrasts designed together, where the signals lie in a bounded ellitope.

    minimise  phi(lambda) + k^2 Tr Theta   subject to   S(lambda) + A'Theta A >= B'B,   Theta >= 0

With Theta's eigenvectors as the contrasts, |B z|^2 is at most that value. Any Q that fits the ellitope and has
A Q A' <= k^2 I bounds the value from below by Tr(B Q B').
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.linalg as la

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Cones, ConicSize, Kind, unpack
from infsup.backends.ellitope.budgets import gauge
from infsup.backends.ellitope.lowering import form_variables
from infsup.compiler.estimation.linear.metric import euclidean_factor
from infsup.compiler.estimation.polyhedral.contrasts import Contrasts, threshold_for
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.sets.ellitope.cover import Coverer
from infsup.compiler.sets.ellitope.view import Ellitope
from infsup.compiler.sets.repair import EPSILON
from infsup.compiler.solve import Solve
from infsup.model.affine import Space
from infsup.model.errors import SolveError
from infsup.model.operators import Array, dense
from infsup.model.targets import Estimate

_LARGEST = 300  # unknowns; no conic solver takes more


@dataclass(frozen=True, eq=False)
class Spectral:
    """The whitened observations of y are `left @ (gains * (right @ y))`."""

    view: Ellitope
    left: Array
    gains: Array
    right: Array
    B: Array
    threshold: float
    per_euclidean: float

    @staticmethod
    def of(scene: Scene, target: Estimate) -> "Spectral | None":
        space = Space(signal.variable for signal in scene.problem.signals)
        if len(scene.images) > 1 or space.size > _LARGEST or not scene.whitened.seen.rows:
            return None
        try:
            view = Coverer(list(space.places), lambda: scene.whitened.seen).ellitope(scene.images[0].view.piece)
        except SolveError:
            return None
        if view is None or view.lines.size or not view.body.dimension:
            return None
        A, B = (dense(space.matrix(part) @ view.image) for part in (scene.whitened.seen, scene.target))
        left, gains, right = np.linalg.svd(A, full_matrices=False)
        threshold, factor = threshold_for(scene, target, gains.size), euclidean_factor(scene.target, target.loss)
        return Spectral(view, left, gains, right, B, threshold, factor) if B.any() else None

    @property
    def size(self) -> ConicSize:
        body, rank = self.view.body, self.gains.size
        sides = [body.dimension, rank, *body.heights]
        cones = (Cones(Kind.NONNEGATIVE, 1, body.limits.count), *(Cones(Kind.SEMIDEFINITE, side, 1) for side in sides))
        cones += tuple(run for budget in body.limits.budgets for run in budget.size.cones)
        variables = sum(run.rows for run in cones)
        return ConicSize(variables, cones, variables * body.dimension**2 // 4)

    @cached_property
    def _prior(self) -> Array:
        """A factor of a Q that meets both constraints, or nearly."""
        noise = (self.gains / self.threshold)[:, None] * self.right
        R = np.linalg.qr(np.vstack([np.eye(noise.shape[1]) / np.sqrt(self.view.body.even_prior()), noise]), mode="r")
        return np.asarray(la.solve_triangular(R, np.eye(len(R))))

    @property
    def floor(self) -> float:
        """About the least radius that this design could give."""
        return 2 * float(np.linalg.norm(self.B @ self._prior)) * self.per_euclidean

    def design(self, solve: Solve) -> Contrasts:
        body, T, rank = self.view.body, self._prior, self.gains.size
        A, unit = self.gains[:, None] * self.right, float(np.linalg.norm(self.B @ T))
        seen, wanted = A @ T / self.threshold, self.B @ T / unit
        program = ProgramBuilder()
        variables = form_variables(program, replace(body, rows=dense(body.rows @ T)).forms)
        theta = program.symmetric(rank, semidefinite=True)
        rows = program.semidefinite(variables.matrix + np.kron(seen.T, seen.T) @ theta - (wanted.T @ wanted).ravel())
        outcome = solve.point(program.minimise(variables.cost + theta[:: rank + 1].sum()))

        prices, directions = np.linalg.eigh(outcome[theta].reshape(rank, rank))
        prices, contrasts = prices.clip(0), (self.left @ directions).T
        charged = np.sqrt(prices)[:, None] * (directions.T @ A) / self.threshold
        gram, relief = self.B.T @ self.B / unit**2, charged.T @ charged
        rounding = 8 * EPSILON * (np.trace(gram) + np.trace(relief)) * body.radius**2
        value = body.largest(gram - relief, variables.multipliers(outcome), self.view.miss) + prices.sum() + rounding

        variances, axes = np.linalg.eigh(unpack(outcome.dual(rows), body.dimension))
        V = axes * np.sqrt(variances.clip(0))
        t = body.limits.feasible(variables.budget.prior(outcome, T @ V)).t
        used = max(gauge(body.limits.budgets, body.forms.traces(T @ V), t), np.linalg.norm(seen @ V, 2) ** 2)
        gap = 1 - np.sqrt(np.square(wanted @ V).sum() / used / value) if used > 0 else 1.0
        radius = 2 * unit * float(np.sqrt(value)) * self.per_euclidean
        return Contrasts(contrasts, self.threshold, radius, max(float(gap), 0.0))
