"""`estimate`, `test`, `detect` and `fit`: their goals and their options."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from infsup.dsl import algebra, calculus, constraints, curvature, messages
from infsup.dsl.evaluator import AlreadyReported, Evaluator, Locals
from infsup.dsl.library.schemes import of_signals
from infsup.dsl.sizes import densified
from infsup.dsl.syntax import Name, Node, Operation, Statement
from infsup.dsl.values import Family, Ratio, Term
from infsup.model.affine import Affine, Variable
from infsup.model.errors import ModelError
from infsup.model.limits import HYPOTHESIS_PAIRS
from infsup.model.operators import Array, Matrix
from infsup.model.schemes import Discrete, Observation
from infsup.model.targets import (
    ChangeDetection,
    Effort,
    Estimate,
    FaultDetection,
    Fit,
    Hypothesis,
    HypothesisTest,
    Target,
)

OPTIONS: Mapping[str, tuple[str, ...]] = {
    "estimate": ("method", "loss", "confidence", "bins", "weights", "offset"),
    "test": ("risk", "close", "detector", "sequential", "effort"),
    "detect": ("false_alarm", "miss", "horizon", "baseline", "method", "magnitude", "at"),
    "fit": ("penalty", "confidence", "given", "iterations", "method"),
}


@dataclass
class TargetReader:
    """Reads one target, or one member of a family. `observations` is `None` if some `observe` line failed."""

    name: str
    statement: Statement
    evaluator: Evaluator
    local: Locals
    observations: Sequence[Observation] | None

    def read(self) -> Target:
        keyword, body = self.statement.keyword, self.statement.body
        if len(body) > 1 and keyword in ("estimate", "fit"):
            raise ModelError("`vs` belongs in `test` and `detect`", body[1].span)
        target: Target = getattr(self, f"_{keyword}")()
        is_number = isinstance(target, Estimate) and target.expression.rows == 1 and target.denominator is None
        if self.observations == [] and not self.statement.minimizes and not is_number:
            raise ModelError(f"`{self.name}` needs an observation", None, "add a line `observe NAME ~ SCHEME`")
        return target

    def _term(self, node: Node) -> Term:
        return self.evaluator.term(node, self.local)

    def _observed(self) -> Sequence[Observation]:
        if self.observations is None:
            raise AlreadyReported
        return self.observations

    def _options(self, kind: str, allowed: Sequence[str], required: Sequence[str] = ()) -> dict[str, Term]:
        options = {}
        for name, value in self.statement.options:
            if name.text not in allowed:
                notes = messages.near_or_all(name.text, allowed, "options")
                raise ModelError(f"{kind} has no option `{name.text}`", name.span, *notes)
            is_word = isinstance(value, Name) and value.text not in {**self.evaluator.names, **self.local}
            if is_word and name.text in ("method", "loss", "detector"):
                raise ModelError("this choice needs quotes", value.span, f'write `{name.text} = "{value.span.text}"`')
            options[name.text] = self._term(value)
        if missing := [f"`{name}`" for name in required if name not in options]:
            example = ", ".join(f"{name} = 0.05" for name in required)
            raise ModelError(f"{kind} needs {messages.listed(missing, 'and')}", None, f"write `with {example}`")
        return options

    def _estimate(self) -> Estimate:
        goal = self._term(self.statement.body[0])
        parts = [of_signals(goal.holding(part)) for part in goal.value] if isinstance(goal.value, Ratio) else []
        expression, denominator = parts or (algebra.realised(of_signals(goal)), None)
        assert expression is not None
        if not expression.terms and denominator is None:
            raise goal.error("depends on no signal, so there is nothing to estimate")
        options = self._options("`estimate`", OPTIONS["estimate"])
        is_number = expression.rows == 1
        methods = ["linear"] * (denominator is None) + ["polyhedral"] * bool(expression.shape or not is_number)
        methods += ["bins", "bisection"] * is_number
        method = options["method"].choice(*methods) if "method" in options else "bins" if "bins" in options else None
        loss = options["loss"].choice("l2", "l1", "linf", "nuclear") if "loss" in options else "l2"
        confidence = options["confidence"].probability() if "confidence" in options else None
        if loss == "nuclear" and len(expression.shape) != 2:
            raise options["loss"].error(
                f"is a loss for matrices, but {goal.label} is {messages.sized(expression.shape)}"
            )
        if "bins" in options and (method != "bins" or not is_number):
            raise ModelError('`bins` is for one real number, with `method = "bins"`', options["bins"].span)
        if confidence is None and (denominator or method in ("bins", "bisection")):
            subject = "a ratio" if denominator else f'`method = "{method}"`'
            raise ModelError(f"{subject} gives an interval, so it needs a confidence", None, "add `confidence = 0.95`")
        weights = offset = None
        if "weights" in options:
            if denominator or method not in (None, "linear"):
                raise ModelError("`weights` are a linear estimate of an affine target", options["weights"].span)
            weights = self._weights(options["weights"], expression)
            offset = _offset(options["offset"], expression) if "offset" in options else None
        elif "offset" in options:
            raise ModelError("`offset` goes with `weights`", options["offset"].span)
        return Estimate(
            name=self.name,
            span=self.statement.span,
            expression=expression,
            denominator=denominator,
            method=method,
            loss=loss if expression.shape or not is_number else "l2",
            confidence=confidence,
            bins=options["bins"].whole(1) if "bins" in options else None,
            weights=weights,
            offset=offset,
        )

    def _weights(self, term: Term, target: Affine) -> Matrix:
        """The user's weights, from the observations' real coordinates to the target's."""
        blocks = [o.scheme.parameter if isinstance(o.scheme, Discrete) else o.draw for o in self._observed()]
        matrix, columns = term.finite(), sum(block.size for block in blocks)
        fitting = [(target.size, columns), (*target.shape, columns)]
        fitting += [(columns,)] * (target.size == 1) + [target.shape, ()][: 1 + (target.size == 1)] * (columns == 1)
        if matrix.shape not in fitting:
            rule = "it has a row for each entry of the target, and a column for each observed entry"
            raise term.unlike(
                messages.sized((columns,)) if target.size == 1 else f"a {target.size} x {columns} matrix", rule
            )
        matrix = matrix if sp.issparse(matrix) else matrix.reshape(target.size, columns)
        if not any(part.is_complex for part in (target, *blocks)):
            return matrix if matrix.dtype.kind != "c" else term.real()
        variable = Variable("y", sum(block.rows for block in blocks))
        starts = np.cumsum([0, *(block.rows for block in blocks)])
        pieces = [Affine.over(variable).take(np.arange(*starts[k : k + 2])) for k in range(len(blocks))]
        y = algebra.join(
            [Affine((b.size,), p.terms, p.constant, b.is_complex) for b, p in zip(blocks, pieces, strict=True)], 0
        )
        estimate = y.times(matrix)
        return (estimate.as_complex() if target.is_complex else algebra.real_part(estimate)).terms[variable].matrix()

    def _test(self) -> HypothesisTest:
        hypotheses = _hypotheses([self._term(node) for node in self.statement.body])
        if len(hypotheses) < 2:
            raise ModelError("a test needs at least two hypotheses", None, "write `H1 vs H2`, or name a family")
        if (pairs := math.comb(len(hypotheses), 2)) > HYPOTHESIS_PAIRS:
            raise ModelError(f"this test has {pairs:,} pairs of hypotheses, and the limit is {HYPOTHESIS_PAIRS:,}")
        options = self._options("`test`", OPTIONS["test"])
        detector = options["detector"].choice("affine", "quadratic") if "detector" in options else "affine"
        for hypothesis in hypotheses if detector == "affine" else ():
            constraints.require_convex_pieces(hypothesis.formula)
        close = _close(options["close"], hypotheses) if "close" in options else frozenset()
        if len(close) == pairs:
            raise options["close"].error("makes every pair close, so nothing is left to test")
        sequential = "sequential" in options and options["sequential"].flag()
        if sequential and "risk" not in options:
            raise ModelError("a sequential test needs `risk`, to know when to stop", None, "add `risk = 0.01`")
        return HypothesisTest(
            name=self.name,
            span=self.statement.span,
            hypotheses=hypotheses,
            risk=options["risk"].probability() if "risk" in options else None,
            close=close,
            detector=detector,
            sequential=sequential,
            effort=self._effort(options["effort"]) if "effort" in options else None,
        )

    def _effort(self, term: Term) -> Effort:
        draws = [observation.draw for observation in self._observed()]
        size = sum(draw.size for draw in draws)
        space = calculus.at_shape(term.set(), (size,))
        is_one_draw = len(draws) == 1 and space.shape == draws[0].shape
        if space.is_complex or not (calculus.fits(space.shape, (size,)) or is_one_draw):
            wanted = f"a set of real vectors with {messages.counted(size, 'entry')}"
            raise term.unlike(wanted, "effort has one entry for each observed entry")
        amounts = Affine.over(Variable("effort", size, role="auxiliary"))
        formula = calculus.member(amounts, space, term.span)
        calculus.require_fixed(term, formula, amounts, "`effort`")
        constraints.require_convex_pieces(formula)
        return Effort(amounts, formula)

    def _detect(self) -> Target:
        match self.statement.body:
            case [Operation(operators=("in",), operands=(Name(text="change"), Name() as observed))]:
                return self._change(observed)
            case [first, *others] if others:
                return self._fault(self._term(first), [self._term(node) for node in others])
        raise ModelError("`detect` takes `change in OBSERVATION` or `H0 vs FAMILY`", self.statement.body[0].span)

    def _change(self, observed: Name) -> ChangeDetection:
        term, binding = self._term(observed), self.evaluator.names.get(observed.text)
        if binding is None or not isinstance(binding.value, Observation):
            raise term.unlike("the name of an observation")
        allowed = ("false_alarm", "miss", "horizon", "baseline", "method")
        options = self._options("`detect ... change in`", allowed, allowed[:2])
        baseline = options["baseline"].whole(1) if "baseline" in options else 1
        horizon = options["horizon"].whole(2) if "horizon" in options else None
        if horizon is not None and horizon <= baseline:
            raise options["horizon"].error(
                f"leaves no frame after a baseline of {baseline}", "it counts all the frames"
            )
        return ChangeDetection(
            name=self.name,
            span=self.statement.span,
            observation=observed.text,
            false_alarm=options["false_alarm"].probability(),
            miss=options["miss"].probability(),
            horizon=horizon,
            baseline=baseline,
            method=options["method"].choice("quadratic") if "method" in options else None,
        )

    def _fault(self, nominal: Term, faults: list[Term]) -> FaultDetection:
        if not isinstance(nominal.value, Hypothesis):
            raise nominal.unlike("one hypothesis", "the one before `vs` says that nothing has changed")
        hypotheses = _hypotheses([nominal, *faults])
        for hypothesis in hypotheses:
            constraints.require_convex_pieces(hypothesis.formula)
        allowed = ("false_alarm", "miss", "magnitude", "at")
        options = self._options("`detect ... vs`", allowed, allowed[:2])
        magnitude = of_signals(options["magnitude"]) if "magnitude" in options else None
        if magnitude and (magnitude.rows != 1 or not magnitude.terms):
            raise options["magnitude"].unlike("a signal that is one real number")
        return FaultDetection(
            name=self.name,
            span=self.statement.span,
            nominal=hypotheses[0],
            faults=hypotheses[1:],
            false_alarm=options["false_alarm"].probability(),
            miss=options["miss"].probability(),
            magnitude=magnitude.reshaped(()) if magnitude else None,
            at=self._rows(options["at"]) if "at" in options else None,
        )

    def _rows(self, term: Term) -> tuple[int, ...]:
        times = max(((observation.draw.shape or (1,))[0] for observation in self._observed()), default=1)
        rows = term.wholes()
        if not rows or not all(-times <= row < times for row in rows):
            raise term.error(f"must hold rows of the observation, which are 0 to {times - 1}")
        found = tuple(row % times for row in rows)
        if list(found) != sorted(set(found)):
            raise term.error("must list each row once, in increasing order")
        return found

    def _fit(self) -> Fit:
        goal, minimizes = self.statement.body[0], self.statement.minimizes
        if not minimizes and not (isinstance(goal, Name) and goal.text == "likelihood"):
            raise ModelError("a fit takes `likelihood` or `minimize EXPR`", goal.span)
        objective = _loss(self._term(goal)) if minimizes else None
        options = self._options("`fit`", OPTIONS["fit"])
        penalty = _loss(options["penalty"]) if "penalty" in options else None
        if penalty and not penalty.terms and penalty.constant.any():
            remedy = "write the whole term, as in `penalty = 0.1 * sum_squares(x)`"
            raise options["penalty"].error("depends on no signal, so it would not change the fit", remedy)
        if objective and not objective.terms and not penalty:
            raise self._term(goal).error("depends on no signal, so there is nothing to fit")
        method = options["method"].choice("scaled_least_squares") if "method" in options else None
        if method and (minimizes or penalty):
            raise options["method"].error("is for a plain likelihood, with no `minimize` and no `penalty`")
        given = _hypotheses([options["given"]]) if "given" in options else ()
        for hypothesis in given:
            constraints.require_convex_pieces(hypothesis.formula)
        return Fit(
            name=self.name,
            span=self.statement.span,
            objective=objective,
            penalty=penalty,
            confidence=options["confidence"].probability() if "confidence" in options else None,
            given=given,
            iterations=options["iterations"].whole(1) if "iterations" in options else None,
            method=method,
        )


