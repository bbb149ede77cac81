"""The direct method for a separable design: the same equations, entry by entry, with a sparse Schur complement."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from infsup.backends.conic import Array
from infsup.backends.ellitope.budgets import support
from infsup.backends.ellitope.design import Answer, Diagonals, fitted, nothing_to_estimate
from infsup.backends.ellitope.direct.dense import cholesky_solve, nudged_cholesky
from infsup.backends.ellitope.direct.limits import Groups, Limits, Reply
from infsup.backends.ellitope.direct.path import FILL, Lower, Upper, follow, opening
from infsup.backends.ellitope.direct.repair import plus, repair_direction
from infsup.backends.ellitope.direct.steps import positivity
from infsup.backends.ellitope.forms import Multipliers, zero_multipliers
from infsup.backends.protocol import Settings, Status
from infsup.backends.threads import blas_threads

_FEW_GROUPS = 200


def solve(design: Diagonals, settings: Settings) -> Answer:
    started, n = time.monotonic(), design.a.size
    zeros = zero_multipliers(design.forms.shape[0], (), design.budgets)
    blank = nothing_to_estimate(np.zeros(n), [zeros], [np.zeros(n)])
    if not design.b.any():
        return blank
    with blas_threads(0), np.errstate(all="ignore"):
        try:
            answer = follow(*_start(design), settings, started)
        except np.linalg.LinAlgError:
            return replace(blank, status=Status.FAILED, objective=np.inf)
    return replace(answer, priors=fitted([design.budgets], [design.forms @ answer.priors[0].V ** 2], answer.priors))


def _start(design: Diagonals) -> tuple[DiagonalEstimate, Limits]:
    limits = Limits.start([Groups(np.diff(design.forms.indptr).clip(1), (), design.budgets)])
    interior = limits.multipliers()[0]
    forms = interior.scalars @ design.forms
    q = FILL / (forms * (design.forms @ (1 / forms) / limits.t).max())
    estimate = DiagonalEstimate(design, interior, q, q, design.a * design.b * q / (1 + design.a**2 * q))
    mu, limits = opening(limits, estimate, ((design.b - estimate.h * design.a) ** 2 / forms).max())
    return replace(estimate, z=mu / q), limits


class DiagonalMove(NamedTuple):
    dq: Array
    dz: Array
    dh: Array


@dataclass(frozen=True, eq=False)
class DiagonalEstimate:
    design: Diagonals
    interior: Multipliers
    q: Array
    z: Array
    h: Array

    @property
    def degree(self) -> int:
        return self.q.size

    @cached_property
    def risk(self) -> float:
        return self.design.bayes_risk(self.q)

    @cached_property
    def traces(self) -> Array:
        return np.asarray(self.design.forms @ self.q)

    def product(self, move: DiagonalMove | None = None, step: float = 0.0) -> float:
        return float(self.q @ self.z if move is None else (self.q + step * move.dq) @ (self.z + step * move.dz))

    def newton(
        self, limits: Limits, mu: float
    ) -> Callable[[Array, float, DiagonalMove | None], tuple[DiagonalMove, Reply]]:
        a, b, S, q, z = self.design.a, self.design.b, self.design.forms, self.q, self.z
        d, gain = b - self.h * a, a / (1 + a * a * q)
        kernel = 1 / (2 * d * d * a * gain + z / q)
        inverse, excess = _schur_inverse(S, kernel, limits), d * d - limits.pair.x @ S

        def solve(room: Array, target: float, predicted: DiagonalMove | None) -> tuple[DiagonalMove, Reply]:
            lag, aim, top = gain * q * b - self.h, target / q, excess
            if predicted is not None:
                dd = -a * predicted.dh
                lag, aim, top = lag + gain * dd * predicted.dq, aim - predicted.dq * predicted.dz / q, top + dd * dd
            top = top + aim - 2 * d * a * lag
            change = inverse(S @ (kernel * top) - room)
            dq = kernel * (top - change @ S)
            return DiagonalMove(dq, aim - z - z * dq / q, lag + gain * d * dq), Reply(change, change, S @ dq)

        return solve

    def tests(self, move: DiagonalMove) -> list[Callable[[float], bool]]:
        return [positivity(self.q, move.dq), positivity(self.z, move.dz)]

    def moved(self, move: DiagonalMove, step: float) -> DiagonalEstimate:
        return replace(self, q=self.q + step * move.dq, z=self.z + step * move.dz, h=self.h + step * move.dh)

    def bracket(self, limits: Limits) -> tuple[Lower, Upper]:
        design, (prior,), (multipliers,) = self.design, limits.priors([np.sqrt(self.q)]), limits.multipliers()
        direction = repair_direction(design.budgets, multipliers, self.interior)
        missing = (design.b - self.h * design.a) ** 2 - multipliers.scalars @ design.forms
        ratios = missing / (direction.scalars @ design.forms)

        def upper(kept: Array) -> Upper:
            """Multipliers grow to cover the bias of the `kept` weights; then each weight shrinks to fit them."""
            own = plus(multipliers, ratios.max(initial=0.0, where=kept), direction)
            needed = (np.abs(design.b) - np.sqrt(own.scalars @ design.forms)).clip(0) / np.abs(design.a)
            h = np.sign(design.a) * np.sign(design.b) * np.where(kept, np.fmin(needed, np.abs(self.h)), needed)
            return Upper(support(design.budgets, own.scalars, own.cones) + h @ h, h, (own,))

        candidates = upper(np.ones(ratios.size, bool)), upper(np.abs(design.a * self.h) <= 1e-3 * np.abs(design.b))
        return Lower(design.dual_bound(prior), (prior,)), min(candidates, key=lambda bound: bound.value)


def _schur_inverse(S: sp.csr_array, kernel: Array, limits: Limits) -> Callable[[Array], Array]:
    """Of S diag(kernel) S' + C."""
    complement = sp.csr_array((S.data * kernel[S.indices], S.indices, S.indptr), S.shape) @ S.T
    if S.shape[0] <= _FEW_GROUPS:
        factor = nudged_cholesky(complement.toarray() + limits.compliance())
        return lambda vector: cholesky_solve(factor, vector)

    from scipy.sparse.linalg import splu

    diagonal, downdates, within, block = limits.response
    places = np.repeat(within, within.size), np.tile(within, within.size)
    diagonal = diagonal + limits.pair.y / limits.pair.x + 1e-15 * complement.diagonal()
    complement = complement + sp.diags_array(diagonal) + sp.csr_array((block.ravel(), places), complement.shape)
    # Groups that meet many others go last, where they cause no fill.
    order = np.argsort(np.diff(complement.indptr), kind="stable")
    back = np.argsort(order, kind="stable")
    try:
        factors = splu(complement[order][:, order].T, "NATURAL", 0.0, 1, 1, {"SymmetricMode": True})
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error

    def sparse_inverse(right: Array) -> Array:
        return np.asarray(factors.solve(right[order])[back])

    images = sparse_inverse(downdates)
    core = np.linalg.inv(np.eye(images.shape[1]) - downdates.T @ images)
    return lambda vector: np.asarray(sparse_inverse(vector) + images @ (core @ (vector @ images)))
