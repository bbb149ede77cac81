"""What a fit minimises: smooth terms, plus a convex rest, plus a constant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from infsup.backends.fitting.losses import Loss, Squares
from infsup.backends.fitting.terms import SmoothProgram, Term
from infsup.compiler.fitting.expressions import is_affine, split_squares, squared_norm, term
from infsup.compiler.fitting.likelihood import LOG_TAU, Likelihood, about_the_average, likelihood
from infsup.model.affine import Affine, Space, Variable, substitute, total, variables_in
from infsup.model.atoms import Transport
from infsup.model.errors import ModelError
from infsup.model.formulas import AllOf, variables_of
from infsup.model.operators import Array, Identity, real_coordinates
from infsup.model.problem import Problem
from infsup.model.schemes import Counts, Gaussian, Noise, Observation, Spread
from infsup.model.targets import Fit
from infsup.runtime.data import check_own

_JOINT_SIDE = 10  # up to which a mean is fitted together with its precision, so that both get standard errors
_EXACT_FIT = 1e-28  # a smaller share of the data's sum of squares is rounding


@dataclass(frozen=True, eq=False)
class Criterion:
    """`stated` is the user's objective and penalty, and `squares` and `rest` have the same minimisers together.

    `variances` are the present values, for each real coordinate, of the noises that are to be estimated.
    """

    space: Space
    likelihoods: Mapping[str, Likelihood]
    stated: Affine
    squares: tuple[Term[Loss], ...]
    rest: Affine
    variances: Mapping[str, float]
    least: float | None = None  # the size of the objective near its minimum, once that is known

    @staticmethod
    def of(problem: Problem, target: Fit) -> Criterion:
        space = Space(signal.variable for signal in problem.signals)
        if not space.size:
            raise ModelError("there is nothing to fit", target.span, "declare an unknown, as in `signal x in reals(3)`")
        if target.objective is None and not problem.observations:
            remedy = "add an `observe` line, or write `fit NAME: minimize ...`"
            raise ModelError("there is no likelihood without an observation", target.span, remedy)
        stated = total([part.flat() for part in (target.objective, target.penalty, Affine.of(0.0)) if part])
        # A weight of zero, as at the start of a sweep, is no penalty.
        stated = replace(stated, terms={v: row for v, row in stated.terms.items() if row.adjoint(np.ones(1)).any()})
        used = set(variables_in([stated]))
        recorded = [o for o in problem.observations if used & set(o.recorded.terms)]
        stated = substitute(stated, dict(map(_recorded, recorded)))
        observed = problem.observations if target.objective is None else ()
        read = about_the_average if _has_free_mean(problem, target, stated) else likelihood
        likelihoods = {observation.name: read(observation) for observation in observed}
        squares, rest = split_squares((not likelihoods and squared_norm(stated)) or stated, space)
        pins = [own.pin for own in likelihoods.values() if own.pin]
        squares += [term(Squares(np.ones(pin.rows), np.zeros(pin.rows)), pin, space) for pin in pins]
        first = {
            name: float(np.square(own.loss.guess - own.argument.constant).mean()) or 1.0
            for name, own in likelihoods.items()
            if own.unknown
        }
        return Criterion(space, likelihoods, stated, tuple(squares), rest, first)

    @cached_property
    def terms(self) -> tuple[Term[Loss], ...]:
        """Those of the likelihoods come first."""
        found = []
        for name, own in self.likelihoods.items():
            loss = own.loss
            if own.unknown and isinstance(loss, Squares):
                loss = replace(loss, weights=loss.weights / self.variances[name])
            found.append(term(loss, own.argument, self.space))
        return (*found, *self.squares)

    @cached_property
    def floor(self) -> float:
        """A likelihood has its own unit. Any other objective is compared with its size at the origin."""
        if self.likelihoods:
            return 1.0
        if self.least:
            return self.least
        origin = np.zeros(self.space.size)
        size = SmoothProgram(self.terms, origin).evaluate(origin)[0]
        for variable, operator in self.rest.terms.items():
            if variable.atom:
                unit = np.abs(variable.atom.cost).max() if isinstance(variable.atom, Transport) else 1.0
                argument = np.abs(variable.atom.argument.constant).max(initial=0.0)
                size += np.abs(operator.adjoint(np.ones(1))).sum() * argument * unit
        return 1e-4 * float(size) or 1e-300

    def varying(self, x: Array) -> float:
        """The part of the objective that the methods see, which leaves out the constant of `rest`."""
        rest = self.rest.coordinates(self.space.point(x))[0] - self.rest.constant[0]
        return SmoothProgram(self.terms, np.zeros(x.size)).evaluate(x)[0] + float(rest)

    @cached_property
    def smooth(self) -> SmoothProgram:
        """The whole criterion if `is_smooth`."""
        linear = np.zeros(self.space.size)
        if self.is_smooth:
            for variable, operator in self.rest.terms.items():
                linear[self.space.places[variable]] = operator.adjoint(np.ones(1))
        return SmoothProgram(self.terms, linear, self.floor)

    @property
    def is_smooth(self) -> bool:
        return is_affine(self.rest)

    @property
    def is_convex(self) -> bool:
        return all(own.loss.is_convex for own in self.likelihoods.values())

    @property
    def is_quadratic(self) -> bool:
        return all(isinstance(own.loss, Squares) for own in self.likelihoods.values())

    @property
    def is_finite_everywhere(self) -> bool:
        return not any(own.loss.has_boundary for own in self.likelihoods.values())

    def restarts(self) -> list[Criterion]:
        choices = {name: own.loss.restarts() for name, own in self.likelihoods.items()}
        return [
            replace(
                self,
                likelihoods={
                    name: replace(own, loss=choices[name][start % len(choices[name])])
                    for name, own in self.likelihoods.items()
                },
            )
            for start in range(max(map(len, choices.values())))
        ]

    def residual_variances(self, x: Array) -> dict[str, float]:
        """The most likely variance of each unknown noise, which is zero for an exact fit."""
        found = {}
        for name, own in self.likelihoods.items():
            if own.unknown:
                squares = 2 * self._loss_at(own, x) + own.unknown.scatter
                is_exact = squares <= _EXACT_FIT * own.loss.stiffness @ own.loss.guess**2
                found[name] = 0.0 if is_exact else squares / own.unknown.count
        return found

    def objective(self, x: Array, smooth: float | None = None) -> float:
        """The value of the smooth terms at `x`, if it is at hand, may save a pass over the data."""
        if smooth is not None and not self.stated.terms and not self.variances:
            return float(smooth + self.stated.constant[0] + sum(own.constant for own in self.likelihoods.values()))
        value = float(self.stated.coordinates(self.space.point(x))[0])
        variances = self.residual_variances(x)
        for name, own in self.likelihoods.items():
            if own.unknown:
                value += own.unknown.count * (LOG_TAU + np.log(variances[name]) + 1) / 2 if variances[name] else -np.inf
            else:
                value += self._loss_at(own, x) + own.constant
        return float(value)

    def _loss_at(self, own: Likelihood, x: Array) -> float:
        return own.loss.evaluate(own.argument.coordinates(self.space.point(x)))[0]


def _has_free_mean(problem: Problem, target: Fit, stated: Affine) -> bool:
    """Whether the only observation has an unknown precision, and as its mean a signal that occurs nowhere else."""
    match [observation.scheme for observation in problem.observations]:
        case [Gaussian(mean, Noise(Spread.PRECISION, Affine() as precision), False)] if len(mean.terms) == 1:
            ((variable, operator),) = mean.terms.items()
            known = AllOf((problem.known, *(member.formula for member in target.given)))
            is_free = variable not in variables_of(known) | set(variables_in([stated, precision]))
            return is_free and isinstance(operator, Identity) and (bool(stated.terms) or mean.rows > _JOINT_SIDE)
    return False


def _recorded(observation: Observation) -> tuple[Variable, Affine]:
    check_own(observation)
    (variable,) = observation.recorded.terms
    data = observation.data.tallies if isinstance(observation.data, Counts) else observation.data
    values = real_coordinates(np.asarray(data), observation.recorded.is_complex)
    if values.size != variable.size:
        remedy = "give the tallies a name of their own with `let`, and use that"
        raise ModelError(f"`{observation.name}` stands for single draws here, but its data are tallies", None, remedy)
    return variable, Affine.of(values)
