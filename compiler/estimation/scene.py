"""A target beside whitened Gaussian observations, over each convex piece of the signals."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.compiler.schemes.whitening import Whitened, whiten
from infsup.compiler.sets.allowed import allowed, conic_sets, describe_direction, unidentified, unseen_direction
from infsup.compiler.sets.support import Image
from infsup.compiler.sets.symmetry import about_its_middle
from infsup.model.affine import Affine, concatenate
from infsup.model.errors import ModelError, Span
from infsup.model.operators import Array, Matrix
from infsup.model.problem import Problem
from infsup.model.schemes import Gaussian


@dataclass(frozen=True, eq=False)
class Scene:
    """The rows of each image are the `wanted` ones, the `noisy` ones and the exact ones, less `reference`.

    The reference is a value that they take, so that a set far from the origin loses no digits.
    """

    problem: Problem
    target: Affine
    whitened: Whitened
    images: tuple[Image, ...]
    reference: Array
    exact_scales: Array  # exact rows have no unit of their own, so each is scaled to a largest entry of 1

    @staticmethod
    def of(problem: Problem, target: Affine, whitened: Whitened | None = None) -> "Scene":
        whitened = whitened or whiten(problem.observations)
        outputs = concatenate([part for part in (target, whitened.seen, whitened.exact) if part.rows])
        views = conic_sets(problem, allowed(problem), [outputs], whitened.seen)
        images = [Image.of(about_its_middle(view) if len(views) == 1 else view, outputs) for view in views]
        reference, scales, first = images[0].origin, np.ones(outputs.rows), outputs.rows - whitened.exact.rows
        if whitened.exact.rows:
            spread = [sp.hstack([image.matrix, (image.origin - reference)[:, None]], "csr")[first:] for image in images]
            largest = abs(sp.hstack(spread)).max(axis=1).toarray().ravel()
            scales[first:] = 1 / np.where(largest > 0, largest, 1.0)
            images = [Image(image.view, sp.diags_array(scales) @ image.matrix, image.origin) for image in images]
        moved = tuple(Image(image.view, image.matrix, (image.origin - reference) * scales) for image in images)
        return Scene(problem, target, whitened, moved, reference * scales, scales[first:])

    @property
    def wanted(self) -> slice:
        return slice(0, self.target.rows)

    @property
    def noisy(self) -> slice:
        return slice(self.target.rows, self.target.rows + self.whitened.seen.rows)

    @property
    def exact(self) -> slice:
        return slice(self.noisy.stop, self.reference.size)

    @property
    def is_gaussian(self) -> bool:
        schemes = (observation.scheme for observation in self.problem.observations)
        return all(isinstance(scheme, Gaussian) and not scheme.is_subgaussian for scheme in schemes)

    def describe(self) -> str:
        pieces = "one convex set" if len(self.images) == 1 else f"a union of {len(self.images)} convex sets"
        exact = f" and {self.whitened.exact.rows} without noise" if self.whitened.exact.rows else ""
        return f"the signals lie in {pieces}, with {self.whitened.seen.rows} noisy observations{exact}"

    def require_identified(self, span: Span | None) -> None:
        """Raise a `ModelError` if the target is found to have no linear estimate of finite risk."""
        observed = concatenate([self.whitened.seen, self.whitened.exact])
        views = [image.view for image in self.images if not image.view.system.is_bounded]
        for view in views:
            if direction := unseen_direction(view, observed, self.target):
                raise unidentified(self.problem, direction, span)
        if len(views) > 1 and (direction := unseen_direction(views[0], observed, self.target, *views[1:])):
            raise ModelError(
                "no linear estimate has a finite risk on this union, though each piece alone has one",
                span,
                f"on its hull, the direction that cannot be seen is {describe_direction(self.problem, direction)}",
                "bound the signal, or estimate on each piece in a model of its own",
            )

    def on_observations(self, weights: Array) -> Matrix:
        """Weights on the noisy and exact rows, along the last axis, as weights on the observations themselves."""
        noisy, exact = np.split(weights, [self.whitened.seen.rows], axis=-1)
        return noisy @ self.whitened.to_seen + (exact * self.exact_scales) @ self.whitened.to_exact

    def named(self, piece: int, v: Array) -> dict[str, Array]:
        return self.problem.named(self.images[piece].view.point(v))
