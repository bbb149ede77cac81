"""The polyhedral estimate, under Gaussian or sub-Gaussian noise of known covariance.

Take J unit vectors u_j, the contrasts, and a threshold k that their noise stays within with the stated confidence.
The true signal then fits the data within k, and so does the recovered one. Half their difference is some z in
(X - X) / 2 with every |u_j'A z| <= k, so the error is at most twice the largest loss of B z over such z.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from infsup.compiler.estimation.lower import Hints, lower_bound
from infsup.compiler.estimation.polyhedral.contrasts import Contrasts
from infsup.compiler.estimation.polyhedral.entrywise import Entrywise
from infsup.compiler.estimation.polyhedral.spectral import Spectral
from infsup.compiler.estimation.scene import Scene
from infsup.compiler.plan import Plan
from infsup.compiler.schemes.whitening import known_noise
from infsup.compiler.solve import Solve
from infsup.model.errors import ModelError, SolveError
from infsup.model.problem import Problem
from infsup.model.targets import Estimate
from infsup.runtime.data import Channel
from infsup.runtime.polyhedral import PolyhedralEstimator, RecoverySet
from infsup.runtime.procedure import Deferred
from infsup.runtime.wording import percent

_DEFAULT_CONFIDENCE = 0.95
_RECOVERY_SLACK = 1 + 1e-6  # for the tolerance within which a recovered signal counts as allowed
_RECOVERY_FLOOR = 1e-7


def plans(problem: Problem, target: Estimate) -> list[Plan]:
    if target.weights is not None:
        raise ModelError("a polyhedral estimate has no weights", target.span, "drop `weights` or `method`")
    for observation in problem.observations:
        if known_noise(observation) is None:
            cause = f"a polyhedral estimate needs (sub-)Gaussian noise of known size, and `{observation.name}` lacks it"
            raise ModelError(cause, target.span, 'use `method = "linear"`')
    notes: tuple[str, ...] = ()
    if target.confidence is None:
        notes = (f"A polyhedral estimate bounds a radius, so `confidence` is taken as {percent(_DEFAULT_CONFIDENCE)}.",)
        target = replace(target, confidence=_DEFAULT_CONFIDENCE)
    scene = Scene.of(problem, target.expression)
    entrywise, rows = Entrywise.of(scene, target), target.expression.rows
    structure: tuple[str, ...] = (scene.describe(), "one contrast is designed for each entry of the target")
    alone = Plan("polyhedral", structure, partial(_design, entrywise, None, notes), entrywise.size, rows, rank=1)
    spectral = None if target.loss == "linf" or rows == 1 else Spectral.of(scene, target)
    if spectral is None:
        return [alone]
    structure = (*structure, "contrasts are also designed together on an ellitope, and the smaller radius is kept")
    return [Plan("polyhedral", structure, partial(_design, entrywise, spectral, notes), spectral.size), alone]


def _design(
    entrywise: Entrywise, spectral: Spectral | None, notes: tuple[str, ...], solve: Solve
) -> PolyhedralEstimator:
    scene, target = entrywise.scene, entrywise.target
    try:
        best = entrywise.design(solve)
    except SolveError:
        scene.require_identified(target.span)
        raise
    if spectral and spectral.floor < best.radius:
        best = min(best, spectral.design(solve), key=lambda found: found.radius)
    return _estimator(scene, target, best, notes)


def _estimator(scene: Scene, target: Estimate, found: Contrasts, notes: tuple[str, ...]) -> PolyhedralEstimator:
    rows, exact = target.expression.rows, scene.whitened.exact.rows
    kept = sp.block_diag([sp.eye_array(rows), sp.csr_array(found.vectors), sp.eye_array(exact)], "csr")
    sets = tuple(
        RecoverySet(system.G, system.b, system.product.cones, (kept @ image.matrix).tocsr(), kept @ image.origin)
        for image in scene.images
        for system in [image.view.system]
    )
    # However well the data fix the target, it is recovered only to a share of how far it moves on the set.
    moves = np.max([abs(image.matrix[:rows]).sum(axis=1) for image in scene.images], axis=0)
    finest = _RECOVERY_FLOOR * float(np.linalg.norm(moves, {"l2": 2, "linf": np.inf}.get(target.loss, 1)))
    return PolyhedralEstimator(
        method="polyhedral",
        channels=tuple(map(Channel.of, scene.problem.observations)),
        notes=notes,
        shape=target.expression.shape,
        is_complex=target.expression.is_complex,
        loss=target.loss,
        confidence=target.confidence,
        statistics=scene.on_observations(kept[rows:, rows:].toarray()),
        reference=(kept @ scene.reference)[rows:],
        contrasts=len(found.vectors),
        threshold=found.threshold,
        sets=sets,
        constant=scene.reference[scene.wanted],
        risk=max(found.radius * _RECOVERY_SLACK, finest) + 1e-15 * float(np.abs(scene.reference[scene.wanted]).sum()),
        solver_gap=found.gap if found.radius > finest else 0.0,
        leak=found.leak,
        bound=Deferred(partial(lower_bound, scene.problem, target, Hints())),
    )
