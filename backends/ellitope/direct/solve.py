"""From a design to a starting point of the direct method, and from its result back to the design's coordinates."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from infsup.backends.conic import Array, dense
from infsup.backends.ellitope.design import Answer, Piece, compressed, fitted, nothing_to_estimate
from infsup.backends.ellitope.direct.dense import solve_upper
from infsup.backends.ellitope.direct.limits import Groups, Limits
from infsup.backends.ellitope.direct.matrices import MatrixEstimate, Part
from infsup.backends.ellitope.direct.path import FILL, follow, opening
from infsup.backends.ellitope.direct.schur import Stack
from infsup.backends.ellitope.direct.vertices import solve_segments
from infsup.backends.ellitope.forms import Block, Forms, Multipliers
from infsup.backends.ellitope.segments import is_segment
from infsup.backends.protocol import Settings, Status
from infsup.backends.threads import blas_threads


def solve(pieces: Sequence[Piece], settings: Settings) -> Answer:
    started, sets = time.monotonic(), [piece.forms for piece in pieces]
    blank = nothing_to_estimate(
        np.zeros((len(pieces[0].A), len(pieces[0].B))),
        [forms.zero_multipliers() for forms in sets],
        [np.zeros((forms.dimension, 1)) for forms in sets],
    )
    if not any(piece.B.any() for piece in pieces):
        return blank
    solid = [j for j, forms in enumerate(sets) if forms.dimension]  # the origin alone is in every piece
    with blas_threads(max(forms.dimension for forms in sets)), np.errstate(all="ignore"):
        try:
            if all(map(is_segment, sets)):
                return solve_segments(pieces, settings, started)
            answer = _solve([pieces[j] for j in solid], settings, started)
        except np.linalg.LinAlgError:
            return replace(blank, status=Status.FAILED, objective=np.inf)
    multipliers, priors = list(blank.multipliers), list(blank.priors)
    for j, own, prior in zip(solid, answer.multipliers, answer.priors, strict=True):
        multipliers[j], priors[j] = own, prior
    return replace(answer, multipliers=tuple(multipliers), priors=tuple(priors))


def _solve(pieces: Sequence[Piece], settings: Settings, started: float) -> Answer:
    limits = Limits.start([_groups(piece.forms) for piece in pieces])
    interior = limits.multipliers()
    bases = [_round_basis(piece.forms, own) for piece, own in zip(pieces, interior, strict=True)]
    rounded, expand = compressed([_in_basis(*pair) for pair in zip(pieces, bases, strict=True)], graded=True)

    parts, V, column = [], [], 0
    for piece, own, section in zip(rounded, interior, limits.layout.sections, strict=True):
        n = piece.forms.dimension
        parts.append(Part(piece, Stack(piece.forms), slice(column, column + n), own))
        V.append(np.eye(n) * np.sqrt(FILL / (piece.forms.traces(np.eye(n)) / limits.t[section.groups]).max()))
        column += n
    # A risk near 1 keeps everything within the range of single precision.
    unit = np.sqrt(MatrixEstimate(parts, V, []).risk)
    parts = [part._replace(piece=part.piece._replace(B=part.piece.B / unit)) for part in parts]
    estimate = MatrixEstimate(parts, V, [])
    biases = [estimate.weights.D[:, part.columns] / factor[0, 0] for part, factor in zip(parts, V, strict=True)]
    mu, limits = opening(limits, estimate, max(np.linalg.eigvalsh(D.T @ D)[-1] for D in biases))
    estimate.Z = [mu * np.eye(len(factor)) for factor in V]

    answer = follow(estimate, limits, settings, started)
    traces = [piece.forms.traces(prior.V) for piece, prior in zip(rounded, answer.priors, strict=True)]
    priors = fitted([piece.forms.budgets for piece in pieces], traces, answer.priors)
    priors = tuple(prior._replace(V=basis @ prior.V) for basis, prior in zip(bases, priors, strict=True))
    multipliers = tuple(own.times(unit**2) for own in answer.multipliers)
    return Answer(
        answer.status, expand(answer.H) * unit, multipliers, priors, answer.objective * unit**2, answer.iterations
    )


def _groups(forms: Forms) -> Groups:
    sizes = np.concatenate([np.bincount(forms.groups), [block.width for block in forms.blocks]])
    return Groups(sizes.clip(1, forms.dimension), tuple(block.height for block in forms.blocks), forms.budgets)


def _round_basis(forms: Forms, multipliers: Multipliers) -> Array:
    """The coordinates where S is the identity, for multipliers whose matrices are multiples of the identity."""
    rows = [np.sqrt(multipliers.scalars[forms.groups, None]) * dense(forms.rows)]
    rows += [np.sqrt(M[0, 0]) * dense(b.entries) for b, M in zip(forms.blocks, multipliers.matrices, strict=True)]
    R = np.asarray(np.linalg.qr(np.vstack(rows), mode="r"))
    if len(R) < forms.dimension or not (np.isfinite(R).all() and R.diagonal().all()):
        raise np.linalg.LinAlgError("the set is unbounded")
    return solve_upper(R, np.eye(len(R)))


def _in_basis(piece: Piece, basis: Array) -> Piece:
    blocks = tuple(Block(block.entries @ basis, block.height) for block in piece.forms.blocks)
    return Piece(piece.A @ basis, piece.B @ basis, replace(piece.forms, rows=piece.forms.rows @ basis, blocks=blocks))
