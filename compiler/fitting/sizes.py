"""The size of a fit's conic form, predicted from its expressions, and the choice of a direct method."""

from enum import StrEnum

from infsup.backends.adapters.cost import sparse_interior_point
from infsup.backends.conic import Cones, ConicSize, Kind
from infsup.backends.fitting.curvature import is_factorable
from infsup.backends.fitting.determinant import LogDeterminant
from infsup.backends.fitting.losses import Softplus, Squares
from infsup.backends.fitting.piecewise import is_piecewise
from infsup.backends.protocol import Cost
from infsup.compiler.fitting.covariances import KernelLoss
from infsup.compiler.fitting.criterion import Criterion
from infsup.compiler.fitting.splitting import proximal_program
from infsup.model.affine import variables_in
from infsup.model.atoms import Maximum, Norm, NuclearNorm, SpectralNorm, Transport
from infsup.model.formulas import Piece, Semidefinite

_QUICK_STEP = 0.3  # predicted seconds for one conic step of the proximal Newton method
_QUICK_PROGRAM = 10.0  # the same for a fit with no smooth part, on which splitting is slow
_TINY_STEP = 0.02  # below this, a conic program is as quick as a method for tall fits


class Method(StrEnum):
    LEAST_SQUARES = "least squares"
    NEWTON = "Newton"
    PROXIMAL_NEWTON = "proximal Newton"
    PRIMAL_DUAL = "primal-dual splitting"
    SCORING = "Fisher scoring from several starts"


def direct_method(criterion: Criterion, piece: Piece) -> Method:
    if not criterion.is_convex:
        return Method.SCORING
    if criterion.terms and criterion.is_smooth and not piece:
        is_squares = criterion.is_quadratic and (is_factorable(criterion.smooth) or not criterion.smooth.linear.any())
        return Method.LEAST_SQUARES if is_squares else Method.NEWTON
    if is_small(criterion, piece) or not all(hasattr(term.function, "prox") for term in criterion.terms):
        return Method.PROXIMAL_NEWTON
    return Method.PRIMAL_DUAL if proximal_program(criterion, piece) else Method.PROXIMAL_NEWTON


def is_tall_and_piecewise(criterion: Criterion, piece: Piece) -> bool:
    """Whether to try the interior-point method first. It keeps dense matrices."""
    size, step = criterion.space.size, conic_size(criterion, piece, is_step=True)
    if size > 1000 or not criterion.is_quadratic or (criterion.is_smooth and not piece):
        return False
    rows = sum(run.rows for run in step.cones) // 2 + sum(term.offset.size for term in criterion.terms)
    if rows * size > 2e7 or sparse_interior_point(step).seconds < _TINY_STEP:
        return False
    program = proximal_program(criterion, piece)
    return program is not None and program.linear.size == size and is_piecewise(program)


def is_small(criterion: Criterion, piece: Piece) -> bool:
    size = conic_size(criterion, piece, is_step=True)
    splits_well = bool(criterion.terms) or any(run.kind is Kind.SEMIDEFINITE for run in size.cones)
    return sparse_interior_point(size).seconds < (_QUICK_STEP if splits_well else _QUICK_PROGRAM)


def direct_cost(criterion: Criterion, piece: Piece, method: Method) -> Cost:
    size = criterion.space.size
    rows = sum(term.offset.size for term in criterion.terms)
    stored = sum(term.entries if term.is_stored else 50 * term.offset.size for term in criterion.terms)
    if method in (Method.PROXIMAL_NEWTON, Method.SCORING):
        step = sparse_interior_point(conic_size(criterion, piece, is_step=True))
        kernels = sum(len(t.function.inputs) ** 2 for t in criterion.terms if isinstance(t.function, KernelLoss))
        return Cost(step.seconds / 2 + 1e-8 * stored, step.bytes + 24 * stored + 120 * kernels)
    if method is not Method.PRIMAL_DUAL and is_factorable(criterion.smooth):
        return Cost(1e-8 * stored + 1e-10 * size**3, 16 * stored + 64 * size**2 + 100 * rows)
    return Cost(1e-6 * stored + 1e-5 * (rows + size), 24 * stored + 300 * (rows + size))


def conic_size(criterion: Criterion, piece: Piece, is_step: bool = False) -> ConicSize:
    """Of the whole fit, or of one step in which a quadratic stands for the smooth terms."""
    expressions = [criterion.rest, *(constraint.expression for constraint in piece)]
    variables = [variable for variable in variables_in(expressions) if variable not in criterion.space.places]
    size = criterion.space.size
    count, linear, cones = size + sum(variable.size for variable in variables), 0, []
    for constraint in piece:
        if isinstance(constraint, Semidefinite):
            cones.append(
                Cones(Kind.SEMIDEFINITE, constraint.expression.shape[0] * (1 + constraint.expression.is_complex), 1)
            )
        else:
            linear += constraint.expression.rows
    for atom in (variable.atom for variable in variables if variable.atom):
        expressions.append(atom.argument)
        width = atom.argument.size // max(atom.size, 1)
        if isinstance(atom, SpectralNorm | NuclearNorm):
            side = sum(atom.argument.shape)
            cones.append(Cones(Kind.SEMIDEFINITE, side, 1))
            count += side**2 // 4
        elif isinstance(atom, Transport):
            count, linear = count + atom.cost.size, linear + atom.cost.size
        elif isinstance(atom, Maximum) or (isinstance(atom, Norm) and (width == 1 or atom.p in (1, float("inf")))):
            count, linear = count + atom.argument.size, linear + 2 * atom.argument.size
        else:
            cones.append(Cones(Kind.SECOND_ORDER, width + 1, atom.size))
    entries = 2 * sum(operator.entries for expression in expressions for operator in expression.terms.values())
    for term in criterion.terms:
        loss, rows = term.function, term.offset.size
        if isinstance(loss, LogDeterminant) and not is_step:
            cones += [Cones(Kind.SEMIDEFINITE, 2 * len(loss.S), 1), Cones(Kind.EXPONENTIAL, 3, len(loss.S))]
            count, entries = count + rows, entries + term.entries
        elif is_step or isinstance(loss, Squares):
            entries += min(term.entries if getattr(loss, "width", 0) == 1 else rows * size, size**2)
        else:
            copies = rows * (2 if isinstance(loss, Softplus) else 1)
            cones.append(Cones(Kind.EXPONENTIAL, 3, copies))
            count, linear, entries = count + rows + copies, linear + rows, entries + term.entries + 3 * copies
    return ConicSize(count, (Cones(Kind.NONNEGATIVE, 1, max(linear, 1)), *cones), entries + linear)
