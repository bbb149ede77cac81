"""An interior-point method for tall fits with few unknowns:  minimise  |R x + s|^2 / 2 + c'x + sum_i phi_i(K x + k).

Each phi is an absolute value, or else the constraint that its argument is at most zero. A step costs one weighted
Gram matrix of K. The iterates tend to the middle of the set of minimisers, so the rows that vanish at the end vanish
on all of that set. Holding them at zero gives the exact minimiser, and the directions that remain flat are its ties.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg as la

from infsup.backends.conic import Array, dense
from infsup.backends.fitting.curvature import factorise
from infsup.backends.fitting.face import Equalities
from infsup.backends.fitting.losses import Squares
from infsup.backends.fitting.penalties import Box, RowNorms
from infsup.backends.fitting.proximal import ProximalProgram
from infsup.backends.fitting.terms import Solution, counted
from infsup.backends.protocol import Settings

_NEAR, _EXACT = 1e-7, 1e-12  # a row is judged by how it moves between these two gaps
_ROUNDING = 1e-11


def is_piecewise(program: ProximalProgram) -> bool:
    functions = [term.function for term in program.terms]
    return all(isinstance(function, Squares | RowNorms | Box) and function.width == 1 for function in functions)


@dataclass(frozen=True, eq=False)
class _Program:
    """The first `kinks` rows of K are in absolute values, and the rest are constraints."""

    R: Array
    s: Array
    c: Array
    K: Array
    k: Array
    kinks: int

    def value(self, x: Array) -> float:
        losses = np.square(self.R @ x + self.s).sum() / 2 + np.abs(self.K @ x + self.k)[: self.kinks].sum()
        return float(losses + self.c @ x)

    def along(self, origin: Array, basis: Array) -> "_Program":
        R, c, K = (_product(rows, basis) for rows in (self.R, self.c, self.K))
        return _Program(R, self.R @ origin + self.s, c, K, self.K @ origin + self.k, self.kinks)


def _product(rows: Array, basis: Array) -> Array:
    """What cancels must be zero, or it would be scaled up into something."""
    product = rows @ basis
    return np.where(np.abs(product) > 1e-14 * np.abs(rows) @ np.abs(basis), product, 0.0)


def interior_point(program: ProximalProgram, settings: Settings) -> Solution | None:
    """The shortest minimiser, or `None` if the method does not find one, as where there is none."""
    whole, E, e = _stacked(program)
    scales = _scales(whole)
    rows = _unit_rows(E * scales, e)
    equalities = Equalities(rows[0])
    origin, basis = scales * equalities.solve(-rows[1]), scales[:, None] * equalities.null
    if (np.abs(E @ origin + e) > _ROUNDING * (np.abs(E) @ np.abs(origin) + np.abs(e).max(initial=0.0))).any():
        return None
    offset = float(whole.c @ origin)
    found = _minimised(whole.along(origin, basis) if e.size else whole, program.floor, settings)
    if found is None:
        return None
    x, ties, is_held, lower, count = found
    x, ties = (origin + basis @ x, basis @ ties) if e.size else (x, ties)
    if ties.size:
        ties, signs = np.linalg.qr(ties)[0], np.sign(whole.K @ x + whole.k)
        tied = whole.along(x, ties)
        is_moved = ~is_held & tied.K.any(axis=1)
        K, k = -(signs[:, None] * tied.K)[is_moved], -(signs * tied.k)[is_moved]
        nearest = _Program(np.eye(ties.shape[1]), x @ ties, np.zeros(ties.shape[1]), K, k, 0)
        if (move := _minimised(nearest, 1e-4 * float(x @ x) or 1.0, settings)) is None:
            return None
        x = x + ties @ move[0]
    # A variable that sits alone on a kink or a bound is put there exactly.
    rounding = _ROUNDING * np.abs(x / scales).max(initial=1e-3) * np.abs(whole.K) @ scales
    is_tight = np.abs(whole.K @ x + whole.k) <= rounding
    K, k = np.vstack([whole.K[is_tight], E]), np.concatenate([whole.k[is_tight], e])
    lone = np.flatnonzero(np.count_nonzero(K, axis=1) == 1)
    x[K[lone].nonzero()[1]] = 0.0 - k[lone] / K[lone].sum(axis=1)
    value = whole.value(x)
    gap = abs(value - lower - offset) / max(abs(value), program.floor)
    if not (gap <= _NEAR and (whole.K @ x + whole.k <= rounding)[whole.kinks :].all()):
        return None
    is_free = not (whole.kinks or is_tight.any() or ties.size)
    return Solution(x, gap, count, not ties.size, basis=basis if is_free else None)


def _stacked(program: ProximalProgram) -> tuple[_Program, Array, Array]:
    """The program without its equalities, and their matrix and constant."""
    squares, kinks, bounds, equal = ([np.zeros((0, program.linear.size + 1))] for _ in range(4))
    for term in program.terms:
        function, rows = term.function, np.column_stack([dense(term.matrix()), term.offset])
        last = np.eye(1, rows.shape[1], rows.shape[1] - 1)
        if isinstance(function, Squares):
            squares.append(np.sqrt(function.weights)[:, None] * (rows - function.targets[:, None] * last))
        elif isinstance(function, RowNorms):
            kinks.append(function.weights[:, None] * rows)
        elif np.all(function.lower == function.upper):
            equal.append(rows)
        else:
            for sign, bound in ((1, function.upper), (-1, function.lower)):
                bounds += [sign * (rows - np.reshape(bound, (-1, 1)) * last)] if np.isfinite(bound).all() else []
    R, K, G, E = map(np.vstack, (squares, kinks, bounds, equal))
    K = K[K.any(axis=1)]
    both = np.vstack([K, G])
    return _Program(R[:, :-1], R[:, -1], program.linear, both[:, :-1], both[:, -1], len(K)), E[:, :-1], E[:, -1]


def _size(program: _Program) -> float:
    return program.value(np.zeros(program.c.size)) or 1.0


def _objective_rows(program: _Program) -> list[Array]:
    """Scaled so that a move with an image of length 1 changes the objective by about its own size."""
    size = _size(program)
    return [program.R / size**0.5, program.K[: program.kinks] * (program.kinks**0.5 / size)]


def _scales(program: _Program) -> Array:
    squares = sum(np.einsum("ij,ij->j", rows, rows) for rows in _objective_rows(program))
    return np.asarray(1 / np.sqrt(np.where(squares > 0, squares, np.max(squares, initial=0.0) or 1.0)))


def _unit_rows(K: Array, k: Array) -> tuple[Array, Array]:
    lengths = np.linalg.norm(K, axis=1)
    lengths[lengths == 0] = 1.0
    return K / lengths[:, None], k / lengths


def _minimised(program: _Program, floor: float, settings: Settings) -> tuple[Array, Array, Array, float, int] | None:
    """A minimiser, its flat directions, the rows that are zero, a bound from below, and the iterations."""
    kinks, size, scales = program.kinks, _size(program), _scales(program)
    bounds = _unit_rows(program.K[kinks:] * scales, program.k[kinks:])[0] / scales
    spread = factorise(lambda: [*_objective_rows(program), bounds], scales.size)
    if _product(program.c, spread.null).any():
        return None
    white = program.along(np.zeros(scales.size), spread.factor)
    G, g = _unit_rows(white.K[kinks:], white.k[kinks:])
    K, k = np.vstack([white.K[:kinks] / size, G]), np.concatenate([white.k[:kinks] / size, g])
    R = np.linalg.qr(np.column_stack([white.R, white.s]), "r") / size**0.5
    white = _Program(R[:, :-1], R[:, -1], white.c / size, K, k, kinks)
    if (found := _path(white, floor / size, settings)) is None:
        return None
    z, is_held, lower, count = found
    G, g = _unit_rows(K[is_held], k[is_held])
    held = Equalities(G)
    z = z - held.solve(G @ z + g)
    if (np.abs(G @ z + g) > _ROUNDING * max(np.abs(g).max(initial=0.0), np.abs(z).max(), 1e-9)).any():
        return None
    slopes = white.c + white.R.T @ (white.R @ z + white.s) + (np.sign(K @ z + k) * ~is_held)[:kinks] @ K[:kinks]
    _, values, turn = np.linalg.svd(white.R @ held.null)
    values = values[values > _ROUNDING * np.abs(white.R).max(initial=0.0)]
    curved, flat = np.hsplit(held.null @ turn.T, [values.size])
    z = z - curved @ (slopes @ curved / values**2)
    return spread.factor @ z, np.hstack([spread.factor @ flat, spread.null]), is_held, lower * size, count


def _path(program: _Program, floor: float, settings: Settings) -> tuple[Array, Array, float, int] | None:
    """Mehrotra's method. A row is its `parts`, negative and positive, and its multiplier has `room` below and above."""
    R, K, k, kinks = program.R, program.K, program.k, program.kinks
    rows, H, z = k.size, R.T @ R, np.zeros(program.c.size)
    owners, signs = np.r_[:rows, :kinks], np.repeat([-1.0, 1.0], [rows, kinks])
    share = 1 / max(rows, 1)
    parts = np.where(owners < kinks, np.maximum(signs * k[owners], 0) + share, np.maximum(np.abs(k), 1)[owners])
    room = np.where(owners < kinks, 1.0, share / parts)
    mark = parts / room, 1.0

    def by_row(values: Array) -> Array:
        return np.bincount(owners, values, rows)

    for count in counted(settings, 100):
        y, arguments, misfit = room[:rows] - (np.arange(rows) < kinks), K @ z + k, R @ z + program.s
        slope, miss = program.c + R.T @ misfit + y @ K, arguments - by_row(signs * parts)
        tangent, total = misfit @ misfit / 2 + program.c @ z + y @ arguments, float(parts @ room)
        scale, drift = max(abs(tangent), floor), np.linalg.norm(slope) * (1 + np.linalg.norm(z))
        if not np.isfinite(total + drift):
            return None
        if total <= _EXACT * scale and (rows or count > 1):
            is_left = parts / room > mark[0] * np.sqrt(mark[1] / max(total, 1e-300))
            return z, by_row(is_left) == 0, float(tangent - drift), count
        if total > _NEAR * scale:
            mark = parts / room, total
        weights = 1 / by_row(parts / room)
        root = np.sqrt(weights)[:, None] * K
        gram = H + root.T @ root
        factor, failure = la.lapack.dpotrf(gram + np.diag(1e-14 * np.diag(gram)))
        if failure or not z.size:
            return None
        wanted = -parts * room
        for is_predictor in (True, False):
            pull = miss - by_row(signs * wanted / room)
            step = la.lapack.dpotrs(factor, -slope - (weights * pull) @ K)[0]
            room_step = -signs * (weights * (K @ step + pull))[owners]
            parts_step = (wanted - parts * room_step) / room
            length = 0.995 / float(np.max(-np.r_[room_step / room, parts_step / parts], initial=0.995))
            if is_predictor and rows:
                reached = (parts + length * parts_step) @ (room + length * room_step)
                wanted += (reached / total) ** 3 * total / parts.size - length * parts_step * room_step
        z, parts, room = z + length * step, parts + length * parts_step, room + length * room_step
    return None
