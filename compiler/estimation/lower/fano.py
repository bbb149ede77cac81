"""Fano's inequality: among M equally likely signals that the data tell I nats about, a guess that is right with chance
q by luck is right with a chance p for which  kl(p, q) <= I."""

import math

import numpy as np
import scipy.sparse as sp
from scipy.special import bdtr, rel_entr

from infsup.compiler.estimation.lower.measures import FANO, Bound, Measure
from infsup.compiler.estimation.lower.reach import reaches
from infsup.compiler.estimation.scene import Scene
from infsup.model.affine import Space
from infsup.model.operators import Array

_GRAM_WORK = 2e9


def sparse_bound(scene: Scene, piece: int, measure: Measure) -> list[Bound]:
    """Signals with s spikes, one in each of s blocks of coordinates: the averages of s points on the axes.

    If the axes' images in the target are orthogonal and a spike's has length a, each block's Bayes risk is at least
    a^2 times the chance of guessing its spike wrong, and each wrong guess costs a squared error of a^2 / 2.
    """
    view, space = scene.images[piece].view, Space(signal.variable for signal in scene.problem.signals)
    base = np.zeros(space.size)
    if (found := reaches(view.piece, space, base)) is None or not found.lengths.any():
        base = space.vector(view.point(view.system.inside))
        found = reaches(view.piece, space, base)
    if found is None:
        return []
    B, A, exact = (
        sp.csc_array(space.matrix(part)) for part in (scene.target, scene.whitened.seen, scene.whitened.exact)
    )
    norms = _lengths(B)
    reach = np.where((_lengths(exact) == 0) & (norms > 0), found.lengths, 0.0)
    order = np.argsort(-np.abs(reach).max(axis=0) * norms)[: np.count_nonzero(reach.any(axis=0))]
    if order.size < 2 or np.square(np.bincount(B.indices) * 1.0).sum() > _GRAM_WORK:
        return []
    directions = B[:, order] @ sp.diags_array(1 / norms[order])
    orthogonality = 2 - abs(directions.T @ directions).sum(axis=1).max()  # below the least eigenvalue, by Gershgorin
    if orthogonality <= 0:
        return []
    # Where the base is allowed, spikes may be shorter, so all are cut to one length in the target.
    best, noisy, gains = (0.0, 0, 0, 0.0), A.shape[0], (_lengths(A)[order] / norms[order]) ** 2
    heights = np.abs(reach[:, order]) * norms[order]
    for count in np.unique(np.geomspace(2, order.size, 12).round().astype(int)):
        for signs, usable in ((1, heights.max(axis=0)[:count]), (2, heights.min(axis=0)[:count])):
            spread = 1.0 if found.holds_base else (usable.max() / max(usable.min(), 1e-300)) ** 2
            for blocks in np.unique(np.geomspace(1, max(signs * count // 4, 1), 14).round().astype(int)):
                used = count // blocks * blocks
                gain = gains[:count].sum() / used * spread
                if usable.min() > best[0] * math.sqrt(blocks) and gain < np.inf:
                    longest = min(usable.min() / blocks, math.sqrt(2 * math.log(2 * count) / max(gain, 1e-300)) * 8)
                    spikes = longest * 0.9 ** np.arange(50)
                    information = noisy / 2 * np.log1p(blocks * gain * spikes**2 / max(noisy, 1))
                    values = spikes * _blocks_lost(blocks, signs * used // blocks, information, measure.miss) ** 0.5
                    if values.max() > best[0]:
                        best = (values.max(), blocks, count, spikes[values.argmax()])
    value, blocks, count, spike = best
    if not value:
        return []
    # One signal of the family. Without the base, the family shrinks towards its own mean.
    longer = reach[np.abs(reach).argmax(axis=0), np.arange(space.size)]
    point, chosen = base.copy(), order[:blocks]
    if found.holds_base:
        point[chosen] += np.sign(longer[chosen]) * spike / norms[chosen]
    else:
        point[chosen] += longer[chosen] / blocks
    hardest = (scene.problem.named(space.point(point)),)
    return [Bound(value * math.sqrt(orthogonality) * measure.per_euclidean, FANO, hardest)]


def packing_bound(observed: Array, wanted: Array, measure: Measure) -> tuple[float, Array]:
    """From signals with these whitened means and targets, one a row. Returns the bound and the rows that prove it."""
    order, gaps = [0], [np.inf]
    nearest = np.linalg.norm(wanted - wanted[0], axis=1)
    while nearest.max() > 0:
        order.append(int(nearest.argmax()))
        gaps.append(nearest.max())
        nearest = np.minimum(nearest, np.linalg.norm(wanted - wanted[order[-1]], axis=1))
    means, counts = observed[order] - observed[0], np.arange(1, len(order) + 1)
    spreads = np.cumsum(np.square(means).sum(axis=1)) / counts - np.square(np.cumsum(means, 0)).sum(axis=1) / counts**2
    rank = max(means.shape[1], 1)
    wrong = _least_error(counts, rank / 2 * np.log1p(np.maximum(spreads, 0) / rank))
    values = (np.sqrt(wrong) if measure.miss is None else wrong > measure.miss) * np.array([0.0, *gaps[1:]]) / 2
    return float(values.max()) * measure.per_euclidean, np.array(order[: values.argmax() + 1])


def _blocks_lost(blocks: int, choices: int, information: Array, miss: float | None) -> Array:
    """The squared risk in units of a squared spike."""
    if miss is None:
        return blocks * _least_error(np.array(choices), information / blocks)
    luck = bdtr(np.arange(blocks), blocks, 1 - 1 / choices)  # of guessing all but so many blocks
    needed = np.where(luck < 1 - miss, _divergence(1 - miss, np.maximum(luck, 1e-300)), 0.0)
    return np.asarray(np.searchsorted(-needed, -information) / 2)


def _least_error(choices: Array, information: Array) -> Array:
    luck = 1 / choices
    low, high = luck + 0 * information, np.ones_like(information)
    for _ in range(14):
        middle = (low + high) / 2
        is_possible = _divergence(middle, luck) <= information
        low, high = np.where(is_possible, middle, low), np.where(is_possible, high, middle)
    return np.asarray(1 - high)


def _divergence(p: Array | float, q: Array) -> Array:
    return np.asarray(rel_entr(p, q) + rel_entr(1 - p, 1 - q))


def _lengths(matrix: sp.csc_array) -> Array:
    return np.asarray(np.sqrt(matrix.power(2).T @ np.ones(matrix.shape[0])))
