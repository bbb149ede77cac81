"""What a parallelotope {c + V theta : |theta_i| <= 1} inside the set proves.

With J = V'A'AV and any diagonal L >= J, every estimate's error has, under a product prior, a second moment of at least

    B V (J + diag e(L))^-1 V'B'.

An observation of precision J is one of precision L plus independent noise, so this follows from the bound in one
dimension by Brown's identity and Stam's inequality. A radius comes from Fano's inequality for the uniform prior.
"""

import math

import numpy as np
import scipy.linalg as la
from scipy.special import entr, gammaln

from infsup.compiler.estimation.lower.hints import Rectangle
from infsup.compiler.estimation.lower.measures import FANO, PARALLELOTOPE, Bound, Measure, largest, prior_precision
from infsup.model.operators import Array

_FREE_PRECISION = 1e14  # stands for an edge of infinite length


def cube_bound(observed: Array, wanted: Array, measure: Measure) -> Bound:
    """`observed` is A V and `wanted` is B V."""
    if wanted.shape[1] == 1:
        segment = measure.segment(2 * float(np.linalg.norm(observed)))
        return segment._replace(value=segment.value * 2 * measure.length(wanted[:, 0]))
    errors = error_factor(observed, wanted)
    squares = np.square(errors).sum(axis=1)
    if measure.miss is not None:
        precisions = np.square(observed).sum(axis=0)
        order = np.argsort(-np.square(wanted).sum(axis=0) / (3 + precisions))
        heights = np.abs(np.diag(np.linalg.qr(wanted[:, order], mode="r")))
        diameter = 2 * math.sqrt(np.abs(wanted.T @ wanted).sum())
        return _radius(squares.sum(), diameter, heights, precisions[order[: heights.size]], measure)
    value = math.sqrt(squares.max() if measure.loss == "linf" else squares.sum())
    if measure.loss in ("l1", "nuclear"):
        functional = measure.steepest(errors[:, np.square(errors).sum(axis=0).argmax()])
        value = max(value, float(np.linalg.norm(functional @ errors)))
    if measure.loss == "l1" and not measure.is_complex:
        # An entry's error is at most its range, once the estimate is clipped, so E|e| >= E e^2 / range.
        value = max(value, float((squares / np.maximum(2 * np.abs(wanted).sum(axis=1), 1e-300)).sum()))
    return Bound(value, PARALLELOTOPE)


def rectangle_bound(rectangle: Rectangle, measure: Measure) -> Bound:
    observed, wanted = rectangle.observed, rectangle.wanted
    kept = np.isfinite(observed) & (rectangle.variances > 0) & (wanted > 0)
    with np.errstate(divide="ignore"):
        variances = np.minimum(rectangle.variances[kept], _FREE_PRECISION / observed[kept] ** 2)
    precisions, energies = variances * observed[kept] ** 2, variances * wanted[kept] ** 2
    risks = energies / (precisions + prior_precision(precisions))
    if not risks.size:
        return Bound(0.0, PARALLELOTOPE)
    order = np.argsort(-risks)
    edge = measure.segment(2 * math.sqrt(precisions[order[0]]))
    edge = edge._replace(value=edge.value * 2 * math.sqrt(energies[order[0]]) * measure.per_euclidean)
    whole = Bound(math.sqrt(risks.sum()) * measure.per_euclidean, PARALLELOTOPE)
    if measure.miss is not None:
        whole = _radius(risks.sum(), 2 * math.sqrt(energies.sum()), energies[order] ** 0.5, precisions[order], measure)
    return largest([whole, edge]) or Bound(0.0, PARALLELOTOPE)


def error_factor(observed: Array, wanted: Array) -> Array:
    """F, where F F' is the bound on the error's second moment, for the best L found."""
    J, gram = observed.T @ observed, wanted.T @ wanted
    best, levels = (-1.0, np.zeros(0)), np.abs(J).sum(axis=1)
    is_diagonal = levels.sum() <= 1.001 * np.trace(J)
    # The best L solves a max-cut relaxation, whose dual solution has a thin factor that power steps find.
    factor = np.cos(np.arange(len(J) * 8.0) ** 2).reshape(-1, 8)
    for rounds_left in range(0 if is_diagonal else 3, -1, -1):
        precisions = prior_precision(levels * (1 + 1e-9) + 1e-12 * np.diag(J).max())
        posterior = np.linalg.inv(J + np.diag(precisions))
        weighted = posterior @ gram
        best = max(best, (np.trace(weighted), precisions), key=lambda found: found[0])
        if not rounds_left:
            break
        prices = np.maximum((weighted * posterior).sum(axis=1), 0.0) / (2.2 + levels)
        lengths = np.sqrt(prices / (prices.max() or 1.0) + 1e-12)[:, None]
        for _ in range(8):
            factor = J @ factor
            reached = np.linalg.norm(factor, axis=1, keepdims=True) + 1e-100
            factor *= lengths / reached
        shape = (reached / lengths)[:, 0]
        levels = shape * np.linalg.eigvalsh(J / np.sqrt(np.outer(shape, shape)))[-1]
    # R'R = J + diag e, without squaring the condition number.
    R = np.linalg.qr(np.vstack([observed, np.diag(np.sqrt(best[1]))]), mode="r")
    return np.asarray(la.solve_triangular(R, wanted.T, trans="T", check_finite=False).T)


def _radius(mean_square: float, diameter: float, heights: Array, precisions: Array, measure: Measure) -> Bound:
    """`heights` are each edge's distance, in the target, from the span of those before it."""
    miss = measure.miss
    assert miss is not None
    # Projected on the parallelotope's image, an estimate errs by at most the radius, or rarely by the diameter.
    projected = math.sqrt(max(mean_square - miss * diameter**2, 0.0) / (1 - miss))
    # A ball holds at most its volume's share q of the first k edges, and (1 - miss) ln(1 / q) <= information + h(miss).
    k, volumes = np.arange(1, heights.size + 1), np.cumsum(np.log(2 * np.maximum(heights, 1e-300)))
    spare = volumes - k / 2 * math.log(math.pi) + gammaln(k / 2 + 1) - (entr(miss) + entr(1 - miss)) / (1 - miss)
    fano = max(
        scale * math.exp(((spare - np.cumsum(np.log1p(scale**2 * precisions / 3)) / 2 / (1 - miss)) / k).max())
        for scale in 0.25 ** np.arange(12)
    )
    return Bound(max(projected, fano) * measure.per_euclidean, PARALLELOTOPE if projected >= fano else FANO)
