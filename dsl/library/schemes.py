"""The schemes by which observations are drawn."""

import math

import numpy as np

from infsup.dsl import algebra, calculus, constraints, definite, messages
from infsup.dsl.inputs import Inputs
from infsup.dsl.library.builtin import Builtin, builtin
from infsup.dsl.sizes import densified
from infsup.dsl.values import Sampling, Term
from infsup.model import rounding
from infsup.model.affine import Affine, Variable, concatenate, variables_in
from infsup.model.errors import ModelError
from infsup.model.operators import Array, Shape
from infsup.model.schemes import Bernoulli, Bounded, Discrete, Gaussian, GaussianProcess, Noise, Poisson, Spread


def of_signals(term: Term) -> Affine:
    """An affine expression with some entries, in the signals and nothing else."""
    value: Affine = term.checked(term.affine())
    for variable in variables_in([value]):
        if variable.role in ("draw", "recorded"):
            raise term.error(f"uses the observation `{variable.name}`, but only signals and constants may appear here")
    if not value.size:
        raise term.error("has no entries")
    return value


def _real(term: Term) -> Affine:
    return term.holding(of_signals(term)).real_expression()


def _draw(outside: Inputs, shape: Shape, is_complex: bool = False) -> Affine:
    size = math.prod(shape) * (2 if is_complex else 1)
    return Affine.over(Variable(outside.subject, size, role="draw"), shape, is_complex)


def _one_of(scheme: str, is_needed: bool, **given: Term | None) -> tuple[str, Term] | None:
    found = [(name, term) for name, term in given.items() if term]
    if len(found) > 1 or (is_needed and not found):
        choices = messages.listed(f"`{name}`" for name in given)
        raise ModelError(f"`{scheme}` takes exactly one of {choices}", found[1][1].span if found else None)
    return found[0] if found else None


def _normal(name: str, doc: str) -> Builtin:
    def scheme(
        outside: Inputs,
        mean: Term,
        *,
        sigma: Term | None = None,
        var: Term | None = None,
        cov: Term | None = None,
        precision: Term | None = None,
    ) -> Sampling:
        centre, noise = of_signals(mean), None
        if centre.is_complex and centre.terms and not algebra.realised(centre).is_complex:
            raise mean.error(
                "is written with complex numbers but is always real, so its noise could be either",
                "write `re(...)` for real noise; complex noise has half its variance in the real part",
            )
        if given := _one_of(name, name != "gaussian", sigma=sigma, var=var, cov=cov, precision=precision):
            keyword, term = given
            is_matrix = keyword in ("cov", "precision")
            if not centre.shape and (spread := term.numeric().shape) and all(spread):
                centre = algebra.broadcast(centre, spread[:1] if is_matrix else spread)
            noise = (_correlated if is_matrix else _independent)(keyword, term, centre)
        if noise and not isinstance(noise.value, Affine) and not noise.value.all():
            centre = rounding.without_rounding_parts(centre)
        draw = _draw(outside, centre.shape, centre.is_complex)
        return Sampling(Gaussian(centre, noise, is_subgaussian=name != "gaussian"), draw)

    return Builtin(f"{name}(mean, sigma = s | var = v | cov = C | precision = P)", doc, scheme)


gaussian = _normal("gaussian", "The mean plus normal noise.")
subgaussian = _normal("subgaussian", "The mean plus noise whose tails are no heavier than this normal noise's.")


def _independent(keyword: str, term: Term, mean: Affine) -> Noise:
    if keyword == "sigma" and isinstance(term.numeric(), Affine):
        remedy = "write the variance, `var = ...`; or leave `sigma` out, and a fit will estimate it"
        raise term.error("depends on signals, but `sigma` must be a constant", remedy)
    spread = _real(term)
    if spread.size > 1 and not calculus.broadcasts(spread.shape, mean.shape):
        hints = ["for a covariance matrix, write `cov = ...`"] if spread.shape == (mean.size, mean.size) else []
        raise term.unlike(f"one number, or one for each entry of a mean that is {messages.sized(mean.shape)},", *hints)
    spread = algebra.broadcast(spread if spread.size > 1 else spread.reshaped(()), mean.shape).flat()
    if not spread.terms:
        if (spread.constant < 0).any():
            raise term.error(f"has the negative value {spread.constant.min():g}, but `{keyword}` is at least 0")
        if keyword == "sigma":
            variances = spread.constant**2
            if not np.isfinite(variances).all() or (variances[spread.constant > 0] < np.finfo(float).tiny).any():
                raise term.error("is too large or too small to square", "choose a unit nearer to the noise's size")
            spread = Affine.of(variances)
    return _noise(Spread.VARIANCES, concatenate([spread, spread]).scaled(0.5) if mean.is_complex else spread)