def _offset(term: Term, target: Affine) -> Array:
    values = densified(term.finite() if target.is_complex else term.real())
    if values.size != 1 and values.shape not in (target.shape, (target.size,)):
        raise term.unlike(f"one number, or one for each of the target's {messages.counted(target.size, 'entry')},")
    offset = Affine.of(np.broadcast_to(values.ravel(), target.size).copy())
    return (offset.as_complex() if target.is_complex else offset).constant


def _loss(term: Term) -> Affine:
    value: Affine = term.checked(term.real_expression())
    if value.size != 1:
        raise term.unlike("one number", "add the entries up with `sum`, or take a `norm`")
    if not curvature.is_convex(value):
        raise term.error(f"is {curvature.name(value)}, but only what is convex can be minimised")
    return value.reshaped(())


def _hypotheses(terms: Sequence[Term]) -> tuple[Hypothesis, ...]:
    found: dict[Hypothesis, None] = {}
    for term in terms:
        members = term.items() if isinstance(term.value, Family | list) else [term.value]
        if not members or not all(isinstance(member, Hypothesis) for member in members):
            raise term.unlike("a hypothesis or a family of them", "define one with `hypothesis NAME: FORMULA`")
        for member in members:
            if member in found:
                raise ModelError(f"`{member.name}` is listed twice", term.span)
            found[member] = None
    return tuple(found)


def _close(term: Term, hypotheses: Sequence[Hypothesis]) -> frozenset[tuple[int, int]]:
    places, pairs = {hypothesis: place for place, hypothesis in enumerate(hypotheses)}, set()
    for pair in term.value if type(term.value) in (list, tuple) else [()]:
        if type(pair) not in (list, tuple) or len(pair) != 2 or not all(isinstance(one, Hypothesis) for one in pair):
            raise term.error("is not a list of pairs of hypotheses", "write `close = [[H1, H2], [H2, H3]]`")
        for one in pair:
            if one not in places:
                raise ModelError(f"`{one.name}` is not one of this test's hypotheses", term.span)
        first, second = sorted(places[one] for one in pair)
        if first != second:
            pairs.add((first, second))
    return frozenset(pairs)
