"""Sort a formula into what it says of the signals, and where the draws of each bounded observation lie.

A union in a draw is no union of hypotheses: one distribution may spread over all of its pieces. So the draws' set
enters as its convex hull, which also holds the mean.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from infsup.compiler.schemes.bounded import BoundedFamily
from infsup.compiler.schemes.extents import SOLVED_ENTRIES, extremes, plain_extremes
from infsup.compiler.schemes.product import Product
from infsup.compiler.sets.allowed import emptiness
from infsup.compiler.sets.conic import conic_set
from infsup.compiler.sets.support import Image
from infsup.model.affine import Variable
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, AnyOf, Formula, Hull, conjuncts, count_pieces, pieces, variables_of
from infsup.model.operators import Array
from infsup.model.problem import Problem
from infsup.model.schemes import Bounded
from infsup.runtime.data import Channel, Values

_ROOM = 1e-6  # of a support's width, for data that were rounded on its edge


def with_supports(problem: Problem, product: Product, formula: Formula, subject: str | None) -> tuple[Formula, Product]:
    """The formula in the signals alone, and the product with each bounded family's set."""
    if not any(isinstance(family, BoundedFamily) for family in product.families):
        return formula, product
    signals = {signal.variable for signal in problem.signals}
    draws = {variable for observation in problem.observations for variable in observation.draw.terms}
    stated = [each.scheme.support for each in problem.observations if isinstance(each.scheme, Bounded)]
    uses = {part: variables_of(part) for part in conjuncts(AllOf((formula, *stated)))}
    kept: dict[Formula, None] = dict.fromkeys(uses)
    families = list(product.families)
    for index, (family, observation) in enumerate(zip(families, problem.observations, strict=True)):
        if not isinstance(family, BoundedFamily):
            continue
        draw = observation.draw.flat()
        group = linked({part: used - signals for part, used in uses.items()}, set(draw.terms))
        reached = set(draw.terms).union(*(uses[part] for part in group))
        # Where the set moves with the signals or with another draw, all of its places together stand for it.
        is_alone = not reached & (signals | draws - set(draw.terms))
        where = AllOf(tuple(group if is_alone else uses))
        for part in group if is_alone else ():
            del kept[part]
        spans = [part.span for part in group if not isinstance(part, AnyOf | AllOf) and part.span]
        span = spans[0] if spans else observation.span
        is_convex = count_pieces(where) == 1
        view = conic_set(pieces(where)[0] if is_convex else (Hull(draw, span, element=draw, formula=where),), [draw])
        if view is None:
            if subject:
                raise emptiness(pieces(where), subject)
            return AnyOf(()), product
        support = Image.of(view, draw)
        if not view.system.is_bounded and not _is_bounded(support):
            remedy = "bound `support` on every side, or use `subgaussian`"
            raise ModelError(f"the support of `{observation.name}` is unbounded", observation.span, remedy)
        origins = frozenset(group if is_alone else ())
        families[index] = replace(family, support=support, origins=origins, is_whole=is_alone and is_convex)
        kept[Hull(family.parameters, span, element=draw, formula=where)] = None
    return AllOf(tuple(kept)), Product(tuple(families))


def linked(uses: Mapping[Formula, set[Variable]], variables: set[Variable]) -> list[Formula]:
    """The formulas that use these variables, directly or through others."""
    reached, found = set(variables), {}
    while more := [part for part in uses if part not in found and uses[part] & reached]:
        found.update(dict.fromkeys(more))
        reached.update(*(uses[part] for part in more))
    return list(found)


def _is_bounded(support: Image) -> bool:
    """A set is bounded if it is so along each axis and against their sum."""
    axes = np.eye(support.origin.size)
    return all(support.certify(direction).value < np.inf for direction in (*axes, -axes.sum(axis=0)))


def channels_of(problem: Problem, products: Iterable[Product]) -> tuple[Channel, ...]:
    """A real bounded observation refuses data outside a box that holds its support in each of the products."""
    channels = list(map(Channel.of, problem.observations))
    for index, families in enumerate(zip(*(product.families for product in products), strict=True)):
        supports = {each.origins or each: each.support for each in families if isinstance(each, BoundedFamily)}
        if supports and channels[index].values is Values.REAL:
            lows, highs = zip(*(_box(support) for support in supports.values() if support), strict=True)
            limits = np.array([np.min(lows, axis=0), np.max(highs, axis=0)])
            limits += np.outer([-1, 1], _ROOM * np.ptp(limits, axis=0) + 1e-12 * np.abs(limits).max(axis=0))
            channels[index] = replace(channels[index], limits=limits.reshape(2, *channels[index].shape))
    return tuple(channels)


def _box(support: Image) -> tuple[Array, Array]:
    plain = plain_extremes(support)
    if np.isfinite(plain).all() or support.origin.size > SOLVED_ENTRIES:
        return plain
    return extremes(support.view, support.matrix.toarray(), support.origin)