def _correlated(keyword: str, term: Term, mean: Affine) -> Noise:
    size, value = mean.size, term.numeric()
    if value.shape != (size, size) and not size == math.prod(value.shape) == 1:
        hints = ["for independent entries, write `var = ...`"] if len(value.shape) < 2 else []
        counted = f"the mean has {messages.counted(size, 'entry')}"
        raise term.unlike(f"a {size} x {size} matrix", counted, *hints)
    if not mean.is_complex and (value.is_complex if isinstance(value, Affine) else value.dtype.kind == "c"):
        raise term.error("is complex, but the mean is real")
    if isinstance(value, Affine):
        matrix = of_signals(term).reshaped((size, size))
        if constraints.asymmetry(matrix).size:
            raise term.error("is not always symmetric", "declare a matrix signal in `symmetric(n)` or `psd(n)`")
    else:
        known = definite.square(term)
        if definite.is_diagonal(known):
            entries = definite.nonnegative_diagonal(term, known)
            if keyword == "precision" and not entries.all():
                raise _singular(term)
            return _independent(
                "var", term.holding((entries if keyword == "cov" else 1 / entries).reshape(mean.shape)), mean
            )
        matrix, keyword = Affine.of(term.checked(_covariance(keyword, term, densified(known)))), "cov"
    if mean.is_complex:
        matrix = algebra.as_real_matrix(matrix.as_complex()).scaled(0.5 if keyword == "cov" else 2.0)
    return _noise(Spread(keyword), matrix)


def _covariance(keyword: str, term: Term, matrix: Array) -> Array:
    matrix = np.asarray(definite.symmetrised(term, matrix))
    root = densified(definite.factor(term, matrix))
    if keyword == "precision":
        if len(root) < len(matrix):
            raise _singular(term)
        root = np.linalg.inv(root).conj().T
    elif len(root) == len(matrix):
        return matrix
    # Multiplying the factor out removes any negative eigenvalue that rounding left.
    product = root.conj().T @ root
    return np.asarray(product / 2 + product.conj().T / 2)


def _singular(term: Term) -> ModelError:
    return term.error(
        "is singular, so the noise would be infinite in some direction", "leave that direction unobserved"
    )


def _noise(spread: Spread, value: Affine) -> Noise:
    return Noise(spread, value if value.terms else value.constant.reshape(value.shape))


def _parameter(scheme: str, largest: float, **given: Term | None) -> tuple[Term, Affine, bool]:
    """The one argument given, and whether it is the natural parameter, which is the second choice."""
    found = _one_of(scheme, True, **given)
    assert found
    name, term = found
    value, is_natural = _real(term), name != next(iter(given))
    if not is_natural and not value.terms and (outside := (value.constant < 0) | (value.constant > largest)).any():
        rule = "a probability is from 0 to 1" if largest == 1 else "a rate is at least 0"
        raise term.error(f"has the value {value.constant[outside][0]:g}", rule)
    return term, value if is_natural else rounding.without_rounding_rates(value), is_natural


@builtin("poisson(rate | log = e)", "Independent counts with these rates, or with these logarithms of rates.")
def poisson(outside: Inputs, rate: Term | None = None, *, log: Term | None = None) -> Sampling:
    _, value, is_natural = _parameter("poisson", math.inf, rate=rate, log=log)
    return Sampling(Poisson(value, is_natural), _draw(outside, value.shape))


@builtin("bernoulli(p | logit = e)", "Independent successes and failures, with these chances or logits.")
def bernoulli(outside: Inputs, p: Term | None = None, *, logit: Term | None = None) -> Sampling:
    _, value, is_natural = _parameter("bernoulli", 1, p=p, logit=logit)
    return Sampling(Bernoulli(value, is_natural), _draw(outside, value.shape))


@builtin("discrete(p | logits = e)", "One category, numbered from 0; or one for each row of a matrix.")
def discrete(outside: Inputs, p: Term | None = None, *, logits: Term | None = None) -> Sampling:
    term, value, is_natural = _parameter("discrete", 1, p=p, logits=logits)
    if not value.shape:
        raise term.unlike("a vector with one entry a category", "for one chance of success, write `bernoulli(p)`")
    if not is_natural and not value.terms and not np.allclose(value.at({}).sum(axis=-1), 1, rtol=0, atol=1e-6):
        raise term.error("has probabilities that do not sum to 1")
    return Sampling(Discrete(value, is_natural), _draw(outside, value.shape[:-1]))


@builtin("bounded(mean, support = SET)", "Any distribution with this mean whose draws lie in the set.")
def bounded(outside: Inputs, mean: Term, *, support: Term) -> Sampling:
    centre = of_signals(mean)
    draw = _draw(outside, centre.shape, centre.is_complex)
    formula = calculus.membership(mean._replace(value=draw), support, support.span)
    calculus.require_fixed(support, formula, draw, "a support")
    constraints.require_convex_pieces(formula)
    return Sampling(Bounded(centre, formula), draw)


@builtin(
    'gaussian_process(inputs, kernel = "rbf", length = l, variance = v, noise = s)',
    "Zero-mean values with covariance `v exp(-d^2 / 2 l^2)`, plus noise of standard deviation `s`.",
)
def gaussian_process(
    outside: Inputs, inputs: Term, *, kernel: Term | None = None, length: Term, variance: Term, noise: Term
) -> Sampling:
    if kernel:
        kernel.choice("rbf")
    places = densified(inputs.real())
    if places.ndim not in (1, 2) or not places.size:
        raise inputs.unlike("a vector, or a matrix with one row a point")
    for term in (length, variance, noise):
        if (value := _real(term)).size != 1:
            raise term.unlike("one number")
        if not value.terms and (value.constant[0] < 0 or (term is length and value.constant[0] == 0)):
            raise term.unlike("a positive number")
    scales = (_real(term).reshaped(()) for term in (length, variance, noise))
    return Sampling(GaussianProcess(places.reshape(len(places), -1), *scales), _draw(outside, (len(places),)))
