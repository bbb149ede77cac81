"""One contrast for each entry of the target, on any convex set or union.

With weights g of worst bias beta for an entry b, the contrast g / |g| gives |b'z| <= s = beta + k |g|. If also
norm(B z, 1) <= rho, then |B z|^2 is at most the largest s'v over 0 <= v <= s with sum(v) <= rho, the sparse rate.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import ConicSize
from infsup.compiler.estimation.linear.metric import euclidean_factor
from infsup.compiler.estimation.polyhedral.contrasts import Contrasts, threshold_for
from infsup.compiler.estimation.scalar.criteria import Deviations
from infsup.compiler.estimation.scalar.design import ScalarDesign, Solution
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.sets.least_norm import LeastNorm
from infsup.compiler.sets.support import Image
from infsup.compiler.solve import Solve
from infsup.model.operators import Array
from infsup.model.targets import Estimate


@dataclass(frozen=True, eq=False)
class Entrywise:
    scene: Scene
    target: Estimate
    threshold: float

    @staticmethod
    def of(scene: Scene, target: Estimate) -> "Entrywise":
        return Entrywise(scene, target, threshold_for(scene, target, target.expression.rows))

    @property
    def size(self) -> ConicSize:
        return self._entry(0).program.size

    def design(self, solve: Solve) -> Contrasts:
        rows, noisy = self.target.expression.rows, self.scene.whitened.seen.rows
        solutions = solve.each("contrasts", partial(self._solved, solve.detached()), range(rows))
        rules = [solution.rule for solution in solutions]
        vectors = np.array([rule.weights[:noisy] / rule.deviation for rule in rules if rule.deviation > 0])
        bounds = np.array([rule.risk for rule in rules])
        gap = max(solution.gap * solution.rule.risk for solution in solutions) / (bounds.max() or 1.0)
        leak = float(np.linalg.norm([rule.leak for rule in rules]))
        return Contrasts(vectors.reshape(len(vectors), noisy), self.threshold, 2 * self._loss(bounds), gap, leak)

    def _entry(self, row: int) -> ScalarDesign:
        scene = self.scene
        rows = np.concatenate([[row], np.arange(scene.noisy.start, scene.exact.stop)])
        images = tuple(Image(image.view, image.matrix[rows], image.origin[rows]) for image in scene.images)
        return ScalarDesign.of(images, scene.whitened.seen.rows, Deviations(self.threshold))

    def _solved(self, solve: Solve, row: int) -> Solution:
        return self._entry(row).solve(solve)

    def _loss(self, bounds: Array) -> float:
        expression, loss = self.target.expression, self.target.loss
        if loss == "linf":
            return float(np.linalg.norm(bounds.reshape(-1, expression.size), axis=0).max())
        total, ordered = min(l1_radius(self.scene), float(bounds.sum())), np.sort(bounds)[::-1]
        filled = np.clip(total - (np.cumsum(ordered) - ordered), 0.0, ordered)
        return min(total, float(np.sqrt(ordered @ filled)) * euclidean_factor(expression, loss))


def l1_radius(scene: Scene) -> float:
    """A bound on norm(B z, 1) over (X - X) / 2, which is exact for l1 balls and simplices; infinite if none is found.

    Write B = Z'G over the linear rows, whose slacks s = b - G v are nonnegative. The target is then a constant less
    Z's, so it lies within c's of that constant, where c sums the rows of |Z|.
    """
    anchors, reaches = [], []
    for image in scene.images:
        system, wanted = image.view.system, image.matrix[scene.wanted].toarray().T
        rows = np.flatnonzero((system.product.widths == 1)[system.product.owners])
        G = system.G[rows]
        # Short rows are preferred, since a long one would count once for each entry.
        preference = 1 / np.maximum(np.diff(G.indptr), 2.0) ** 2
        absorber, Z = LeastNorm(sp.diags_array(preference) @ G), np.zeros((rows.size, wanted.shape[1]))
        for _ in range(3):
            Z += preference[:, None] * np.column_stack([absorber(column) for column in (wanted - G.T @ Z).T])
        if np.abs(wanted - G.T @ Z).max(initial=0.0) > 1e-14 * np.abs(wanted).max(initial=0.0):
            return np.inf
        costs = np.abs(Z).sum(axis=1) * ~system.product.is_zero[system.product.owners[rows]]
        anchors.append(image.origin[scene.wanted] + system.b[rows] @ Z)
        reaches.append(Image(image.view, -G, system.b[rows]).certify(costs).value)
    return float((np.abs(anchors - np.median(anchors, axis=0)).sum(axis=1) + reaches).max())
