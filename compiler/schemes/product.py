"""All of a model's observations as one family. They are independent, so their bounds and affinities add up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from infsup.backends.builder import ProgramBuilder
from infsup.backends.conic import Array, Cones
from infsup.backends.linear import Linear, Operand, stack
from infsup.backends.protocol import Outcome
from infsup.compiler.schemes.bounded import BoundedFamily
from infsup.compiler.schemes.counts import DiscreteFamily, PoissonFamily
from infsup.compiler.schemes.family import Family, Moment, Scaling, Separation, rounded_sum
from infsup.compiler.schemes.gaussian import KnownNoise, UnknownNoise
from infsup.compiler.schemes.whitening import known_noise, whiten_mean
from infsup.model.affine import Affine, concatenate
from infsup.model.errors import ModelError
from infsup.model.operators import dense
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, Noise, Observation, Poisson, Spread


def family_of(observation: Observation) -> Family:
    repeats = np.ravel(1 if observation.repeats is None else observation.repeats).astype(float)
    draws = np.broadcast_to(repeats, observation.draw.rows)
    name, span = observation.name, observation.span
    match observation.scheme:
        case Gaussian(mean, _, is_subgaussian) if (noise := known_noise(observation)) is not None:
            whitened = whiten_mean(mean, noise)
            white, exact = whitened.to_seen, whitened.to_exact
            whitener = sp.vstack([white, exact], "csr") if sp.issparse(white) else np.vstack([white, dense(exact)])
            parameters = concatenate([part for part in (whitened.seen, whitened.exact) if part.rows])
            return KnownNoise(parameters, draws, is_subgaussian, whitener, white.shape[0])
        case Gaussian(mean, Noise(spread, Affine() as value), is_subgaussian) if spread is not Spread.PRECISION:
            return UnknownNoise(concatenate([mean, value]), draws, is_subgaussian, spread is Spread.VARIANCES)
        case Gaussian():
            remedy = "write it with `var =` or `cov =`; only a `fit` takes an unknown precision"
            raise ModelError(f"the precision of `{name}` depends on the signals", span, remedy)
        case Poisson(rates, False):
            return PoissonFamily(rates.flat(), draws)
        case Discrete(chances, False):
            return DiscreteFamily(chances.flat(), draws)
        case Bernoulli(chances, False):
            both = concatenate([Affine.of(np.ones(chances.shape)) - chances, chances])
            return DiscreteFamily(both.take(np.arange(both.size).reshape(2, -1).T.ravel()), draws, is_binary=True)
        case Bounded(mean):
            return BoundedFamily(mean.flat(), draws)
        case Poisson() | Discrete() | Bernoulli():
            remedy = (
                "make the rates or the chances themselves affine in the signals; only a `fit` takes their logarithms"
            )
            raise ModelError(
                f"`{name}` is given by `log`, `logit` or `logits`, and this target cannot use it", span, remedy
            )
    raise ModelError(f"`{name}` is a Gaussian process, which only a `fit` can use", span)


def _places(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@dataclass(frozen=True, eq=False)
class Product:
    """The methods of `Family`, over weights, parameters, free values and observed entries laid end to end."""

    families: tuple[Family, ...]

    @staticmethod
    def of(observations: Sequence[Observation]) -> Product:
        if not observations:
            raise ModelError("the model observes nothing", None, "add a line such as `observe y ~ poisson(rate)`")
        return Product(tuple(map(family_of, observations)))

    @cached_property
    def parameters(self) -> Affine:
        return concatenate([family.parameters for family in self.families])

    @cached_property
    def whitened(self) -> Affine | None:
        """The parameters in units of their noise, however roughly, where the noise has a natural unit."""
        found = [family.whitened() for family in self.families]
        return concatenate(parts) if (parts := [part for part in found if part and part.rows]) else None

    @cached_property
    def parts(self) -> list[tuple[Family, slice, slice, slice]]:
        """Each family with the places of its weights, its parameters and its free values."""
        sizes = zip(*((each.size, each.parameters.rows, each.frees) for each in self.families), strict=True)
        weights, parameters, frees = map(_places, sizes)
        return list(zip(self.families, weights, parameters, frees, strict=True))

    @property
    def size(self) -> int:
        return sum(family.size for family in self.families)

    @property
    def is_simple(self) -> bool:
        return all(family.is_simple for family in self.families)

    @property
    def is_normal(self) -> bool:
        return all(family.is_normal for family in self.families)

    def with_draws_times(self, factors: Array) -> Product:
        """With one factor for each observed entry."""
        entries = zip(self.families, _places([family.draws.size for family in self.families]), strict=True)
        return Product(tuple(replace(family, draws=family.draws * factors[place]) for family, place in entries))

    def cones(self) -> tuple[Cones, ...]:
        return tuple(run for family in self.families for run in family.cones())

    def on_features(self, weights: Array) -> tuple[Array, Array]:
        found = [family.on_features(weights[..., own]) for family, own, _, _ in self.parts]
        constant = sum((constant for _, constant in found), np.zeros(weights.shape[:-1]))
        return np.concatenate([each for each, _ in found], axis=-1), np.asarray(constant)

    def scaling(self, near: Array, spread: Array, level: float) -> Scaling:
        found = [family.scaling(near[rows], spread[rows], level) for family, _, rows, _ in self.parts]
        units, sensitivities = (np.concatenate([each[field] for each in found]) for field in (2, 3))
        return Scaling(level, near, units, sensitivities)

    def _scaled(self, scaling: Scaling) -> Iterator[tuple[Family, slice, slice, Scaling]]:
        level, near, units, sensitivities = scaling
        for family, own, rows, _ in self.parts:
            yield family, own, rows, Scaling(level, near[rows], units[own], sensitivities[rows])

    def bound(self, program: ProgramBuilder, weights: Linear, scale: Operand, scaling: Scaling) -> Moment:
        scale, entries = Linear.of(scale), _places([family.draws.size for family in self.families])
        found = [
            family.bound(program, weights[own], scale if scale.size == 1 else scale[place], part)
            for (family, own, _, part), place in zip(self._scaled(scaling), entries, strict=True)
        ]
        v, c, free = (stack(*each) for each in zip(*found, strict=True))
        return Moment(v, c.sum(), free)

    def numbers(self, weights: Array, scale: float, free: Array) -> tuple[Array, Array]:
        found = [family.numbers(weights[..., own], scale, free[..., at]) for family, own, _, at in self.parts]
        return np.concatenate([v for v, _ in found], axis=-1), rounded_sum(np.stack([c for _, c in found], axis=-1))

    def slope(self, weights: Array, scale: float, free: Array) -> sp.csr_array:
        return sp.block_diag([family.slope(weights[own], scale, free[at]) for family, own, _, at in self.parts], "csr")

    def touching(self, weights: Array, at: Array) -> Array:
        found = [family.touching(weights[..., own], at[..., rows]) for family, own, rows, _ in self.parts]
        return np.concatenate(found, axis=-1)

    def affinities(self, first: Array, second: Array, other: Product | None = None) -> Array:
        found = [
            family.affinities(first[..., rows], second[..., rows], partner)
            for (family, _, rows, _), partner in zip(self.parts, (other or self).families, strict=True)
        ]
        return np.concatenate(found, axis=-1)

    def separation(self, program: ProgramBuilder, first: Linear, second: Linear, scaling: Scaling) -> Separation:
        found = [
            family.separation(program, first[rows], second[rows], part)
            for family, _, rows, part in self._scaled(scaling)
        ]

        def weights(outcome: Outcome) -> Array:
            return np.concatenate([each.weights(outcome) for each in found if each.weights])

        return Separation(stack(*(each.cost for each in found)).sum(), weights if self.is_simple else None)

    def best_weights(self, first: Array, second: Array) -> Array:
        found = [family.best_weights(first[..., rows], second[..., rows]) for family, _, rows, _ in self.parts]
        return np.concatenate(found, axis=-1)

    def hessian_factors(self, first: Array, second: Array, moves: Array, other_moves: Array) -> Array:
        found = [
            family.hessian_factors(first[..., rows], second[..., rows], moves[..., rows, :], other_moves[..., rows, :])
            for family, _, rows, _ in self.parts
        ]
        return np.concatenate(found, axis=-2)

    def sharpened(self, weights: Array, first: Array, second: Array, cap: float) -> Array:
        found = [family.sharpened(weights[own], first[rows], second[rows], cap) for family, own, rows, _ in self.parts]
        return np.concatenate(found)
