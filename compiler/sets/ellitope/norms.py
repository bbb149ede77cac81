"""Atoms that are powers of a norm of something affine, however the user nested them."""

from typing import NamedTuple

import numpy as np

from infsup.compiler.sets.ellitope.rows import Rows
from infsup.model.affine import Affine, Space
from infsup.model.atoms import Atom, Norm, NuclearNorm, SpectralNorm, SumSquares

SPECTRAL = -1.0  # stands for `p`


class Power(NamedTuple):
    """Each entry of the atom takes `width` rows of the argument, in runs of `run`.

    Its value is the p-norm of the runs' Euclidean lengths, to the power `exponent`. One run has p = 2.
    """

    argument: Affine
    width: int
    run: int
    p: float
    exponent: float
    height: int = 0  # nonzero where the atom only exceeds this; if positive, it is a nuclear norm of so many rows


def as_power(atom: Atom) -> Power | None:
    argument = atom.argument
    if isinstance(atom, SpectralNorm):
        return Power(argument, argument.rows, argument.rows, SPECTRAL, 1)
    if isinstance(atom, NuclearNorm):
        if _is_complex(probed(argument)):  # it has each singular value twice
            return Power(argument.scaled(np.sqrt(2.0)), argument.rows, argument.rows, 2, 1, -1)
        return Power(argument, argument.rows, argument.rows, 2, 1, argument.shape[0] * (min(argument.shape) > 1))
    if not isinstance(atom, Norm | SumSquares):
        return None
    width = argument.shape[1]
    p, exponent = (atom.p, 1) if isinstance(atom, Norm) else (2, 2)
    if not any(variable.atom for variable in argument.terms):
        return Power(argument, width, width, 2, exponent) if p == 2 or width == 1 else Power(argument, width, 1, p, 1)

    variable, *others = argument.terms
    inner = as_power(variable.atom) if variable.atom and not others and not argument.constant.any() else None
    if inner is None or (inner.p != 2 and width > 1):
        return None
    picks = Rows.of([argument], Space([variable]))
    if picks.counts.max(initial=0) > 1 or (picks.values < 0).any():
        return None
    entries, factors = np.zeros(len(picks), np.intp), np.zeros(len(picks))
    entries[picks.row], factors[picks.row] = picks.column, picks.values ** (1 / inner.exponent)
    if not (np.array_equal(entries, np.arange(variable.size)) and (factors == 1).all()):
        rows = entries[:, None] * inner.width + np.arange(inner.width)
        moved = inner.argument.flat().take(rows).scaled(np.repeat(factors, inner.width))
        inner = inner._replace(argument=moved.reshaped(inner.argument.shape) if inner.p == SPECTRAL else moved)
    if width == 1:
        return inner._replace(exponent=inner.exponent * exponent)
    p, total = p * inner.exponent, width * inner.width
    return Power(
        inner.argument, total, total if p == 2 else inner.width, p, inner.exponent * exponent, -abs(inner.height)
    )


def probed(matrix: Affine) -> list[np.ndarray]:
    """The constant, and each term at a point without structure: what these share, every value has."""
    terms = [term.apply(np.cos(np.arange(1.0, variable.size + 1) ** 2)) for variable, term in matrix.terms.items()]
    return [values.reshape(matrix.shape) for values in (matrix.constant, *terms)]


def is_symmetric(matrix: Affine) -> bool:
    return all(np.array_equal(values, values.T) for values in probed(matrix))


def _is_complex(samples: list[np.ndarray]) -> bool:
    p, q = (side // 2 for side in samples[0].shape)
    return all(np.array_equal(M[:p, :q], M[p:, q:]) and np.array_equal(M[p:, :q], -M[:p, q:]) for M in samples)
