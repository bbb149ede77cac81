"""Building and rewriting formulas."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra
from infsup.dsl.sizes import first_nonfinite, multiplied_out
from infsup.model.affine import Affine, Variable, concatenate, substitute, variables_in
from infsup.model.atoms import SumSquares
from infsup.model.errors import ModelError, Span
from infsup.model.formulas import AllOf, AnyOf, Constraint, Equality, Formula, Hull, Inequality, NormAtLeast, Points
from infsup.model.operators import Array, Explicit, dense
from infsup.model.rounding import near_dependence, without_idle_rows

_ROUNDING = 1e-13  # relative; what a product such as `A @ X @ A.T` leaves of asymmetry


def all_of(formulas: Iterable[Formula]) -> Formula:
    parts = [part for formula in formulas for part in (formula.parts if isinstance(formula, AllOf) else [formula])]
    if any(map(is_never, parts)):
        return AnyOf(())
    return parts[0] if len(parts) == 1 else AllOf(tuple(parts))


def any_of(formulas: Iterable[Formula]) -> Formula:
    parts = [part for formula in formulas for part in (formula.parts if isinstance(formula, AnyOf) else [formula])]
    if any(isinstance(part, AllOf) and not part.parts for part in parts):
        return AllOf()
    return parts[0] if len(parts) == 1 else AnyOf(tuple(parts))


def is_never(formula: Formula) -> bool:
    return isinstance(formula, AnyOf) and not formula.parts


def at_most(small: Affine | Array, large: Affine | Array, span: Span) -> Formula:
    """`small <= large`, for values of one shape. Entries with an infinite bound are left out."""
    bounds = [(side, sign) for side, sign in ((small, -1.0), (large, 1.0)) if not isinstance(side, Affine)]
    kept = None
    for bound, sign in bounds:
        if not np.isfinite(bound).all():
            if (bound == -sign * np.inf).any():
                return AnyOf(())
            kept = np.flatnonzero(bound != sign * np.inf)
    sides = [side if isinstance(side, Affine) else Affine.of(side) for side in (small, large)]
    if kept is not None:
        sides = [side.take(kept) for side in sides]
    return _constraint(Inequality, _squares_joined(sides[0] - sides[1]), span)


def _squares_joined(expression: Affine) -> Affine:
    """A weighted sum of squares as one atom, so that `sum(w * x^2) <= 1` is one cone, as `quad_form` would be."""
    atoms = [variable.atom for variable in expression.terms if isinstance(variable.atom, SumSquares)]
    is_sum = expression.rows == 1 and len(atoms) == len(expression.terms) and sum(atom.size for atom in atoms) > 1
    if not is_sum or any(atom.depth > 1 for atom in atoms):
        return expression
    parts = []
    for atom, operator in zip(atoms, expression.terms.values(), strict=True):
        roots = np.repeat(np.sqrt(dense(operator.matrix()).ravel()), atom.argument.shape[1])
        part = atom.argument.flat().scaled(roots)
        parts.append(part if roots.all() else part.take(np.flatnonzero(roots)))
    joined = concatenate(parts)
    if not joined.rows or first_nonfinite(joined):
        return expression
    return replace(expression, terms=SumSquares(joined.reshaped((1, joined.rows))).expression().terms)


def equal(left: Affine, right: Affine, span: Span) -> Formula:
    formula = _constraint(Equality, left - right, span)
    if isinstance(formula, Equality) and (miss := near_dependence(formula.expression)):
        raise ModelError(
            f"some of these equations repeat the others to a precision of {miss:.0e}, but not exactly",
            span,
            "if that is rounding, they would cut the set by accident: drop the repeats, or write `x in B @ reals(k)`",
            "if it is meant, subtract the repeated part from those equations",
        )
    return formula


def _constraint(kind: type[Constraint], expression: Affine, span: Span | None) -> Formula:
    if fault := first_nonfinite(expression):
        raise ModelError(f"this constraint has {fault}")
    if kind in (Equality, Inequality):
        expression = without_idle_rows(expression)
    if expression.size and expression.terms:
        return kind(expression, span)
    fails = expression.constant > 0 if kind is Inequality else expression.constant != 0
    return AnyOf(()) if fails.any() else AllOf()


def asymmetry(matrix: Affine) -> Affine:
    """The real coordinates of `M - M*` that are not always zero, each once.

    What is only rounding must go: a solver would scale such a row up into a constraint that nobody wrote.
    """
    size = matrix.shape[0]
    rows, columns = np.triu_indices(size, 1)
    upper, lower, signs = rows * size + columns, columns * size + rows, np.ones(rows.size)
    if matrix.is_complex:
        rows, columns = np.triu_indices(size)
        upper = np.concatenate([upper, matrix.size + rows * size + columns])
        lower = np.concatenate([lower, matrix.size + columns * size + rows])
        signs = np.concatenate([signs, -np.ones(rows.size)])
    difference = matrix.flat().take(upper) - matrix.flat().take(lower).scaled(signs)

    def cleaned(gaps: sp.csr_array, whole: sp.csr_array) -> sp.csr_array:
        scales = dense(abs(sp.csr_array(whole)).max(axis=0)).ravel()
        gaps = sp.csr_array(gaps, copy=True)
        gaps.data[np.abs(gaps.data) <= _ROUNDING * scales[gaps.indices]] = 0
        gaps.eliminate_zeros()
        return gaps

    blocks = {v: cleaned(multiplied_out(op), multiplied_out(matrix.terms[v])) for v, op in difference.terms.items()}
    constant = cleaned(difference.constant[:, None], matrix.constant[:, None]).toarray().ravel()
    used = sum((np.diff(block.indptr) for block in blocks.values()), constant != 0)
    terms = {variable: Explicit(block) for variable, block in blocks.items() if block.nnz}
    return Affine(difference.shape, terms, constant).take(np.flatnonzero(used))


def self_adjoint(matrix: Affine, span: Span) -> tuple[Formula, Affine]:
    """What makes a square matrix symmetric or Hermitian, and a form of it that always is."""
    gaps = asymmetry(matrix)
    if not gaps.size:
        return AllOf(), matrix
    return _constraint(Equality, gaps, span), (matrix + algebra.conjugate(algebra.transposed(matrix))).scaled(0.5)


def leaves(formula: Formula) -> Iterator[Constraint | Points]:
    if isinstance(formula, AllOf | AnyOf):
        for part in formula.parts:
            yield from leaves(part)
    else:
        yield formula
        if isinstance(formula, Hull):
            yield from leaves(formula.formula)


def depth(formula: Formula) -> int:
    inner = (
        formula.parts if isinstance(formula, AllOf | AnyOf) else [formula.formula] if isinstance(formula, Hull) else []
    )
    return 1 + max(map(depth, inner), default=0)


def variables(formula: Formula) -> list[Variable]:
    found = list(leaves(formula))
    return variables_in(
        [leaf.expression for leaf in found] + [leaf.element for leaf in found if isinstance(leaf, Hull)]
    )


def instantiated(formula: Formula, element: Variable, value: Affine) -> Formula:
    """The formula with a value for its element, and auxiliary variables of its own."""
    replacements = {v: Affine.over(replace(v)) for v in variables(formula) if v.role == "auxiliary"}
    replacements[element] = value.flat()

    def rewritten(part: Formula) -> Formula:
        if isinstance(part, AllOf | AnyOf):
            return (all_of if isinstance(part, AllOf) else any_of)(map(rewritten, part.parts))
        expression = substitute(part.expression, replacements)
        if isinstance(part, Hull):
            inner = substitute(part.element, replacements)
            return Hull(expression, part.span, element=inner, formula=rewritten(part.formula))
        if isinstance(part, Inequality | Equality):
            return _constraint(type(part), expression, part.span)
        return replace(part, expression=expression)

    return rewritten(formula)


def require_convex_pieces(formula: Formula) -> None:
    for leaf in leaves(formula):
        if isinstance(leaf, NormAtLeast):
            raise ModelError(
                "a lower bound on a norm is not convex",
                leaf.span,
                'only a hypothesis in a test `with detector = "quadratic"` may have one',
                "for one number, write a union: `e >= c or e <= -c`",
            )
