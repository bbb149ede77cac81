"""Standard errors: the roots of the diagonal of the inverse Fisher information, within what equalities allow."""

from dataclasses import replace

import numpy as np

from infsup.backends.fitting.curvature import factorise, roots
from infsup.backends.fitting.losses import NegativeLog
from infsup.backends.fitting.terms import SmoothProgram
from infsup.model.affine import Space
from infsup.model.operators import Array, from_coordinates
from infsup.model.problem import Signal


def standard_errors(
    signals: tuple[Signal, ...], program: SmoothProgram, x: Array, basis: Array | None
) -> dict[str, Array] | None:
    """`None` where the information is singular."""
    # A loss's Hessian is the information once the data equal their mean, and only one loss's depends on them.
    terms = tuple(
        replace(term, function=replace(term.function, targets=term.at(x)))
        if isinstance(term.function, NegativeLog)
        else term
        for term in program.terms
    )
    expected = replace(program, terms=terms).in_strips()
    if basis is None:
        curvature = factorise(lambda: roots(expected, x), x.size)
        factor = curvature.factor
    else:
        curvature = factorise(lambda: (root @ basis for root in roots(expected, x)), basis.shape[1])
        factor = basis @ curvature.factor
    if curvature.nullity:
        return None
    places, errors = Space(signal.variable for signal in signals).places, {}
    for signal in signals:
        shown = signal.expression
        spread = shown.terms[signal.variable].apply(factor[places[signal.variable]])
        errors[signal.name] = from_coordinates(np.linalg.norm(spread, axis=1), shown.shape, shown.is_complex)
    return errors
